"""`.ddpfix-baseline.json`: findings that a project has put off, known by anything but their line."""

from __future__ import annotations

import ast
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from codemods.edits import Span
from ddpfix.findings import Finding
from ddpfix.project import InputError, Project
from ddpfix.project.errors import cause_of

FILE_NAME = ".ddpfix-baseline.json"
VERSION = 1
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Entry(NamedTuple):
    path: str
    """Relative to the project's root, with forward slashes."""
    rule: str
    definition: str
    """As in "Trainer.fit", or "<module>"."""
    expression: str


Baseline = Counter[Entry]


def entry_of(project: Project, finding: Finding) -> Entry:
    tree = project.tree(finding.path)
    nodes = list(_nodes_around(tree, finding.span)) if tree else []
    definition = ".".join(node.name for node in nodes if isinstance(node, _DEFINITIONS)) or "<module>"
    expression = ast.unparse(nodes[-1]).strip().partition("\n")[0] if nodes else ""  # of a block, its header
    return Entry(_name_of(project, finding), finding.rule, definition, _normalised(expression))


def held(baseline: Baseline, project: Project, findings: Iterable[Finding]) -> list[Finding]:
    """Those of the findings that the baseline holds. If more read alike than it counts, the last are the new ones."""
    left, paths, matched = baseline.copy(), {entry.path for entry in baseline}, []
    for finding in findings if baseline else ():
        if _name_of(project, finding) in paths and left[entry := entry_of(project, finding)] > 0:
            left[entry] -= 1
            matched.append(finding)
    return matched


def read(root: Path) -> Baseline:
    """Empty if the project has none."""
    path = root / FILE_NAME
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return Counter()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {cause_of(error)}") from None
    except (ValueError, RecursionError) as error:
        advice = "Restore it, or delete it and run `ddpfix check --write-baseline`."
        raise InputError(f"{path}: not valid JSON: {error}. {advice}") from None
    try:
        return _parsed(document)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def write(root: Path, baseline: Baseline) -> None:
    """Through a temporary file, so that a full disk loses no entries."""
    path = (root / FILE_NAME).resolve()
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_bytes(_formatted(baseline).encode())
        temporary.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {cause_of(error)}") from None
    finally:
        if os.path.exists(temporary):
            temporary.unlink()


def _parsed(document: Any) -> Baseline:
    match document:
        case {"version": int(version)} if version > VERSION:
            raise InputError(f"has version {version}, and this ddpfix reads version {VERSION}. Upgrade ddpfix.")
        case {"version": 1, "files": dict(files)}:
            baseline: Baseline = Counter()
        case _:
            raise InputError(f'not a baseline, which is an object with "version": {VERSION} and "files"')
    for path, entries in files.items():
        for entry in entries if isinstance(entries, list) else [None]:
            match entry:
                case {"rule": str(rule), "definition": str(name), "expression": str(code), "count": int(n)} if n > 0:
                    baseline[Entry(path, rule, name, _normalised(code))] += n
                case _:
                    needs = "a rule, a definition, an expression and a count of 1 or more"
                    raise InputError(f"{path!r} needs a list of entries, each with {needs}")
    return baseline


def _formatted(baseline: Baseline) -> str:
    """Sorted, with a line for each entry and a block for each file, so that git merges changes to different files."""
    blocks = []
    for path, entries in groupby(sorted(baseline), key=lambda entry: entry.path):
        rows = (
            {"rule": each.rule, "definition": each.definition, "expression": each.expression, "count": baseline[each]}
            for each in entries
        )
        lines = ",\n".join(f"      {json.dumps(row)}" for row in rows)
        blocks.append(f"\n    {json.dumps(path)}: [\n{lines}\n    ]")
    return f'{{\n  "version": {VERSION},\n  "files": {{{",".join(blocks)}\n  }}\n}}\n'


def _name_of(project: Project, finding: Finding) -> str:
    return Path(os.path.relpath(project.on_disk(finding.path), project.root)).as_posix()


def _normalised(code: str) -> str:
    """As this Python prints it, since the file may have been written under another."""
    try:
        return ast.unparse(ast.parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code


def _nodes_around(parent: ast.AST, span: Span) -> Iterator[ast.AST]:
    """The statements and expressions that hold the span, outermost first."""
    for node in ast.iter_child_nodes(parent):
        if not isinstance(node, ast.stmt | ast.expr | ast.keyword):
            yield from _nodes_around(node, span)
            continue
        decorators = node.decorator_list if isinstance(node, _DEFINITIONS) else []
        first = decorators[0] if decorators else node
        start, end = (first.lineno, first.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
        if start <= (span.line, span.column) and (span.end_line, span.end_column) <= end:
            yield node
            yield from _nodes_around(node, span)
            return
