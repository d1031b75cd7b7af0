"""Whole models that pass through a file. Their wrappers are pickled with them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from ddpfix import libraries
from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.builtin_objects import Dict
from ddpfix.flow.domain.facts import Fact, Use
from ddpfix.flow.domain.library_objects import Checkpoint
from ddpfix.flow.domain.objects import Wrapped, template_of, unknown, wrappers_of
from ddpfix.flow.domain.values import NONE, Case, Value, cases_of
from ddpfix.flow.domain.worlds import ALWAYS, NEVER
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.libraries.schema import Role


@dataclass(eq=False)
class Pickled(Fact):
    """A value was saved as it is, under these keys."""

    file: Value
    keys: tuple[Hashable, ...]
    value: Value


def install(hooks: Hooks) -> None:
    hooks.call_external.add(_note_save)
    hooks.on_end.add(_join_saves_to_uses)


def _note_save(state: RootState, dotted: str, arguments: Arguments) -> None:
    if libraries.meaning_of(dotted) is Role.SAVE:
        content, file = state.narrow(arguments.get(0, "obj") or NONE), arguments.get(1, "f") or unknown()
        point = state.point(arguments.node)
        state.record(Pickled(point, file, (), content))
        for key, held in content.fields.items() if isinstance(content, Dict) else ():
            state.record(Pickled(point, file, (key,), held))


def _join_saves_to_uses(state: RootState) -> None:
    """A program loads what an earlier run of it saved, so the save may come later in the code."""
    saves = state.trace.of(Pickled)
    for use in state.trace.of(Use) if saves else ():
        if isinstance(loaded := use.subject, Checkpoint):
            found = [save for save in saves if _may_be_read_by(save, loaded)]
            if found and all(any(wrappers_of(save.value)) for save in found):
                use.subject = _as_in_each_launch(state, found)


def _may_be_read_by(save: Pickled, loaded: Checkpoint) -> bool:
    path = template_of(loaded.file)
    ours, theirs = guesses.checkpoint_name(path), guesses.checkpoint_name(template_of(save.file))
    may_be_same = not (ours and theirs) or "*" in ours + theirs or ours == theirs
    return save.keys == loaded.keys and may_be_same and not guesses.is_foreign_checkpoint(path)


def _as_in_each_launch(state: RootState, saves: list[Pickled]) -> Value:
    """The run that saved shares only its launch with this one. Where it may have wrapped, it is taken to have."""
    logic, cases, left = state.logic, [], ALWAYS
    saved = [(save.point.path, case) for save in saves for case in cases_of(save.value)]
    for path, case in sorted(saved, key=lambda pair: not isinstance(pair[1].value, Wrapped)):
        worlds = logic.worlds[logic.both(case.when, path)] & left
        if worlds != NEVER:
            cases.append(Case(worlds, case.value, case.provenance))
            left &= ~worlds
    return state.choose(cases)
