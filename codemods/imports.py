"""Where a new import goes among those of a file."""

from __future__ import annotations

import sys

import libcst as cst
from libcst.helpers import get_full_name_for_node

from codemods.entries import Entry, spaced
from codemods.style import Statement

_LONGEST_JOINED_LINE = 88


def add_import(top: list[Statement], new: Statement, beside: str = "") -> None:
    """Put an import into its section, as isort would; one that has none starts a paragraph."""
    if any(_first_part(new).deep_equals(_first_part(other)) for other in top):
        return
    section = [index for index, statement in enumerate(top) if _section(statement) == _section(new)]
    section = section or [index for index, statement in enumerate(top) if beside and _section(statement) == beside]
    for index in section:
        if joined := _joined(top[index], new):
            top[index] = joined
            return
    later = [index for index in section if _sort_key(top[index]) > _sort_key(new)]
    if later:
        entry = Entry.of(top[later[0]])
        gap, entry.gap = entry.gap, []
        top[later[0] : later[0] + 1] = [new.with_changes(leading_lines=gap), entry.joined()]
    elif section:
        top.insert(section[-1] + 1, new)
    elif _section(new) == "standard":
        index = sum(_section(node) == "__future__" or (at == 0 and is_docstring(node)) for at, node in enumerate(top))
        top[index : index + 1] = [spaced(new, min(index, 1)), *(spaced(node, 1) for node in top[index : index + 1])]
    else:
        top.append(spaced(new, 1 if top else 0))


def imported_by(statement: cst.CSTNode) -> str | None:
    """The module that a line imports from."""
    match _first_part(statement):
        case cst.Import(names=[alias, *_]):
            return alias.evaluated_name
        case cst.ImportFrom(module=module, relative=dots):
            return "." * len(dots) + ((module and get_full_name_for_node(module)) or "")
    return None


def is_docstring(statement: Statement) -> bool:
    part = _first_part(statement)
    return isinstance(part, cst.Expr) and isinstance(part.value, cst.SimpleString | cst.ConcatenatedString)


def _joined(line: Statement, new: Statement) -> Statement | None:
    """`from a import b, c` for `from a import b` and `from a import c`, if that makes one short line."""
    match line, _first_part(new):
        case (
            cst.SimpleStatementLine(body=[cst.ImportFrom(names=[*names], lpar=None) as old]),
            cst.ImportFrom(names=[cst.ImportAlias(asname=None) as alias]),
        ) if imported_by(line) == imported_by(new):
            words = [name.evaluated_name for name in names]
            index = sum(word < alias.evaluated_name for word in words) if words == sorted(words) else len(words)
            joined = line.with_changes(body=[old.with_changes(names=[*names[:index], alias, *names[index:]])])
            code = cst.Module([joined.with_changes(leading_lines=[])], has_trailing_newline=False).code
            return joined if "\n" not in code and len(code) <= _LONGEST_JOINED_LINE else None
    return None


def _first_part(statement: cst.CSTNode) -> cst.CSTNode:
    return statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else statement


def _section(statement: Statement) -> str | None:
    name = imported_by(statement)
    if name is None or name == "__future__":
        return name
    package = name.partition(".")[0]
    return "standard" if package in sys.stdlib_module_names else package


def _sort_key(statement: Statement) -> tuple[bool, str]:
    return isinstance(_first_part(statement), cst.ImportFrom), imported_by(statement) or ""
