"""Children that import the module again are spawned while it is imported."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from codemods.edits import Guard
from ddpfix.findings import Finding, Manual
from ddpfix.flow.domain.facts import Spawn
from ddpfix.flow.domain.worlds import ALWAYS
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, is_main_guard, last_name, span_of, statements, targets
from ddpfix.query import diagnostics
from ddpfix.query.results import Query
from ddpfix.refactor import editing
from ddpfix.refactor.editing import Suggestion

MANUAL = Manual(
    name="unguarded-spawn",
    summary="Children that import the module again are spawned while it is imported",
    fault="""\
`mp.spawn` starts fresh interpreters, and each imports the main script again. Without a `__main__` guard every child
reaches the spawn too, and dies. Launchers that restart the whole script, as super-gradients' `setup_device` does,
need no guard.""",
    fix="""\
Safe. The spawn and the statements after it go under `if __name__ == "__main__":`, with those before it that must
run only once. Definitions and constants stay outside, since the children need them.""",
    wrong="""\
import torch.multiprocessing as mp


def worker(rank):
    print("working on", rank, flush=True)


mp.spawn(worker, nprocs=1)
""",
    right="""\
import torch.multiprocessing as mp


def worker(rank):
    print("working on", rank, flush=True)


if __name__ == "__main__":
    mp.spawn(worker, nprocs=1)
""",
)

_DEFINITIONS = (*DEFS, ast.ClassDef, ast.Import, ast.ImportFrom)
_ONLY_ONCE = re.compile(r"print|info|set_start_method|rmtree|remove|unlink|mkdir|makedirs")
_TELLS_CHILDREN_APART = re.compile(r"__main__|environ|getenv|current_process|parent_process|_inheriting")


def check(query: Query) -> Iterator[Finding]:
    seen: set[Module] = set()
    for spawn in query.facts(Spawn):
        stack = list(spawn.point.stack())
        frame, node = stack[-1]
        module = frame.module
        if not spawn.point.trace.is_script or frame.is_guessed or module in seen or module.path.stem == "__main__":
            continue
        guards = [above for at, inner in stack for above in at.module.ancestors(inner) if isinstance(above, ast.If)]
        if any(_tells_children_apart(module, guard) for guard in guards):
            continue
        if module.path.suffix == ".py" and (
            worlds := query.failing_worlds(spawn.point, ALWAYS, origins=[spawn.point.path])
        ):
            seen.add(module)
            inner = [diagnostics.step(spawn.point.site, "starts the children")] if len(stack) > 1 else []
            yield diagnostics.finding(
                MANUAL,
                Site(module, node),
                worlds,
                message="this spawns while the script is imported, and each child imports it again",
                symptom="RuntimeError: An attempt has been made to start a new process before the current process "
                "has finished its bootstrapping phase",
                trace=[*diagnostics.call_steps(spawn.point), *inner],
                suggestion=_suggest(module, node),
            )


def _tells_children_apart(module: Module, guard: ast.If) -> bool:
    flags = re.findall(r"^(\w+) = .*__name__ [=!]=", module.text, re.MULTILINE)
    names = editing.names_in(guard.test)
    return not names.isdisjoint({"__name__", *flags}) or bool(_TELLS_CHILDREN_APART.search(ast.unparse(guard.test)))


def _suggest(module: Module, node: ast.AST) -> Suggestion:
    body = module.tree.body
    start = body.index(next(above for above in module.ancestors(node) if above in body))
    earlier = [
        line for line in body[:start] if isinstance(line, ast.Expr) and _ONLY_ONCE.fullmatch(last_name(line.value))
    ]
    later = [
        line
        for line in body[start:]
        if not (isinstance(line, _DEFINITIONS) or is_main_guard(line) or _is_constant(line))
    ]
    bound = {target.id for line in statements(later) for target in targets(line) if isinstance(target, ast.Name)}
    outside = [line for line in body if isinstance(line, (*DEFS, ast.ClassDef))]
    if needed := sorted(name for line in outside for name in bound & _globals_read(line)):
        return None, f"Put the spawn under a `__main__` guard, and pass `{needed[0]}` to the children as an argument."
    edits = editing.edits_in(module, *(Guard(span_of(line), '__name__ == "__main__"') for line in earlier + later))
    return editing.fix_of("safe", edits), "Run this part only in the parent, under a `__main__` guard."


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Constant)


def _globals_read(definition: ast.AST) -> set[str]:
    names = [node for node in ast.walk(definition) if isinstance(node, ast.Name)]
    parameters = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
    return {name.id for name in names} - parameters - {name.id for name in names if isinstance(name.ctx, ast.Store)}
