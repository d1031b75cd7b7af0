"""The objects of torch and of the standard library whose state the analysis follows."""

from __future__ import annotations

from collections.abc import Hashable

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.objects import Kind, Object, Option
from ddpfix.flow.domain.values import Relevance, Value, possible
from ddpfix.flow.domain.worlds import Cond
from ddpfix.flow.index.modules import Site
from ddpfix.libraries.schema import Sharder


class SavedWeights(Object):
    kind = Kind.INSTANCE
    is_edited = False
    """Keys were added or renamed."""


class StateDict(SavedWeights):
    """A state dict, taken from `model`."""

    relevance = Relevance.TRACKED

    def __init__(self, model: Value, site: Site) -> None:
        super().__init__("state_dict")
        self.model = model
        self.site: Site = site


class Checkpoint(SavedWeights):
    """What was loaded from `file`, or the part of it under `keys`."""

    def __init__(self, file: Value, keys: tuple[Hashable, ...]) -> None:
        super().__init__(str(keys[-1]) if keys else "checkpoint")
        self.file = file
        self.keys = keys


class Key(Object):
    """A key of the state dict `source`; without one, a key that has had `module.` cut off."""

    kind = Kind.INSTANCE
    is_option = False
    cut_from: SavedWeights | None = None

    def __init__(self, source: SavedWeights | None) -> None:
        super().__init__("key")
        self.source = source


class GradMode(Object):
    kind = Kind.INSTANCE

    def __init__(self, is_enabled: bool) -> None:
        super().__init__("grad mode")
        self.is_enabled = is_enabled


class Process(Object):
    """A process, or the context that makes them."""

    kind = Kind.INSTANCE

    def __init__(self, start_method: str) -> None:
        super().__init__("process")
        self.start_method = start_method


class Parser(Object):
    kind = Kind.INSTANCE
    relevance = Relevance.TRACKED
    is_complete = True
    """It has no options beyond `declared`."""

    def __init__(self) -> None:
        super().__init__("parser")
        self.declared: dict[str, Option] = {}


class Environ(Object):
    """`os.environ`."""

    kind = Kind.INSTANCE


class Shards(Object):
    """How a model was sharded. The model and its wrapper hold it in a field, whose key is this class."""

    kind = Kind.INSTANCE
    relevance = Relevance.TRACKED
    was_unsharded = False

    def __init__(self, sharder: Sharder, model: Value, arguments: Arguments, site: Site, created_under: Cond) -> None:
        super().__init__(sharder.name)
        self.sharder = sharder
        self.model = model
        self.arguments = arguments
        self.site: Site = site
        self.created_under = created_under


def shards_of(value: Value) -> list[Shards]:
    held = value.fields.get(Shards) if isinstance(value, Object) else None
    return [one for one in possible(held) if isinstance(one, Shards)] if held else []
