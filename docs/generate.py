"""Write the two files here that are made from the product: the page of rules and the README's picture.

python docs/generate.py
"""

from __future__ import annotations

import difflib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from ddpfix.findings import Manual
from ddpfix.rules import manuals

DOCS = Path(__file__).resolve().parent
COLUMNS = 110
INTRODUCTION = """\
# Rules

`ddpfix explain RULE` prints the same text, and `python docs/generate.py` writes this page from it. The tests run both
forms of each example.

A *safe* fix changes what the program does only in a launch where it raised. An *unsafe* one changes code that runs
today, and needs `--unsafe`. Safety is decided for each finding: where it cannot be shown, there is advice instead.
"""


def rules_page() -> str:
    pages = manuals().values()
    rows = [f"| [`{manual.name}`](#{manual.name}) | {manual.summary} |" for manual in pages]
    return "\n".join([INTRODUCTION, "| Rule | Fault |", "|---|---|", *rows, "", *map(section, pages)])


def section(manual: Manual) -> str:
    wrong, right = manual.wrong.splitlines(), manual.right.splitlines()
    _, _, _, *lines = difflib.unified_diff(wrong, right, n=len(wrong), lineterm="")
    example = "\n".join(line.rstrip() for line in lines)
    return f"## {manual.name}\n\n{manual.fault}\n\n**Fix.** {manual.fix}\n\n```diff\n{example}\n```\n"


def picture() -> str:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    environment = {**os.environ, "FORCE_COLOR": "1", "COLUMNS": str(COLUMNS), "TERM": "xterm-256color"}
    for words in (["check"], ["apply", "--dry-run"]):
        command = [sys.executable, "-m", "ddpfix", *words]
        done = subprocess.run(command, cwd=DOCS / "example", env=environment, capture_output=True, text=True)
        console.print(Text(f"$ ddpfix {' '.join(words)}", "bold"))
        console.print(Text.from_ansi(done.stdout))
    svg = console.export_svg(title="docs/example", theme=MONOKAI)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # a README's picture can load no fonts


if __name__ == "__main__":
    (DOCS / "rules.md").write_text(rules_page(), encoding="utf-8")
    (DOCS / "output.svg").write_text(picture(), encoding="utf-8")
