"""Made-up findings, from an analysis that reports each `old()` and fails on an import of a module that is missing."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from codemods.edits import AddHelper, AddImport, CreateModule, Rewrite, Span
from ddpfix.analysis import Analysis
from ddpfix.findings import FileEdit, Finding, Fix
from ddpfix.fixing import check_result, fix_project
from ddpfix.project import Config, Project

ROOT = Path("/project").absolute()
SHARED = ROOT / "shared.py"
CODE = "def new():\n    pass\n"
FINDING = Finding("wrapped-attribute", ROOT, Span(0, 0, 0, 0), "old", ("dp",), "", (), "")


@pytest.fixture
def repair(monkeypatch):
    def run(edits, extra=None, config=None):
        """`edits` has, for each file with a finding, what its fix does to the shared module."""

        def analyse(project, rules, progress=None, **options):
            findings, failures = [], {}
            for path in project.files:
                if "import new" in project.text(path) and SHARED not in project.files:
                    failures[path] = "there is no shared.py"
                for node in ast.walk(project.tree(path)):
                    if isinstance(node, ast.Name) and node.id == "old":
                        span = Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
                        own = [
                            FileEdit(path, Rewrite(span, "new")),
                            FileEdit(path, AddImport("from shared import new")),
                        ]
                        fix = Fix("safe", (*own, *(FileEdit(SHARED, edit) for edit in edits.get(path.name, ()))))
                        findings.append(replace(FINDING, path=path, span=span, fix=fix))
            return Analysis(findings, [], failures)

        monkeypatch.setattr(check_result, "analyse", analyse)
        return fix_project(Project.from_texts(ROOT, dict.fromkeys(edits, "old()\n") | (extra or {}), config))

    return run


def test_one_module_serves_every_fix_and_is_written_with_them(repair):
    done = repair({"a.py": [CreateModule(CODE)], "b.py": [CreateModule(CODE), AddHelper("LIMIT = 1")]})
    (group,) = done.replacements()
    assert [(file.path.name, file.old) for file in group] == [
        ("a.py", b"old()\n"),
        ("b.py", b"old()\n"),
        ("shared.py", None),
    ]
    assert group[-1].new.decode() == "LIMIT = 1\n\n\n" + CODE
    assert len(done.made) == 2
    assert SHARED not in done.before.project.files


def test_of_two_different_modules_the_first_is_made(repair):
    done = repair({"a.py": [CreateModule(CODE)], "b.py": [CreateModule(CODE + "x = 1\n")]})
    assert done.texts()[SHARED] == CODE
    assert [finding.path.name for finding in done.left(written=True)] == ["b.py"]
    assert "shared.py" in done.failures()[0][1]


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ([CreateModule("def (")], "not Python"),
        ([CreateModule("return\n")], "would not compile"),
        ([CreateModule("old\n")], "new wrapped-attribute finding into shared.py"),
        ([AddHelper(CODE)], "there is no shared.py to edit"),
        ([], "could no longer be analysed"),
    ],
)
def test_the_new_module_is_verified(repair, edits, reason):
    done = repair({"a.py": edits})
    ((_, cause),) = done.failures()
    assert reason in cause
    assert done.texts() == {}


def test_a_module_is_never_created_over_another(repair):
    done = repair({"a.py": [CreateModule(CODE)]}, {"shared.py": "mine = 1\n"})
    assert (done.texts(), list(done.dropped.values())) == ({}, ["shared.py exists already"])


def test_an_excluded_module_is_not_created(repair):
    done = repair({"a.py": [CreateModule(CODE)]}, config=Config(exclude=("shared.py",)))
    (finding,) = done.left(written=False)
    assert finding.fix is None
    assert "the configuration excludes" in finding.advice
