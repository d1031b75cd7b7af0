"""`AddImport` and `AddHelper`: new statements at the top of a file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import libcst as cst

from codemods.edits import AddHelper, AddImport, Edit
from codemods.entries import Lines, has_cell_separator, spaced, split_off_comments
from codemods.imports import add_import, imported_by, is_docstring
from codemods.style import Statement, Style

_MOST_STATEMENTS_BETWEEN_IMPORTS = 8


def add_to_preamble(module: cst.Module, edits: Iterable[Edit], style: Style, first_use: int) -> cst.Module:
    """Add imports and helpers. `first_use` is the index of the first statement that may need them."""
    edits = list(edits)
    imports = [edit for edit in edits if isinstance(edit, AddImport)]
    helpers = [style.statements(edit.code) for edit in edits if isinstance(edit, AddHelper)]
    if not imports and not helpers:
        return module
    header, body = list(module.header), list(module.body)
    if body and not imported_by(body[0]) and not is_docstring(body[0]):
        header, comments = split_off_comments(header)
        body[0] = body[0].with_changes(leading_lines=[*comments, *body[0].leading_lines])

    end = _end_of_imports(body[:first_use])
    top, rest = body[:end], body[end:]
    had_imports = any(map(imported_by, top))
    for edit in imports:
        for statement in style.statements(edit.code):
            add_import(top, statement, edit.beside)
    trailing: Lines = []
    if rest and top and helpers:
        trailing, leading_lines = _split_off_trailing_comments(rest[0].leading_lines)
        rest[0] = rest[0].with_changes(leading_lines=leading_lines)
    for first, *others in helpers:
        first = spaced(first, _blanks_between(top[-1], first) if top else 0)
        top += [first.with_changes(leading_lines=[*trailing, *first.leading_lines]), *others]
        trailing = []
    if rest and (helpers or not had_imports):
        rest[0] = spaced(rest[0], _blanks_between(top[-1], rest[0]))
    return module.with_changes(header=header, body=[*top, *rest])


def _blanks_between(*neighbours: Statement) -> int:
    return 2 if any(isinstance(statement, cst.FunctionDef | cst.ClassDef) for statement in neighbours) else 1


def _split_off_trailing_comments(lines: Sequence[cst.EmptyLine]) -> tuple[Lines, Lines]:
    """The comments that touch the statement above and not the one below, such as `# isort: on`; and the rest."""
    count = next((index for index, line in enumerate(lines) if not line.comment or has_cell_separator([line])), 0)
    return list(lines[:count]), list(lines[count:])


def _end_of_imports(body: Sequence[Statement]) -> int:
    """Where the docstring and the imports end. Code between imports, such as a change of `sys.path`, is passed."""
    end = 0
    for index, statement in enumerate(body):
        if isinstance(statement, cst.FunctionDef | cst.ClassDef) or index - end > _MOST_STATEMENTS_BETWEEN_IMPORTS:
            break
        if imported_by(statement) or _is_conditional_import(statement) or (index == 0 and is_docstring(statement)):
            end = index + 1
    return end


def _is_conditional_import(statement: Statement) -> bool:
    if not isinstance(statement, cst.Try | cst.If):
        return False
    suite = statement.body
    lines = [cst.SimpleStatementLine(suite.body)] if isinstance(suite, cst.SimpleStatementSuite) else suite.body
    return bool(imported_by(lines[0])) and sum(not imported_by(line) for line in lines) <= 2
