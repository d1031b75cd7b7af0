"""Python's own containers."""

from __future__ import annotations

from ddpfix.flow.domain.objects import Kind, Object
from ddpfix.flow.domain.values import Relevance, Value
from ddpfix.flow.domain.worlds import NEVER

ITEM = "builtins.next"
"""The `maker` of an unknown item of its one operand."""


class Container(Object):
    """A dict or a sequence. Its items are its fields; `rest` stands for those under unknown keys."""

    kind = Kind.INSTANCE
    rest: Value | None = None
    filled = NEVER
    """The worlds in which something was put in after it was made."""
    stripped = NEVER
    """Where it was given keys that had `module.` cut off, at `site`."""
    cut_from: Value | None = None
    """The state dict that those keys came from."""
    keys_from: Value | None = None
    """The state dict whose keys it was given, if it has no others."""
    length: Object | None = None
    loop_depth = 0
    """How many loops were running when it was made."""
    closed = True
    """Whether all of its keys are known."""

    def __init__(self, type_name: str) -> None:
        super().__init__(type_name)
        self.type_name = type_name


class Dict(Container):
    pass


class Seq(Container):
    """A list, a tuple or a generator."""


class Range(Object):
    """A range whose length depends on the launch."""

    relevance = Relevance.LAUNCH_DEPENDENT
    is_option = False

    def __init__(self, count: Value) -> None:
        super().__init__("range")
        self.count = count
