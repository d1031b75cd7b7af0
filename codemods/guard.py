"""`Guard`: put statements under an `if`, which neighbours share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import libcst as cst

from codemods.entries import Entry, has_cell_separator
from codemods.parentheses import parenthesize_for
from codemods.style import Style


def is_main_test(condition: str) -> bool:
    return condition.startswith("__name__")


def outermost_first(conditions: Iterable[str]) -> list[str]:
    """A test of `a` has to come before one of `a.b`, which it may protect."""
    return sorted(conditions, key=lambda condition: (not is_main_test(condition), condition.count(".")))


def guard(block: list[Entry], style: Style) -> list[Entry]:
    runs: list[list[Entry]] = []
    for entry in block:
        if (
            runs
            and entry.conditions
            and entry.conditions[:1] == runs[-1][0].conditions[:1]
            and not has_cell_separator(entry.gap)
        ):
            runs[-1].append(entry)
        else:
            runs.append([entry])
    return [_under_one_if(run, style) if run[0].conditions else run[0] for run in runs]


def _under_one_if(run: list[Entry], style: Style) -> Entry:
    first = run[0]
    is_main = is_main_test(first.conditions[0])
    shared = 1 if is_main or any(entry.conditions != first.conditions for entry in run) else len(first.conditions)
    test = reduce(_both, map(style.expression, first.conditions[:shared]))

    gap, first.gap = first.gap, []
    comments = []
    if not is_main and not any(entry.comments for entry in run[1:]):  # then it speaks for them all
        comments, first.comments = first.comments, []
    for entry in run:
        del entry.conditions[:shared]
    others = [line for entry in run if not entry.conditions for line in entry.otherwise]
    orelse = cst.Else(cst.IndentedBlock(others, indent=style.indent)) if others else None
    body = cst.IndentedBlock([entry.joined() for entry in guard(run, style)], indent=style.indent)
    return Entry(
        cst.If(test, cst.ensure_type(body.visit(_Indenter(style.indent)), cst.IndentedBlock), orelse), gap, comments
    )


def _both(left: cst.BaseExpression, right: cst.BaseExpression) -> cst.BaseExpression:
    both = cst.BooleanOperation(cst.Name("left"), cst.And(), cst.Name("right"))
    is_conjunction = isinstance(left, cst.BooleanOperation) and isinstance(left.operator, cst.And)
    return both.with_changes(
        left=left if is_conjunction else parenthesize_for(left, both), right=parenthesize_for(right, both)
    )


class _Indenter(cst.CSTTransformer):
    """What libcst leaves undone when code moves a level in: it would indent blank lines, and not continued ones."""

    def __init__(self, indent: str) -> None:
        self._indent = indent

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False

    def leave_EmptyLine(self, original_node: cst.EmptyLine, updated_node: cst.EmptyLine) -> cst.EmptyLine:
        return updated_node if updated_node.comment else updated_node.with_changes(indent=False)

    def leave_SimpleWhitespace(
        self, original_node: cst.SimpleWhitespace, updated_node: cst.SimpleWhitespace
    ) -> cst.SimpleWhitespace:
        return updated_node.with_changes(value=updated_node.value.replace("\n", "\n" + self._indent))
