"""The options that a fault needs."""

from __future__ import annotations

from collections.abc import Hashable

from ddpfix.flow.domain.bdd import Logic
from ddpfix.flow.domain.objects import Object, Option
from ddpfix.flow.domain.values import Const
from ddpfix.flow.domain.worlds import Cond


class Worlds(int):
    """The worlds in which a place fails, with the options that it takes. They last through `&` and `|`."""

    options: frozenset[str] = frozenset()

    @classmethod
    def needing(cls, worlds: Cond, options: frozenset[str]) -> Worlds:
        made = cls(worlds)
        made.options = options
        return made

    def __and__(self, other: int) -> Worlds:
        return self.needing(int(self) & int(other), self.options | options_of(other))

    def __or__(self, other: int) -> Worlds:
        needs = [options_of(side) for side in (self, other) if side]
        return self.needing(int(self) | int(other), frozenset.intersection(*needs) if needs else frozenset())

    __rand__, __ror__ = __and__, __or__


def options_of(worlds: Cond) -> frozenset[str]:
    return worlds.options if isinstance(worlds, Worlds) else frozenset()


def needed_by(logic: Logic, failing: Cond) -> frozenset[str]:
    """What must be on the command line for a condition to hold. What the defaults already give is left out."""
    phrases = set()
    for index in logic.support(failing):
        atom, test = logic.atoms[index], logic.test(index)
        if isinstance(atom.subject, Object) and (option := atom.subject.option) and option.flags[0].startswith("-"):
            answers = [
                answer for answer in (True, False) if logic.meet(failing, test if answer else logic.negate(test))
            ]
            if len(answers) == 1 and isinstance(option.default, Const):
                phrases.add(_phrase(option, option.default.value, atom.question, answers[0]))
    return frozenset(phrases - {""})


def _phrase(option: Option, default: object, question: Hashable, answer: bool) -> str:
    flag = max(option.flags, key=len)
    if option.action == "store_false":
        return f"with `{flag}`" if question == "true" and not answer else ""
    match question, answer:
        case ("true", True) | (None, False) if default is None or (question and not default):
            return f"with `{flag}`"
        case ("==", value), True if value != default:
            return f"with `{flag} {value}`"
        case (">", int(bound)), True if isinstance(default, int | float) and default <= bound:
            return f"with `{flag}` above {bound}"
    return ""
