"""Put the probes of `coverage` into a syntax tree."""

from __future__ import annotations

import ast

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parse_with_probes(source: bytes, path: str) -> ast.Module:
    tree = ast.parse(source, path)
    _add_probes(tree, path, spare_decorated=b"numba" in source)
    return tree


def _add_probes(node: ast.AST, path: str, spare_decorated: bool) -> None:
    if spare_decorated and isinstance(node, _FUNCTIONS) and node.decorator_list:
        return  # numba compiles a function's bytecode, and would not know the probe.
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        probed: list[ast.AST] = []
        for child in getattr(node, field, ()):
            _add_probes(child, path, spare_decorated)
            if isinstance(child, ast.stmt) and not _must_come_first(child):
                probed.append(_probe(child, path))
            probed.append(child)
        if probed:
            setattr(node, field, probed)


def _must_come_first(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")


def _probe(statement: ast.stmt, path: str) -> ast.stmt:
    """The name is gone while Python shuts down, when a `__del__` may still run."""
    key = (path, statement.lineno, statement.col_offset)
    probe = ast.parse(f"try: __ddpfix_executed__[{key!r}]\nexcept NameError: pass").body[0]
    for node in ast.walk(probe):
        ast.copy_location(node, statement)
    return probe
