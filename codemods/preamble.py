"""`AddImport` and `AddHelper`: new statements at the top of a file."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import libcst as cst
from libcst.helpers import get_full_name_for_node

from codemods.edits import AddHelper, AddImport, Edit
from codemods.entries import BLANK, Entry, has_fence, split_off_blanks, split_off_comments
from codemods.style import Statement, Style

_MOST_STATEMENTS_BETWEEN_IMPORTS = 8


def add_to_preamble(module: cst.Module, edits: Iterable[Edit], style: Style, first_use: int) -> cst.Module:
    """Add imports and helpers. `first_use` is the index of the first statement that may need them."""
    edits = list(edits)
    imports = [node for edit in edits if isinstance(edit, AddImport) for node in style.statements(edit.code)]
    helpers = [style.statements(edit.code) for edit in edits if isinstance(edit, AddHelper)]
    if not imports and not helpers:
        return module
    header, body = list(module.header), list(module.body)
    if body and not _imported_by(body[0]) and not _is_docstring(body[0]):
        header, comments = split_off_comments(header)
        body[0] = body[0].with_changes(leading_lines=[*comments, *body[0].leading_lines])

    end = _end_of_imports(body[:first_use])
    top, rest = body[:end], body[end:]
    had_imports = any(map(_imported_by, top))
    for statement in imports:
        if not any(_says_the_same(statement, other) for other in top):
            _add_import(top, statement)
    for first, *others in helpers:
        top += [_spaced(first, 2 if top else 0), *others]
    if rest and (helpers or not had_imports):
        rest[0] = _spaced(rest[0], 2 if helpers or isinstance(rest[0], cst.FunctionDef | cst.ClassDef) else 1)
    return module.with_changes(header=header, body=[*top, *rest])


def _end_of_imports(body: Sequence[Statement]) -> int:
    """Where the docstring and the imports end. Code between imports, such as a change of `sys.path`, is passed."""
    end = 0
    for index, statement in enumerate(body):
        if isinstance(statement, cst.FunctionDef | cst.ClassDef) or index - end > _MOST_STATEMENTS_BETWEEN_IMPORTS:
            break
        if _imported_by(statement) or _is_conditional_import(statement) or (index == 0 and _is_docstring(statement)):
            end = index + 1
    return end


def _add_import(top: list[Statement], new: Statement) -> None:
    """Put an import among its kin, as isort would; one that has none starts a paragraph."""
    kin = [index for index, statement in enumerate(top) if _family(statement) == _family(new)]
    later = [index for index in kin if _sort_key(top[index]) > _sort_key(new)]
    if later:
        entry = Entry.of(top[later[0]])
        gap, entry.gap = entry.gap, []
        top[later[0] : later[0] + 1] = [new.with_changes(leading_lines=gap), entry.joined()]
    elif kin:
        top.insert(kin[-1] + 1, new)
    elif _family(new) == "standard":
        index = sum(_family(node) == "__future__" or (at == 0 and _is_docstring(node)) for at, node in enumerate(top))
        top[index : index + 1] = [_spaced(new, min(index, 1)), *(_spaced(node, 1) for node in top[index : index + 1])]
    else:
        top.append(_spaced(new, 1 if top else 0))


def _spaced(statement: Statement, blanks: int) -> Statement:
    """With at least so many blank lines above it, unless it opens a notebook's cell."""
    have, rest = split_off_blanks(statement.leading_lines)
    if has_fence(rest[:1]):
        return statement
    return statement.with_changes(leading_lines=[*[BLANK] * (blanks - len(have)), *have, *rest])


def _imported_by(statement: cst.CSTNode) -> str | None:
    """The module that a line imports from."""
    match statement:
        case cst.SimpleStatementLine(body=[cst.Import(names=[alias, *_]), *_]):
            return alias.evaluated_name
        case cst.SimpleStatementLine(body=[cst.ImportFrom(module=module, relative=dots), *_]):
            return "." * len(dots) + ((module and get_full_name_for_node(module)) or "")
    return None


def _family(statement: Statement) -> str | None:
    name = _imported_by(statement)
    if name is None or name == "__future__":
        return name
    package = name.partition(".")[0]
    return "standard" if package in sys.stdlib_module_names else package


def _sort_key(statement: Statement) -> tuple[bool, str]:
    return isinstance(cst.ensure_type(statement, cst.SimpleStatementLine).body[0], cst.ImportFrom), _imported_by(
        statement
    ) or ""


def _says_the_same(new: Statement, other: Statement) -> bool:
    return (
        isinstance(new, cst.SimpleStatementLine)
        and isinstance(other, cst.SimpleStatementLine)
        and new.body[0].deep_equals(other.body[0])
    )


def _is_conditional_import(statement: Statement) -> bool:
    if not isinstance(statement, cst.Try | cst.If) or not isinstance(statement.body, cst.IndentedBlock):
        return False
    lines = statement.body.body
    return bool(_imported_by(lines[0])) and len(lines) - sum(bool(_imported_by(line)) for line in lines) <= 2


def _is_docstring(statement: Statement) -> bool:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value=cst.SimpleString() | cst.ConcatenatedString()), *_]):
            return True
    return False
