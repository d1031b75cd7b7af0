"""Whether an expression needs parentheses in the place where it is put."""

from __future__ import annotations

from typing import TypeVar

import libcst as cst

Expression = TypeVar("Expression", bound=cst.BaseExpression)

_ALWAYS, _LAMBDA, _CONDITIONAL, _BOOLEAN, _COMPARISON, _ARITHMETIC, _PRIMARY = range(7)
_TAKE_ANY_EXPRESSION = (
    cst.AnnAssign | cst.Assert | cst.Assign | cst.AugAssign | cst.DictElement | cst.Element | cst.Expr | cst.For
    | cst.If | cst.Index | cst.Param | cst.Return | cst.While | cst.WithItem | cst.Arg | cst.ListComp
)  # fmt: skip


def parenthesize_for(node: cst.BaseExpression, parent: cst.CSTNode | None) -> cst.BaseExpression:
    """`node`, in parentheses if it would otherwise fall apart inside `parent`."""
    if node.lpar or _precedence(node) >= _precedence_needed_by(parent):
        return node
    return parenthesized(node)


def parenthesized(node: Expression) -> Expression:
    return node.with_changes(lpar=[cst.LeftParen(), *node.lpar], rpar=[*node.rpar, cst.RightParen()])


def _precedence(node: cst.BaseExpression) -> int:
    match node:
        case cst.Tuple() | cst.GeneratorExp() | cst.Yield() | cst.NamedExpr():
            return _ALWAYS
        case cst.Lambda():
            return _LAMBDA
        case cst.IfExp():
            return _CONDITIONAL
        case cst.BooleanOperation():
            return _BOOLEAN
        case cst.Comparison() | cst.UnaryOperation(operator=cst.Not()):
            return _COMPARISON
        case cst.BinaryOperation() | cst.UnaryOperation() | cst.Await():
            return _ARITHMETIC
    return _PRIMARY


def _precedence_needed_by(parent: cst.CSTNode | None) -> int:
    match parent:
        case cst.IfExp() | cst.CompFor() | cst.CompIf():
            return _BOOLEAN
        case cst.BooleanOperation() | cst.UnaryOperation(operator=cst.Not()):
            return _COMPARISON
        case cst.Comparison() | cst.ComparisonTarget():
            return _ARITHMETIC
    return _LAMBDA if isinstance(parent, _TAKE_ANY_EXPRESSION) else _PRIMARY
