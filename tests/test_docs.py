"""The docs say what the product does."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_page_of_rules_is_up_to_date():
    generate = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == generate["rules_page"]()


def test_ci_runs_the_test_command_of_the_readme():
    (command,) = re.findall(r"^python -m venv .*pytest.*$", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text()


def test_every_library_file_is_in_the_table():
    files = {path.name for path in (ROOT / "ddpfix" / "libraries").glob("*.py")} - {"__init__.py", "schema.py"}
    assert set(re.findall(r"`(\w+\.py)` \|$", (ROOT / "docs" / "libraries.md").read_text(), re.MULTILINE)) == files


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_is_mended_and_still_runs(tmp_path):
    example = shutil.copytree(ROOT / "docs" / "example", tmp_path / "example")

    def python(*words):
        return subprocess.run([sys.executable, *words], cwd=example, capture_output=True, text=True)

    assert python("-m", "ddpfix", "check").returncode == 1
    assert python("-m", "ddpfix", "apply").returncode == 0
    mended = (example / "train.py").read_text()
    assert mended.index("grid = max(model.stride)") < mended.index("if RANK != -1:")
    assert "if ema is not None:" in mended
    assert python("train.py").stdout == "trained on a grid of 32\n"
