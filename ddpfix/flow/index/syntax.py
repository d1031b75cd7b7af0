"""Questions about syntax that need no more than the node."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from codemods.edits import Span

Def = ast.FunctionDef | ast.AsyncFunctionDef
FunctionNode = Def | ast.Lambda
Assignment = ast.Assign | ast.AnnAssign | ast.AugAssign
DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*DEFS, ast.Lambda, ast.ClassDef, ast.Module)
_COMPOUND = {kind for kind in ast.stmt.__subclasses__() if {"body", "cases"} & set(kind._fields)} - set(SCOPES)
SHORT_TRY = 3
"""A `try` with no more statements than this is there for what they do; a longer one is a safety net."""
LOCATED = (ast.expr, ast.stmt, ast.arg, ast.keyword, ast.alias, ast.excepthandler, ast.pattern)


def span_of(node: ast.AST) -> Span:
    assert isinstance(node, LOCATED)
    return Span(node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


def holds(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether one node lies within another of the same file."""
    big, small = span_of(outer), span_of(inner)
    return big[:2] <= small[:2] and small[2:] <= big[2:]


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The blocks of a compound statement."""
    if type(node) is ast.If:
        return [node.body, node.orelse]
    found = [block for name in ("body", "orelse", "finalbody") if isinstance(block := getattr(node, name, None), list)]
    return found + [clause.body for clause in getattr(node, "handlers", None) or getattr(node, "cases", ())]


def statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block at any depth, without entering functions and classes."""
    for statement in block:
        yield statement
        if type(statement) in _COMPOUND:
            for inner in blocks(statement):
                yield from statements(inner)


def targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """What an assignment stores to, with tuples taken apart."""
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, ast.AugAssign) or (isinstance(statement, ast.AnnAssign) and statement.value):
        pending = [statement.target]
    else:
        return
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        else:
            yield target


def last_name(node: ast.AST | None) -> str:
    """What people would call an expression: `model` for `self.model`, `cfg["model"]`, `model[0]` and `model()`."""
    while True:
        if isinstance(node, ast.Name):
            return node.id
        if isinstance(node, ast.Attribute):
            return node.attr
        if isinstance(node, ast.Call):
            node = node.func
        elif isinstance(node, ast.Subscript):
            if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
                return node.slice.value
            node = node.value
        else:
            return ""


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(
        isinstance(part, ast.Name) and part.id == "__name__" for part in ast.walk(node.test)
    )


def catches(handler: ast.ExceptHandler, error: str) -> bool:
    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return handler.type is None or any(last_name(name) in (error, "Exception", "BaseException") for name in caught)


def value_of(statement: ast.AST) -> ast.expr | None:
    """The expression that a simple statement assigns, returns or evaluates."""
    return statement.value if isinstance(statement, Assignment | ast.Expr | ast.Return) else None


def body_of(function: FunctionNode) -> list[ast.stmt]:
    return (
        [ast.copy_location(ast.Return(function.body), function)] if isinstance(function, ast.Lambda) else function.body
    )


def chain_of(node: ast.AST) -> tuple[str, ...]:
    """The parts of `a.b.c`. Empty for anything else."""
    if isinstance(node, ast.Attribute):
        start = chain_of(node.value)
        return (*start, node.attr) if start else ()
    return (node.id,) if isinstance(node, ast.Name) else ()


def is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def identifier_of(node: ast.AST) -> str | None:
    """The name that a node itself spells: of a variable, an attribute, a parameter, a definition, or in a string."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.arg(arg=name) | ast.Constant(value=str(name)):
            return name
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.ExceptHandler() | ast.MatchAs():
            return node.name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return node.arg if isinstance(node, ast.keyword) else None


@lru_cache(maxsize=1024)
def parameters_of(signature: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each named parameter with its default: the positional ones first, then the keyword-only ones."""
    positional = signature.posonlyargs + signature.args
    defaults = [*[None] * (len(positional) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    return list(zip([*positional, *signature.kwonlyargs], defaults, strict=True))


def is_literal(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is type(value) and node.value == value
