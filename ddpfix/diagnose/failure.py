"""A failure as a log tells it, and which of several came first."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ddpfix.diagnose.errors import KnownError, known_error

_PROGRAM_STARTS = ("<module>", "_run_module_as_main", "_wrap", "_bootstrap")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib/python[\d.]*/|/runpy\.py$|^<")


@dataclass
class Frame:
    path: str
    """On the job's machine, with forward slashes."""
    line: int
    function: str
    text: list[str] = field(default_factory=list, compare=False)
    """What followed it in the log: its source line, and perhaps other output."""

    @property
    def is_installed(self) -> bool:
        return _INSTALLED.search(self.path) is not None


class Collective(NamedTuple):
    """One that NCCL's watchdog gave up on."""

    operation: str
    number: int | None
    """Of the collectives of its process group."""
    elements: int | None


@dataclass(eq=False)
class Failure:
    message: str = ""
    rank: int | None = None
    frames: list[Frame] = field(default_factory=list)
    """Outermost first."""
    is_fatal: bool = False
    """Printed in a way that only the end of a process is."""
    context: Failure | None = None
    """The exception that was being handled when this one was raised."""

    @property
    def error(self) -> KnownError:
        return known_error(self.message)

    def chain(self) -> Iterator[Failure]:
        """This one, then those that led to it."""
        failure: Failure | None = self
        while failure is not None:
            yield failure
            failure = failure.context

    @property
    def was_caught(self) -> bool:
        """The traceback of an exception that is caught and logged starts where it was caught."""
        return not self.is_fatal and not (self.frames and self.frames[0].function in _PROGRAM_STARTS)


@dataclass
class Job:
    """What a log says of a job that failed."""

    failure: Failure
    script: str | None
    """As the log names it."""
    waiting: dict[Collective, list[int]]
    """After a timeout, the ranks in each collective."""
    may_have_gone_on: bool


def first_failure(failures: Sequence[Failure]) -> Failure | None:
    """The cause, rather than a consequence or an error that the job lived through. Of equals, the earliest."""

    def precedence(failure: Failure, printed: Failure) -> int:
        if failure.error.kind == "error":
            return 0 if printed.is_fatal else 4 if printed.was_caught else 1
        return {"killed": 2, "timeout": 3, "lost peer": 5, "launcher": 6}[failure.error.kind]

    candidates = [(precedence(failure, printed), failure) for printed in failures for failure in printed.chain()]
    return min(candidates, key=lambda pair: pair[0])[1] if candidates else None
