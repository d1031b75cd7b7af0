"""Reading `.cases` files. The README in the folder above has the format."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from ddpfix.findings import LAUNCHES

FOLDER = Path(__file__).resolve().parents[1] / "cases"
KIT = (FOLDER / "kit.py").read_text(encoding="utf-8")
MARK = re.compile(r"«(.*?)¦(.*?)»", re.DOTALL)


@dataclass(frozen=True)
class Mark:
    """Where a fault is, in the program as typed."""

    file: str
    lines: range


@dataclass(frozen=True)
class Case:
    theme: str
    name: str
    fields: dict[str, str]
    files: dict[str, str]

    @property
    def outcome(self) -> str:
        return self.fields["outcome"]

    @property
    def launches(self) -> list[str]:
        return [launch for launch in LAUNCHES if launch in (self.words("launches") or LAUNCHES)]

    def words(self, key: str) -> list[str]:
        return self.fields.get(key, "").split()

    def typed(self) -> dict[str, str]:
        return self._with_marks_as(r"\1")

    def right(self) -> dict[str, str]:
        return self._with_marks_as(r"\2")

    def marks(self) -> list[Mark]:
        marks = []
        for file, text in self.files.items():
            for mark in MARK.finditer(text):
                first = MARK.sub(r"\1", text[: mark.start()]).count("\n") + 1
                marks.append(Mark(file, range(first, first + mark[1].count("\n") + 1)))
        return marks

    def _with_marks_as(self, side: str) -> dict[str, str]:
        return {"kit.py": KIT} | {file: MARK.sub(side, text) for file, text in self.files.items()}


def parse(theme: str, text: str) -> list[Case]:
    cases = []
    for block in re.split(r"^=== ", text, flags=re.MULTILINE)[1:]:
        head, *parts = re.split(r"^--- (\S+)\n", block, flags=re.MULTILINE)
        name, *lines = head.strip().splitlines()
        files = {file: body.rstrip("\n") + "\n" for file, body in zip(parts[::2], parts[1::2], strict=True)}
        cases.append(Case(theme, name, dict(line.split(": ", 1) for line in lines), files))
    return cases


def all_cases() -> list[Case]:
    paths = sorted(FOLDER.glob("*.cases"))
    return [case for path in paths for case in parse(path.stem, path.read_text(encoding="utf-8"))]
