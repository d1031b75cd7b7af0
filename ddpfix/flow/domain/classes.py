"""The project's classes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from ddpfix import libraries
from ddpfix.flow import guesses
from ddpfix.flow.domain.values import External, Function, Object, Value, possible
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import DEFS, Def, last_name, statements, targets
from ddpfix.libraries.schema import Meaning

if TYPE_CHECKING:
    from ddpfix.flow.domain.frames import Frame

_EMPTY_BASES = ("object", "ABC", "Generic", "Protocol", "Module", "Sequential", "NamedTuple")


class Class(Object):
    """A class of the project. Its bases and members are evaluated when they are first needed."""

    def __init__(self, node: ast.ClassDef, scope: Frame, evaluate: Callable[[Frame, ast.expr], Value]) -> None:
        super().__init__(node.name)
        self.node = node
        self.scope = scope
        self._evaluate = evaluate
        self._is_resolving = False

    @property
    def module(self) -> Module:
        return self.scope.module

    @cached_property
    def bases(self) -> list[Value]:
        plain = [base.value if isinstance(base, ast.Subscript) else base for base in self.node.bases]
        return [next(possible(self._evaluate(self.scope, base))) for base in plain]

    @cached_property
    def lineage(self) -> list[Class]:
        """The class and its ancestors in the project, in the order in which a name is looked up."""
        if self._is_resolving:
            return []
        self._is_resolving = True
        found = [self, *(cls for base in self.bases if isinstance(base, Class) for cls in base.lineage)]
        return [self, *(cls for index, cls in enumerate(found) if cls not in found[index + 1 :] and cls is not self)]

    @cached_property
    def foreign_bases(self) -> list[str]:
        """The dotted names of its ancestors outside the project; "?" for one that is not known."""
        bases = [base for cls in self.lineage for base in cls.bases if not isinstance(base, Class)]
        return [base.dotted if isinstance(base, External) else "?" for base in bases]

    @cached_property
    def meaning(self) -> Meaning | None:
        """What the library class that it derives from does."""
        return next(filter(None, map(libraries.meaning_of, self.foreign_bases)), None)

    @cached_property
    def is_module(self) -> bool:
        return any(base.startswith("torch.nn.") or base.endswith(("Module", "Model")) for base in self.foreign_bases)

    @cached_property
    def is_fully_known(self) -> bool:
        """Whether every name of its instances, beyond those of `nn.Module`, is in the source that we have."""
        return (
            all(base.rpartition(".")[2] in _EMPTY_BASES for base in self.foreign_bases)
            and not self.defines("__getattr__")
            and not any(cls.module.words(cls.node) & {"setattr", "__dict__", "add_module"} for cls in self.lineage)
        )

    @cached_property
    def is_record(self) -> bool:
        """Whether its constructor is made from its annotations, as a dataclass's is."""
        decorators = {last_name(decorator) for cls in self.lineage for decorator in cls.node.decorator_list}
        return bool(decorators & {"dataclass", "define"}) or "typing.NamedTuple" in self.foreign_bases

    @cached_property
    def holds_defaults(self) -> bool:
        """Whether it is a class of settings. One that has a parser keeps its options there, not in its fields."""
        return guesses.is_settings_class(self.label) and not any(
            "add_argument" in cls.module.words(cls.node) for cls in self.lineage
        )

    @cached_property
    def members(self) -> dict[str, Def | ast.expr]:
        found: dict[str, Def | ast.expr] = {}
        for statement in statements(self.node.body):
            if isinstance(statement, DEFS):
                is_setter = any(last_name(decorator) in ("setter", "deleter") for decorator in statement.decorator_list)
                found[f"{statement.name}.setter" if is_setter else statement.name] = statement
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                found.update({t.id: statement.value for t in targets(statement) if isinstance(t, ast.Name)})
        return found

    @cached_property
    def own_stores(self) -> dict[str, list[tuple[Def, ast.stmt]]]:
        """For each field, the statements of this class's methods that assign it."""
        found = defaultdict(list)
        for method in self.members.values():
            if isinstance(method, DEFS):
                for statement in statements(method.body):
                    for target in targets(statement):
                        if isinstance(target, ast.Attribute) and last_name(target.value) == "self":
                            found[target.attr].append((method, statement))
        return dict(found)

    def resolve_bases(self) -> list[str]:
        """Evaluate its ancestors now, rather than when they are first needed."""
        return self.foreign_bases

    def stores(self, name: str) -> list[tuple[Def, ast.stmt]]:
        return [store for cls in self.lineage for store in cls.own_stores.get(name, ())]

    def defines(self, name: str) -> bool:
        return any(name in cls.members for cls in self.lineage)

    def has(self, name: str) -> bool:
        return self.defines(name) or bool(self.stores(name))

    def member(self, name: str, after: Class | None = None) -> Value | None:
        """Look a name up in the class and its ancestors; for `super()`, in those past `after`."""
        lineage = self.lineage[self.lineage.index(after) + 1 :] if after and after in self.lineage else self.lineage
        for cls in lineage:
            if name not in cls.fields and name in cls.members:
                cls.fields[name] = cls._make(cls.members[name])
            if name in cls.fields:
                return cls.fields[name]
        return None

    def _make(self, member: Def | ast.expr) -> Value:
        if isinstance(member, ast.Name) and isinstance(alias := self.members.get(member.id), DEFS):
            member = alias
        if not isinstance(member, DEFS):
            return self._evaluate(self.scope, member)
        method = Function(member, self.scope)
        method.owner = self
        return method

    def methods(self) -> Iterator[Function]:
        """Its methods, those of its oldest ancestor first."""
        names = {name: None for cls in reversed(self.lineage) for name, m in cls.members.items() if isinstance(m, DEFS)}
        return (method for name in names if isinstance(method := self.member(name), Function))


def decorators_of(function: Function) -> set[str]:
    return {last_name(decorator) for decorator in vars(function.node).get("decorator_list", ())}


def is_property(member: Value | None) -> bool:
    return isinstance(member, Function) and any(name.endswith("property") for name in decorators_of(member))
