"""The user's files that a launch loaded, and which of their statements ran in any of its processes."""

from __future__ import annotations

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ddpfix.smoke.runtime.locations import Location
from ddpfix.smoke.runtime.syntax import called_name

_JUMPS = (ast.Return, ast.Continue, ast.Break)


class Sources:
    def __init__(self, paths: Iterable[str], executed: Iterable[tuple[str, int, int]]) -> None:
        self._executed = set(executed)
        self._parents: dict[ast.AST, ast.AST] = {}
        self._paths: dict[ast.AST, str] = {}
        self._imports: dict[tuple[str, str], str] = {}
        self._definitions: Counter[str] = Counter()
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)
        """By the last name of what they call."""
        self.branches: list[ast.If] = []
        for path in sorted(set(paths)):
            # The script may have written the file itself, or be for a newer Python.
            with suppress(OSError, SyntaxError, ValueError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._add(path, ast.parse(Path(path).read_bytes()))

    def _add(self, path: str, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            self._paths[node] = path
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            match node:
                case ast.Call():
                    self.calls[called_name(node)].append(node)
                case ast.FunctionDef():
                    self._definitions[node.name] += 1
                case ast.If():
                    self.branches.append(node)
                case ast.Import():
                    self._imports.update({(path, each.asname): each.name for each in node.names if each.asname})
                case ast.ImportFrom():
                    for each in node.names:
                        self._imports[path, each.asname or each.name] = f"{node.module}.{each.name}"

    def location(self, node: ast.stmt | ast.expr) -> Location:
        return Location(self._paths[node], node.lineno)

    def qualified_name(self, node: ast.expr) -> str:
        """With import aliases resolved: `torch.distributed.barrier` for `dist.barrier`."""
        match node:
            case ast.Name():
                return self._imports.get((self._paths[node], node.id), node.id)
            case ast.Attribute():
                return f"{self.qualified_name(node.value)}.{node.attr}"
        return ""

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first, from the node itself."""
        yield node
        while node in self._parents:
            node = self._parents[node]
            yield node

    def ran(self, node: ast.AST) -> bool:
        """Whether the statement that holds the node was begun."""
        statement = next(each for each in self.ancestors(node) if isinstance(each, ast.stmt))
        return (self._paths[statement], statement.lineno, statement.col_offset) in self._executed

    def guard(self, node: ast.AST) -> ast.If | None:
        """For a node that never ran, the `if` that kept it from running. Calls are followed by unique names."""
        pending, followed = [node], set()
        for start in pending:
            match self._last_to_run(start):
                case ast.If() as branch:
                    return branch
                case ast.FunctionDef(name=name) if name not in followed and self._definitions[name] == 1:
                    followed.add(name)
                    pending += [call for call in self.calls.get(name, ()) if not self.ran(call)]
        return None

    def _last_to_run(self, node: ast.AST) -> ast.AST | None:
        """The statement that turned control away from the node, or the function around it if that was never called."""
        for outer in self.ancestors(node):
            if isinstance(outer, ast.FunctionDef) or (isinstance(outer, ast.stmt) and self.ran(outer)):
                return outer
            if earlier := [each for each in self._earlier_in_block(outer) if self.ran(each)]:
                return earlier[-1] if any(isinstance(each, _JUMPS) for each in ast.walk(earlier[-1])) else None
        return None

    def _earlier_in_block(self, node: ast.AST) -> list[ast.stmt]:
        for field in ("body", "orelse", "finalbody"):
            block = getattr(self._parents.get(node), field, None)
            if isinstance(block, list) and node in block:
                return block[: block.index(node)]
        return []
