"""A fix that creates a module. The findings are real, and their fixes are made up."""

import os

import pytest
from cli.programs import READS

MODULE = '''"""Helpers."""


def bare(model):
    return getattr(model, "module", model)
'''
SHARE_A_MODULE = f"""
    for index, finding in enumerate(analysis.findings):
        read = next(node for node in project.tree(finding.path).body if node.lineno == finding.span.line).value.args[0]
        model = Span(read.lineno, read.col_offset, read.lineno, read.value.end_col_offset)
        edits = [Rewrite(model, f"bare({{HOLE}})", model), AddImport("from shared import bare")]
        creation = FileEdit(project.root / "shared.py", CreateModule({MODULE!r}))
        fix = Fix("safe", (creation, *(FileEdit(finding.path, edit) for edit in edits)))
        analysis.findings[index] = replace(finding, fix=fix)
"""


@pytest.fixture
def project(workspace, tamper):
    workspace.write({"a.py": READS, "b.py": READS})
    tamper(SHARE_A_MODULE)
    return workspace


def test_the_dry_run_the_patch_and_the_write_agree(project):
    before = project.snapshot()
    dry = project.run("apply", "--dry-run")
    assert dry.stdout.count("shared.py (new file)") == dry.stdout.count("│ + def bare(model):") == 1
    assert "Would fix 2 findings in 3 files." in dry.stdout
    patch = project.run("apply", "--dry-run", "--format", "diff").stdout
    assert project.snapshot() == before

    project.git("apply", input=patch.encode())
    patched = project.snapshot()
    (project.root / "shared.py").unlink()
    project.write(before)
    done = project.run("apply", preexec_fn=lambda: os.umask(0o027))
    assert (done.returncode, done.stderr) == (0, "")
    assert project.snapshot() == patched
    assert project.read("shared.py") == MODULE
    assert (project.root / "shared.py").stat().st_mode & 0o777 == 0o640
    assert "print(bare(model).stride)" in project.read("b.py")


def test_the_module_is_written_in_the_projects_style(project):
    def styled(text):
        return (
            text.replace('"cat"', "'cat'").replace('"module"', "'module'").replace("    ", "\t").replace("\n", "\r\n")
        )

    project.write({"a.py": styled(READS), "b.py": styled(READS)})
    assert project.run("apply").returncode == 0
    assert project.read("shared.py") == styled(MODULE)


@pytest.mark.parametrize(("answers", "shown", "made"), [("y\ny\n", 1, True), ("n\ny\n", 2, True), ("n\nn\n", 2, False)])
def test_a_review_shows_the_module_until_a_fix_that_needs_it_is_accepted(project, answers, shown, made):
    done = project.run("apply", "-i", input=answers)
    assert done.stdout.count("shared.py (new file)") == shown
    assert (project.root / "shared.py").exists() == made
    assert (project.read("b.py") != READS) == made


def test_no_module_is_left_if_a_file_that_needs_it_cannot_be_written(project):
    os.chmod(project.root / "b.py", 0o444)
    before = project.snapshot()
    done = project.run("apply")
    assert done.returncode == 2
    assert "its fixes in a.py, shared.py are left out too" in done.stderr
    assert project.snapshot() == before


def test_a_module_outside_the_paths_is_not_offered(project):
    (finding,) = project.report("a.py")["findings"]
    assert finding["fix"] is None
    assert "shared.py, which is outside the paths" in finding["advice"]
