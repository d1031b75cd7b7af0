import os
import resource

import pytest
from cli.programs import ACROSS_FILES, PROBES, READ_LINE, READS, TWO_RULES, WRAP

TIE_THE_FILES = """
    edits = tuple(edit for finding in analysis.findings if finding.fix for edit in finding.fix.edits)
    edits += (FileEdit(project.root / "b.py", AddHelper("tied = True")),)
    analysis.findings[:] = [replace(finding, fix=Fix("safe", edits)) for finding in analysis.findings]
"""


def test_apply_mends_shows_the_diff_and_settles(workspace):
    workspace.write({"train.py": TWO_RULES})
    done = workspace.run("apply")
    fixed = workspace.read("train.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert fixed.endswith("print(unwrap(model).stride)\nprint(unwrap(model).names)\n")
    assert fixed.count("def unwrap(") == 1
    assert f" {READ_LINE}    │ - print(model.stride)\n" in done.stdout
    assert "│ + print(unwrap(model).stride)\n       │         ━━━━━━━     ━\n" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("Fixed 2 findings in 1 file.")
    assert workspace.run("apply").stdout == "No findings in 1 file.\n"
    assert workspace.read("train.py") == fixed


def test_a_dry_run_shows_the_same_diff_and_writes_nothing(workspace):
    workspace.write({"train.py": READS})
    dry = workspace.run("apply", "--dry-run", "train.py")
    assert workspace.read("train.py") == READS
    real = workspace.run("apply")
    assert dry.returncode == real.returncode == 0
    assert dry.stdout.splitlines()[1:-1] == real.stdout.splitlines()[1:-1]
    assert "Run `ddpfix apply train.py`" in dry.stdout


def test_many_fixes_of_one_kind_get_a_short_list_of_places(workspace):
    workspace.write({"train.py": WRAP + "print(model.stride)\n" * 30})
    assert workspace.run("apply").stdout.splitlines()[1].endswith("train.py:19:7 and 25 more in dp")


def test_an_unsafe_fix_needs_the_flag(workspace):
    workspace.write({"train.py": PROBES})
    done = workspace.run("apply")
    assert (done.returncode, workspace.read("train.py")) == (1, PROBES)
    assert "--unsafe" in done.stdout.splitlines()[-1]
    assert workspace.run("apply", "--unsafe").returncode == 0
    assert 'hasattr(unwrap(model), "stride")' in workspace.read("train.py")


def test_what_is_left_is_listed_at_its_line_on_disk(workspace):
    workspace.write({"train.py": PROBES + "print(nn.DataParallel(Net()).names)\n"})
    assert f"╭─▶ train.py:{READ_LINE}:" in workspace.run("apply", "--dry-run").stdout
    listed = workspace.run("apply").stdout
    (left,) = workspace.report()["findings"]
    assert left["line"] > READ_LINE
    assert f"╭─▶ train.py:{left['line']}:" in listed


@pytest.mark.parametrize("name", ["train.py", "a b/tr é.py", 'q"uote\n.py'])
@pytest.mark.parametrize("text", [READS, READS.rstrip(), READS.replace("\n", "\r\n"), "\ufeff\f\n" + READS])
def test_git_applies_the_patch_to_the_same_effect(workspace, name, text):
    workspace.write({name: text})
    patch = workspace.run("apply", "--dry-run", "--format", "diff", encoding=None, input=b"")
    assert patch.stdout.startswith(b"--- ")
    assert workspace.read(name) == text
    workspace.git("apply", input=patch.stdout)
    patched = workspace.read(name)
    workspace.write({name: text})
    workspace.run("apply")
    assert patched == workspace.read(name) != text


def test_a_patch_that_reaches_above_the_working_directory_says_where_to_apply_it(workspace):
    workspace.write({"train.py": READS, "tools/show.py": READS})
    workspace.git("init")
    done = workspace.run("apply", "--dry-run", "--format", "diff", "..", cwd=workspace.root / "tools")
    assert f"apply it in {workspace.root.resolve()}\n" in done.stderr
    workspace.git("apply", input=done.stdout.encode())
    assert workspace.found() == []


def test_without_fixes_the_patch_is_empty(workspace):
    workspace.write({"train.py": PROBES})
    done = workspace.run("apply", "--dry-run", "--format", "diff")
    assert (done.returncode, done.stdout) == (1, "")


def test_only_the_files_under_the_path_are_edited(workspace):
    workspace.write(ACROSS_FILES | {"other.py": READS})
    assert workspace.run("apply", "show.py").returncode == 0
    assert "unwrap(net).stride" in workspace.read("show.py")
    assert workspace.read("other.py") == READS


@pytest.mark.parametrize(
    ("config", "paths", "reason"),
    [("", ["a.py"], "outside the paths"), ('[tool.ddpfix]\nexclude = ["b.py"]', [], "configuration excludes")],
)
def test_a_fix_that_reaches_out_of_bounds_is_not_offered(workspace, tamper, config, paths, reason):
    workspace.write({"a.py": READS, "b.py": READS, "pyproject.toml": config})
    tamper(TIE_THE_FILES)
    (finding,) = workspace.report(*paths)["findings"]
    assert finding["fix"] is None
    assert reason in finding["advice"]
    assert workspace.run("apply", *paths).returncode == 1
    assert workspace.read("a.py") == workspace.read("b.py") == READS


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("Rewrite(finding.span, '1 +')", "not an expression"),
        ("Insert(Span(finding.span.line, 0, 0, 0), 'return')", "would not compile"),
        ("Insert(Span(finding.span.line, 0, 0, 0), 'pass')", "would still be there"),
        ("Rewrite(finding.span, 'model.module.names')", "new assumed-wrapper finding"),
        ("Rewrite(finding.span, '1')", "lose the comment"),
    ],
)
def test_a_bad_fix_is_dropped_and_the_good_ones_are_made(workspace, tamper, edit, reason):
    bad = "print(model  # why\n  .names)\n" if "comment" in reason else "print(model.names)\n"
    workspace.write({"train.py": READS + bad + "print(1, model.stride)\n"})
    tamper(f"""
        for index, finding in enumerate(analysis.findings):
            if "names" in project.source(finding.path).lines[finding.span.end_line - 1]:
                analysis.findings[index] = replace(finding, fix=Fix("safe", (FileEdit(finding.path, {edit}),)))
    """)
    done = workspace.run("apply")
    assert done.returncode == 1
    assert "ddpfix's fault" in done.stderr
    assert reason in done.stderr
    assert workspace.read("train.py").endswith(f"print(unwrap(model).stride)\n{bad}print(1, unwrap(model).stride)\n")


def test_a_fix_that_another_makes_possible_is_made_in_the_same_run(workspace, tamper):
    workspace.write({"train.py": READS + "print(model.names)\n"})
    tamper("analysis.findings[1:] = [replace(finding, fix=None) for finding in analysis.findings[1:]]")
    assert workspace.run("apply").returncode == 0
    assert workspace.read("train.py").count("(unwrap(model).") == 2


def test_the_mode_is_kept_and_a_link_stays_a_link(workspace, tmp_path):
    target = tmp_path / "elsewhere.py"
    target.write_text(READS)
    target.chmod(0o751)
    (workspace.root / "train.py").symlink_to(target)
    assert workspace.run("apply").returncode == 0
    assert (workspace.root / "train.py").is_symlink()
    assert "unwrap(model)" in target.read_text()
    assert target.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_read_only_file_is_left_and_the_others_are_done(workspace, flags):
    workspace.write({"a.py": READS, "b.py": READS})
    os.chmod(workspace.root / "a.py", 0o444)
    done = workspace.run("apply", *flags)
    assert (done.returncode, done.stderr) == (2, "error: a.py: cannot be written: it is read-only\n")
    assert "1 finding in 1 file, 1 left; 1 file with errors. Run `ddpfix apply` once it can be written." in done.stdout
    assert workspace.read("a.py") == READS
    assert (workspace.read("b.py") == READS) == bool(flags)


def test_files_that_one_fix_ties_together_are_both_left(workspace, tamper):
    workspace.write({"a.py": READS, "b.py": READS})
    os.chmod(workspace.root / "b.py", 0o444)
    before = workspace.snapshot()
    tamper(TIE_THE_FILES)
    done = workspace.run("apply")
    assert done.returncode == 2
    assert "b.py: cannot be written" in done.stderr
    assert workspace.snapshot() == before


def test_a_write_that_runs_out_of_room_leaves_the_original_and_no_temporary_file(workspace):
    workspace.write({"train.py": READS})
    before = workspace.snapshot()
    done = workspace.run(
        "apply",
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, done.stderr) == (2, "error: train.py: cannot be written: file too large\n")
    assert workspace.snapshot() == before


def test_a_file_that_changed_meanwhile_is_not_overwritten(workspace, tamper):
    workspace.write({"train.py": READS})
    tamper(f"project.files[0].write_text({WRAP!r})")
    done = workspace.run("apply")
    assert done.returncode == 2
    assert "changed since it was read" in done.stderr
    assert workspace.snapshot() == {"pyproject.toml": b"", "train.py": WRAP.encode()}
