"""How the code at some place could write down a value that is within its reach."""

from __future__ import annotations

from collections.abc import Iterator

from ddpfix.flow.conditions import NEVER, Cond
from ddpfix.flow.state import Frame, Run
from ddpfix.flow.values import Object, Value, alts_of


def within_reach(frame: Frame) -> Iterator[tuple[str, Value]]:
    """The variables in scope, nearest first, and the fields of `self`."""
    hidden: set[object] = set()
    scope: Frame | None = frame
    while scope:
        for name, value in list(scope.fields.items()):
            if name not in hidden and isinstance(name, str):
                yield name, value
                if name == "self" and isinstance(value, Object):
                    fields = value.fields.items()
                    yield from ((f"self.{key}", held) for key, held in fields if str(key).isidentifier())
        hidden |= scope.fields.keys()
        if scope.function:
            # A local that is assigned further down hides the outer name already.
            text = scope.module.lines_of(scope.function.node)
            hidden |= {word for word in scope.module.words(scope.function.node) if f" {word} = " in text}
        scope = scope.outer


def options(run: Run, value: Value, path: Cond) -> list[Value]:
    return [alt.value for alt in alts_of(value) if run.logic.both(path, alt.when) != NEVER]


def of_accelerator(run: Run) -> str | None:
    for spelling, value in within_reach(run.frame):
        held = options(run, value, run.path)
        if held and all(isinstance(one, Object) and one.maker.endswith(".Accelerator") for one in held):
            return spelling
    return None
