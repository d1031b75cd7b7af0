import pytest
from cli.programs import READS, TWO_RULES, WRAP

READ, REACH = "wrapped-attribute", "assumed-wrapper"


@pytest.mark.parametrize(
    ("config", "flags", "rules"),
    [
        ("", [], [READ, REACH]),
        ("", ["--select", READ], [READ]),
        ("", ["--ignore", READ], [REACH]),
        ("", ["--select", f"{REACH},{READ}"], [READ, REACH]),
        ("", ["--select", REACH, "--select", READ, "--ignore", REACH], [READ]),
        (f'select = ["{READ}"]', [], [READ]),
        (f'ignore = ["{READ}"]', [], [REACH]),
        (f'ignore = ["{READ}"]', ["--ignore", REACH], []),
        (f'ignore = ["{READ}"]', ["--select", READ], [READ]),
    ],
)
def test_rules_are_chosen(workspace, config, flags, rules):
    workspace.write({"train.py": TWO_RULES, "pyproject.toml": f"[tool.ddpfix]\n{config}\n"})
    assert [rule for _, rule in workspace.found(*flags)] == rules


def test_apply_makes_only_the_chosen_rules_fixes(workspace):
    workspace.write({"train.py": TWO_RULES})
    assert workspace.run("apply", "--select", REACH).returncode == 0
    assert workspace.read("train.py").endswith("print(model.stride)\nprint(unwrap(model).names)\n")


@pytest.mark.parametrize(
    ("line", "is_silent"),
    [
        ("print(model.stride)  # ddpfix: ignore", True),
        (f"print(model.stride)  # noqa: E1  # ddpfix: ignore[{REACH}, {READ}] for now", True),
        ("# ddpfix: ignore-file\nprint(model.stride)", True),
        (f"print(model.stride)  # ddpfix: ignore[{REACH}]", False),
        ("# ddpfix: ignore\nprint(model.stride)", False),
        ('print(model.stride, "# ddpfix: ignore")', False),
        ('print(model.stride, """\n# ddpfix: ignore-file\n""")', False),
    ],
)
def test_a_comment_silences_a_finding_and_its_fix(workspace, line, is_silent):
    workspace.write({"train.py": f"{WRAP}{line}\n"})
    assert workspace.run("check").returncode == (not is_silent)
    workspace.run("apply")
    assert ("unwrap" not in workspace.read("train.py")) == is_silent


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("exclud = []", [], "unknown key 'exclud' in [tool.ddpfix]. Did you mean 'exclude'?"),
        ('ignore = ["wraped-attribute"]', [], f"'wraped-attribute' in tool.ddpfix.ignore. Did you mean '{READ}'?"),
        ("", ["--select", "assumed_wrapper"], f"unknown rule 'assumed_wrapper' in --select. Did you mean '{REACH}'?"),
        ("", ["--select", ""], "--select needs the name of a rule"),
        ('exclude = "build"', [], "exclude must be a list of strings"),
        ('exclude = ["!"]', [], "'!' in tool.ddpfix.exclude is not a valid pattern"),
        ('unwrap = "pkg.peel"', [], "must look like 'pkg.module:function'"),
        ('wrappers = ["a b"]', [], "takes dotted names"),
        ("select = [", [], "pyproject.toml: not valid TOML"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_done(workspace, config, flags, message):
    workspace.write({"train.py": READS, "pyproject.toml": f"[tool.ddpfix]\n{config}\n"})
    done = workspace.run("apply", *flags)
    assert (done.returncode, done.stdout, workspace.read("train.py")) == (2, "", READS)
    assert message in done.stderr


@pytest.mark.parametrize("pattern", ["vendor", "vendor/", "./vendor", "vendor/*.py", "**/vendor/**"])
def test_exclude_holds_for_named_files_too(workspace, pattern):
    config = f'[tool.ddpfix]\nexclude = ["{pattern}"]\n'
    workspace.write({"train.py": READS, "vendor/a.py": READS, "vendor/old.py": "print 1", "pyproject.toml": config})
    assert workspace.found() == [("train.py", READ)]
    assert workspace.run("apply", "vendor/a.py", "vendor/old.py").returncode == 0
    assert workspace.read("vendor/a.py") == READS


def test_the_configured_helper_is_imported(workspace):
    helper = 'def peel(model):\n    return getattr(model, "module", model)\n'
    config = '[tool.ddpfix]\nunwrap = "kit.tools:peel"\n'
    workspace.write({"train.py": READS, "kit/__init__.py": "", "kit/tools.py": helper, "pyproject.toml": config})
    assert workspace.run("apply").returncode == 0
    imported = READS.replace("import nn\n", "import nn\n\nfrom kit.tools import peel\n")
    assert workspace.read("train.py") == imported.replace("model.stride", "peel(model).stride")


def test_the_configured_helper_is_not_imported_in_a_circle(workspace):
    helper = 'import train\n\n\ndef peel(model):\n    return getattr(model, "module", model)\n'
    workspace.write({"train.py": READS, "tools.py": helper, "pyproject.toml": '[tool.ddpfix]\nunwrap = "tools:peel"\n'})
    assert workspace.run("apply").returncode == 0
    assert "def unwrap(" in workspace.read("train.py")
    assert "tools" not in workspace.read("train.py")


def test_a_configured_wrapper_is_known(workspace):
    workspace.write({"train.py": "import cluster\n" + READS.replace("nn.DataParallel", "cluster.spread")})
    assert workspace.found() == []
    workspace.write({"pyproject.toml": '[tool.ddpfix]\nwrappers = ["cluster.spread"]\n'})
    assert workspace.found() == [("train.py", READ)]


@pytest.mark.parametrize(
    ("helper", "complaint"),
    [
        ("kit.tools:pele", "kit.tools has no 'pele'"),
        ("kit.tool:peel", "there is no module kit.tool"),
        ("kit:peel", None),
        ("accelerate.utils:extract_model_from_parallel", None),
    ],
)
def test_a_helper_that_the_project_lacks_is_refused(workspace, helper, complaint):
    kit = {"__init__.py": "from .tools import *", "tools.py": "def peel(model): ...", "accelerate/__init__.py": ""}
    workspace.write({f"src/kit/{name}": text for name, text in kit.items()})
    workspace.write({"train.py": READS, "pyproject.toml": f'[tool.ddpfix]\nunwrap = "{helper}"\n'})
    done = workspace.run("apply")
    assert (done.returncode, workspace.read("train.py") == READS) == ((2, True) if complaint else (0, False))
    assert (complaint or "") in done.stderr


@pytest.mark.parametrize(
    ("config", "words", "warning"),
    [
        ('exclude = ["src"]', ["src/train.py"], "src/train.py is left out by tool.ddpfix.exclude"),
        ('exclude = ["train.py"]', ["src"], "src is left out by tool.ddpfix.exclude"),
        ("select = []", [], "every rule is left out, so only the syntax is checked"),
        ("", [], f"src/train.py:1: unknown rule 'wraped-attribute' in a comment. Did you mean '{READ}'?"),
    ],
)
def test_a_run_that_does_less_than_it_seems_says_so(workspace, config, words, warning):
    misspelled = "# ddpfix: ignore-file[wraped-attribute]\n" + READS
    workspace.write({"src/train.py": misspelled, "pyproject.toml": f"[tool.ddpfix]\n{config}\n"})
    assert workspace.run("check", *words).stderr == f"warning: {warning}\n"
