"""The abstract values that the interpreter computes with."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import FunctionNode
from ddpfix.libraries.schema import Wrapper

if TYPE_CHECKING:
    from ddpfix.flow.domain.classes import Class
    from ddpfix.flow.domain.frames import Frame, Loop


class Relevance(IntEnum):
    """How much a value matters, which decides whether a function that gets it is interpreted."""

    NONE = 0
    LAUNCH_DEPENDENT = 1  # differs between launches, or holds something that does
    TRACKED = 2  # a wrapper, a rank's own object, a loader, weights; or holds one


class TaintKind(Enum):
    FORWARD = auto()  # computed by a DDP wrapper's forward
    BYPASS = auto()  # computed by its model, called directly
    PARAMETERS = auto()  # a model's parameters, or an optimizer of them
    NAMES = auto()  # comes of a wrapper's `named_parameters()` or its kin, whose names start with `module`
    READ = auto()  # comes of an attribute that the wrapper lacks, had the read gone through
    COMPUTED = auto()  # comes of arithmetic on that, so it is no layer
    CALLED = auto()  # comes of calling such an attribute with gradients on


class Taint(NamedTuple):
    """Where a value came from. Marks pass from operands to results, as the autograd graph does."""

    kind: TaintKind
    node: ast.AST | None = None
    model: Object | None = None


NO_TAINTS: frozenset[Taint] = frozenset()


class Value:
    relevance = Relevance.NONE
    taints = NO_TAINTS
    site: Site | None = None
    created_under = ALWAYS
    """The path on which it was made. A store in it on that same path replaces the old value outright."""


class Const(Value):
    def __init__(self, value: Hashable) -> None:
        self.value = value


class Unbound(Value):
    """What a name holds where the assignment at `site` did not run."""

    def __init__(self, site: Site, created_under: Cond) -> None:
        self.site: Site = site
        self.created_under = created_under


class AtLeast(Value):
    """An integer that depends on the launch: another rank, or a number of processes."""

    def __init__(self, low: int) -> None:
        self.low = low


class Kind(Enum):
    UNKNOWN = auto()
    INSTANCE = auto()  # made by a constructor, so neither None nor false
    OPAQUE_WRAPPER = auto()
    LIBRARY_OBJECT = auto()
    PARSER = auto()
    ENVIRON = auto()
    PROCESS = auto()
    LOADER = auto()
    PLAIN_SAMPLER = auto()
    BATCH_SAMPLER = auto()
    DISTRIBUTED_SAMPLER = auto()
    GRAD_MODE = auto()
    STATE_DICT = auto()
    CHECKPOINT = auto()
    KEY = auto()  # a key of the state dict that is its `holder`
    BARE_KEY = auto()  # a key of a state dict, with `module.` cut off


class Object(Value):
    """Anything with an identity. What is read from it is remembered, so that two reads are the same fact."""

    kind = Kind.UNKNOWN
    cls: Class | None = None
    maker = ""
    """The dotted name of the library callable that returned it."""
    is_option = True
    is_launch_like = False
    is_guess = False
    """It tells something that we should have known, such as whether a model is wrapped."""
    is_model = False
    is_frozen = False
    was_indexed = False
    is_edited = False
    """Of weights or a checkpoint: keys were added or renamed."""
    wraps: tuple[Wrapped, ...] = ()
    holder: Object | None = None
    copy_of: Object | None = None
    copied_at = 0
    """Of a copy: how many facts had been recorded when it was made."""
    made_in: Loop | None = None
    """Of a sampler: the loop that makes it anew."""
    tracked_fields: frozenset[Hashable] = frozenset()
    """The fields that hold something of weight."""
    inner_items: tuple[Value, ...] = ()
    """What a loop over it really loops over, as with a progress bar or a `zip`."""
    choices: Value | None = None
    """Of an option: all the values that it may have."""
    defaults: dict[str, Value] | None = None
    """Of a parser and its result: the options' defaults."""

    def __init__(self, label: str = "") -> None:
        self.label = label
        self.fields: dict[Hashable, Value] = {}
        self.predicates: dict[Hashable, Cond] = {}


class Container(Object):
    """A dict or a sequence. Its items are its fields; `rest` stands for those under unknown keys."""

    kind = Kind.INSTANCE
    rest: Value | None = None
    filled = NEVER
    """Where something was put in after it was made."""
    stripped = NEVER
    """Where it was given keys that had `module.` cut off, at `site`."""
    keys_from: Value | None = None
    """The state dict whose keys it was given, if it has no others."""
    length: Object | None = None
    loop_depth = 0
    """How many loops were running when it was made."""
    closed = True
    """Whether all of its keys are known."""


class Dict(Container):
    pass


class Seq(Container):
    pass


class Wrapped(Object):
    """A model in a wrapper. Its fields are what the program wrote on the wrapper itself."""

    kind = Kind.INSTANCE
    relevance = Relevance.TRACKED
    prepared_by = ""
    takes_any_name = False
    """Names that we could not see were written on it."""
    broadcasts_buffers = True
    is_undone = False
    """It was made by a method whose stores have been taken back."""

    def __init__(self, wrapper: Wrapper, inner: Value, site: Site, created_under: Cond) -> None:
        super().__init__(wrapper.name)
        self.spec = wrapper
        self.inner = inner
        self.site: Site = site
        self.created_under = created_under


class StateDict(Object):
    """A state dict, taken from `model`."""

    kind = Kind.STATE_DICT
    relevance = Relevance.TRACKED

    def __init__(self, model: Value, site: Site) -> None:
        super().__init__("state_dict")
        self.model = model
        self.site: Site = site


class Checkpoint(Object):
    """What was loaded from `file`, or the part of it under `keys`."""

    kind = Kind.CHECKPOINT

    def __init__(self, file: Value, keys: tuple[Hashable, ...]) -> None:
        super().__init__(str(keys[-1]) if keys else "checkpoint")
        self.file = file
        self.keys = keys


class Function(Value):
    owner: Class | None = None
    has_unclear_guard = False
    """A decorator that speaks of the launch could not be followed."""
    decorated: Value | None = None
    """What its decorators made of it, once that has been asked."""

    def __init__(self, node: FunctionNode, scope: Frame) -> None:
        self.node = node
        self.scope = scope
        self.defaults: dict[ast.expr, Value] = {}
        """The defaults that were variables of an enclosing function, as they stood when it was defined."""
        if scope.function:
            for default in (*node.args.defaults, *node.args.kw_defaults):
                if isinstance(default, ast.Name) and default.id in scope.fields:
                    self.defaults[default] = scope.fields[default.id]

    @property
    def module(self) -> Module:
        return self.scope.module

    @property
    def name(self) -> str:
        return "lambda" if isinstance(self.node, ast.Lambda) else self.node.name


@dataclass(eq=False)
class Partial(Value):
    """A callable with some arguments given. A bound method is one too."""

    function: Value
    positional: tuple[Value, ...]
    keywords: dict[str, Value]


@dataclass(frozen=True)
class External(Value):
    """A name outside the project."""

    dotted: str


@dataclass(frozen=True)
class TupleClass(Value):
    """What `collections.namedtuple` makes."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Package(Value):
    """A module or a package of the project."""

    key: str


@dataclass(frozen=True)
class Imported(Value):
    """A name in a module of the project, which is not parsed until the name is used."""

    key: str
    name: str


@dataclass(frozen=True)
class Deferred(Value):
    """A top-level value of an imported module, which is not computed until it is used."""

    scope: Frame
    node: ast.expr


@dataclass(frozen=True)
class TypeOf(Value):
    relevance = Relevance.LAUNCH_DEPENDENT
    instance: Object


@dataclass(frozen=True)
class Super(Value):
    instance: Value
    after: Class


class Provenance(NamedTuple):
    """The last stop on a value's way through the program."""

    site: Site
    note: str
    before: Provenance | None

    def stops(self) -> list[Provenance]:
        return [*self.before.stops(), self] if self.before else [self]


class Case(NamedTuple):
    when: Cond
    value: Value
    provenance: Provenance | None = None


class Guarded(Value):
    """Alternatives under conditions that exclude each other. A wrapper is always held in one, for its trail."""

    def __init__(self, cases: list[Case], relevance: Relevance, taints: frozenset[Taint] = NO_TAINTS) -> None:
        self.cases = cases
        self.relevance = relevance
        self.taints = taints


TRUE, FALSE, NONE = Const(True), Const(False), Const(None)
ALWAYS_ON = Const(True)
"""The default of an option that cannot be turned off."""


def cases_of(value: Value) -> list[Case]:
    return value.cases if isinstance(value, Guarded) else [Case(ALWAYS, value)]


def possible(value: Value) -> Iterator[Value]:
    return iter([case.value for case in value.cases if case.when != NEVER] if type(value) is Guarded else (value,))


def is_none(value: Value) -> bool:
    return type(value) is Const and value.value is None


def is_missing(value: Value) -> bool:
    return type(value) is Unbound or (type(value) is Const and value.value is None)


def text_of(value: Value | None) -> str | None:
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else None


def wrappers_of(value: Value) -> Iterator[Wrapped]:
    """The wrappers in a value, outermost first."""
    for option in possible(value):
        if isinstance(option, Wrapped):
            yield option
            yield from wrappers_of(option.inner)


def inner_models(value: Value) -> Iterator[Value]:
    """The models that a value may hold, with every wrapper taken off."""
    for option in possible(value):
        if isinstance(option, Wrapped):
            yield from inner_models(option.inner)
        elif not is_missing(option):
            yield option


def unknown(label: str = "", taints: frozenset[Taint] = NO_TAINTS) -> Object:
    """An unknown value that the program computed."""
    made = Object(label)
    made.is_option = False
    return tainted(made, taints) if taints else made


def tainted(made: Object, taints: frozenset[Taint]) -> Object:
    if taints:
        made.taints = taints
        if from_inner_model(taints):
            made.relevance = Relevance.TRACKED
    return made


def from_inner_model(taints: frozenset[Taint]) -> bool:
    return any(taint.kind in (TaintKind.READ, TaintKind.COMPUTED) for taint in taints)


def computed(*operands: Value) -> Object:
    """The result of arithmetic."""
    taints = NO_TAINTS.union(*(operand.taints for operand in operands))
    if taints:
        taints = frozenset(Taint(TaintKind.COMPUTED, m.node) if m.kind is TaintKind.READ else m for m in taints)
    return unknown(taints=taints)
