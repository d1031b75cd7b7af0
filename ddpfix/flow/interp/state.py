"""The state of one root, and the few operations that everything else is built from.

There is one heap, and branches do not copy it. Both arms of an `if` run in turn, each under its own *path*
condition, and a store leaves `new if path else old` behind. So values keep the conditions that chose them.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path

from ddpfix.flow.domain.bdd import AtomKind, Logic
from ddpfix.flow.domain.builtin_objects import Container
from ddpfix.flow.domain.facts import Access, Fact, ProgramPoint, RootTrace, RuledOut
from ddpfix.flow.domain.join import MOST_NODES, Joiner
from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.domain.objects import Frame, Loop, Object, Wrapped
from ddpfix.flow.domain.values import FALSE, TRUE, Case, Const, Guarded, Provenance, Relevance, Value, is_missing
from ddpfix.flow.domain.worlds import ALWAYS, DDP, NEVER, OTHER_RANK, Cond
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.program import Program
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.flow.index.syntax import SHORT_TRY, catches
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.shared_calls import SharedCalls, Sharing

_LARGEST_PLAIN_TEST = 6


@dataclass(eq=False)
class TryBlock:
    """A running `try` body, and where it has raised the errors that the analysis models."""

    frame: Frame
    node: ast.Try
    failed: Cond = NEVER
    error: str = ""


@dataclass(eq=False)
class PendingWith:
    """A `with` statement whose manager is being called."""

    frame: Frame
    node: ast.With
    path: Cond
    entered: Cond = NEVER
    ended: Cond = NEVER


@dataclass(eq=False)
class Context:
    """Where the interpreter is."""

    frame: Frame
    trace: RootTrace
    path: Cond = ALWAYS
    ruled_out: RuledOut | None = None
    tries: tuple[TryBlock, ...] = ()
    loops: tuple[Loop, ...] = ()
    pending_with: PendingWith | None = None
    grad: bool = True
    rank_branch: Site | None = None
    is_past_a_crash: bool = False
    is_repeated: bool = False
    """A library calls this code again and again, as a loop would."""
    journal: list[tuple[Object, Hashable, Value | None]] = field(default_factory=list)


_CONTEXT = [one.name for one in fields(Context)]


@dataclass(eq=False)
class Costs:
    """What a root has spent. A *shape* is a function with the kind of its arguments: see `call_policy`."""

    statements: int = 0
    tracked_writes: int = 0
    effort_at_entry: int = 0
    spent: Counter[Hashable] = field(default_factory=Counter)
    idle: set[Hashable] = field(default_factory=set)
    """The shapes that turned out to do nothing that matters."""


class RootState(Context):
    """Nothing in it outlives the root, and the root changes nothing outside it."""

    def __init__(self, index: RelevanceIndex, hooks: Hooks, module: Module, is_script: bool, limits: Limits) -> None:
        super().__init__(Frame(module), RootTrace(is_script))
        self.index, self.codebase, self.hooks, self.limits = index, index.codebase, hooks, limits
        self.program = Program(self.codebase, module)
        self.logic = Logic(limits.nodes)
        self.joiner = Joiner(self.logic, limits)
        self.costs = Costs()
        self.shared_calls = SharedCalls(index, Sharing(), module, limits.long_call)
        self.environment = Object()
        """What is known of the world outside the program."""
        self.scopes: dict[Module, Frame] = {}
        self.import_traces: dict[Frame, RootTrace] = {}
        self.tracked_globals: set[tuple[str, str]] = set()
        """The modules' variables that functions have stored something tracked in, as `(module, name)`."""
        self.discarded: ast.AST | None = None
        """The latest expression that is a statement of its own."""
        self.inner_reads: set[ast.AST] = set()
        self.wraps: list[Wrapped] = []
        self.visited: dict[ast.AST, Module] = {}
        """The functions that have been interpreted."""
        self.unfollowed: set[ast.AST] = set()
        """The functions that were given a wrapper in a call that a budget kept us from following."""
        self.limits_hit: dict[tuple[Path, str], None] = {}

    @contextmanager
    def elsewhere(self, frame: Frame) -> Iterator[RootTrace]:
        """Run code as at import time: apart from the current path, and for good."""
        saved = [getattr(self, name) for name in _CONTEXT]
        Context.__init__(self, frame, RootTrace(is_script=True))
        try:
            yield self.trace
        finally:
            Context.__init__(self, *saved)

    @contextmanager
    def assume(self, when: Cond) -> Iterator[None]:
        """Narrow the path for a while."""
        outer, self.path = self.path, self.logic.both(self.path, when)
        yield
        self.path = outer

    def renew_budgets(self) -> None:
        """For the rules, which may interpret a little more."""
        self.costs = Costs()
        self.logic.renew_budget()

    # Facts

    def point(self, node: ast.AST) -> ProgramPoint:
        tries = tuple((try_block.frame, try_block.node) for try_block in self.tries)
        surroundings = self.frame, self.path, self.ruled_out, tries, self.loops, self.grad, self.rank_branch
        return ProgramPoint(node, *surroundings, self.is_past_a_crash, self.trace.started, self.trace)

    def site(self, node: ast.AST) -> Site:
        return Site(self.frame.module, node)

    def none(self, node: ast.AST) -> Const:
        made = Const(None)
        made.site, made.created_under = self.site(node), self.path
        return made

    def record(self, fact: Fact) -> None:
        self.trace.facts.append(fact)

    def use(self, access: Access, name: str, node: ast.AST, expression: ast.expr, subject: Value) -> Value | None:
        """Tell of an operation on `subject`, the value of `expression`. Gives its result if a hook stands in for it."""
        use = self.hooks.use(self, access, name, node, expression, subject, None)
        return self.hooks.blocked_result(self, use, None) if use else None

    def note_limit(self, what: str) -> None:
        self.limits_hit[self.frame.module.path, what] = None

    def rule_out(self, when: Cond) -> None:
        """Note that the program ends here, by design, where `when` holds."""
        ended = self.logic.both(self.path, when)
        if ended != NEVER:
            self.ruled_out = RuledOut(ended, self.ruled_out)

    def fail(self, when: Cond, error: str, *, is_foreseen: bool = False) -> bool:
        """Raise an error where `when` holds, if a short `try` is waiting for just that; tell whether one is.

        For an error that `is_foreseen`, a long `try` in the same function counts too.
        """
        for try_block in reversed(self.tries):
            handlers = (clause for clause in try_block.node.handlers if not isinstance(clause.body[-1], ast.Raise))
            is_meant = len(try_block.node.body) <= SHORT_TRY or (is_foreseen and try_block.frame is self.frame)
            if is_meant and any(catches(clause, error) for clause in handlers):
                try_block.failed = self.logic.either(try_block.failed, self.logic.both(self.path, when))
                try_block.error = error
                return True
        return False

    def can(self, when: Cond) -> bool:
        return self.logic.meet(self.path, when)

    def simplify(self, test: Cond) -> Cond:
        """A small condition that is the same as `test` on the current path."""
        logic = self.logic
        if test <= ALWAYS:
            return test
        parts_the_ranks = OTHER_RANK in (logic.worlds[test], logic.worlds[logic.negate(test)])
        if (
            (parts_the_ranks or not logic.is_small(test, 2))
            and logic.worlds[test] & DDP
            and logic.worlds[logic.both(self.path, self.trace.started)] & DDP
        ):
            # Flags that were set beside the start of the group say no more than the launch does.
            known = logic.both(self.path, self.trace.launched(logic))
            yes, no = logic.worlds[logic.both(known, test)], logic.worlds[logic.without(known, test)]
            if yes and no and not yes & no:
                return yes
        return logic.given(test, self.path)

    def guess(self) -> Cond:
        return self.logic.atom(AtomKind.GUESS)

    # Guarded values

    def feasible(self, value: Guarded) -> list[Case]:
        meet, path = self.logic.meet, self.path
        return [case for case in value.cases if meet(path, case.when)]

    def narrow(self, value: Value) -> Value:
        """Drop the guards where the path leaves one ordinary case."""
        if type(value) is not Guarded:
            return value
        cases = self.feasible(value)
        if len(cases) != 1:
            return value
        only = cases[0].value
        if value.relevance is Relevance.TRACKED and (
            is_missing(only) or any(a.value.keeps_provenance for a in value.cases)
        ):
            return value
        return only

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Do something to each case that can be here, on the path that leads to it."""
        if type(value) is not Guarded:
            return action(value)
        feasible = self.feasible(value)
        cases = [case for case in feasible if not is_missing(case.value)]
        if len(feasible) == len(cases) == 1:
            return action(cases[0].value)
        outer, was_past_a_crash, results = self.path, self.is_past_a_crash, []
        self.is_past_a_crash |= len(cases) < len(feasible)
        for case in cases:
            self.path = self.logic.both(outer, case.when)
            results.append(Case(case.when, action(case.value)))
        self.path, self.is_past_a_crash = outer, was_past_a_crash
        return results[0].value if len(results) == 1 else self.choose(results)

    def where(self, value: Value, test: Callable[[Value], Cond]) -> Cond:
        """The condition under which a test holds of a value."""
        if type(value) is not Guarded:
            return test(value)
        logic, found = self.logic, NEVER
        limit = logic.size + MOST_NODES[value.relevance]
        is_plain = not value.relevance and any(type(case.value) is not Const for case in value.cases)
        for case in value.cases:
            found = logic.either(found, logic.both(case.when, test(case.value)))
            if logic.size > limit:
                return logic.atom(AtomKind.DATA) if is_plain else self.guess()
        return logic.given(found, self.path, AtomKind.DATA, _LARGEST_PLAIN_TEST) if is_plain else found

    def flag(self, when: Cond) -> Value:
        when = self.simplify(when)
        if when in (ALWAYS, NEVER):
            return TRUE if when else FALSE
        otherwise = self.logic.negate(when)
        splits = self.logic.worlds[when] != self.logic.worlds[otherwise]
        return Guarded(
            [Case(when, TRUE), Case(otherwise, FALSE)], Relevance.LAUNCH_DEPENDENT if splits else Relevance.NONE
        )

    def pick(self, when: Cond, yes: Value, no: Value) -> Value:
        if when in (ALWAYS, NEVER) and not (only := yes if when else no).keeps_provenance:
            return only
        return self.choose([Case(when, yes), Case(self.logic.negate(when), no)])

    def choose(self, options: Iterable[Case]) -> Value:
        chosen = self.joiner.choose(options)
        if chosen is self.joiner.dropped:
            self.note_limit("a value was dropped, as its conditions grew too large")
        return chosen

    def passing(self, value: Value, node: ast.AST, note: str, module: Module | None = None) -> Value:
        """The same value, with one more step in its provenance."""
        if type(value) is not Guarded or value.relevance is not Relevance.TRACKED:
            return value
        site = Site(module or self.frame.module, node)
        cases = [Case(case.when, case.value, Provenance(site, note, case.provenance)) for case in value.cases]
        return Guarded(cases, value.relevance, value.taints)

    # The heap

    def write(self, holder: Object, key: Hashable, value: Value, absent: Callable[[], Value]) -> None:
        """Store a value on the current path. Elsewhere the old value stays, or else `absent()`."""
        alive = holder.running if isinstance(holder, Frame) else holder.created_under
        if self.path not in (alive, ALWAYS):
            value = self.pick(self.logic.within(self.path, alive), value, holder.fields.get(key) or absent())
        self.replace(holder, key, value)

    def replace(self, holder: Object, key: Hashable, value: Value) -> None:
        old = holder.fields.get(key)
        self.journal.append((holder, key, old))
        holder.fields[key] = value
        if value.relevance:
            holder.tracked_fields |= {key}
        if holder is not self.frame and (value.relevance or (old is not None and (old.relevance or is_missing(old)))):
            self.costs.tracked_writes += 1
        self.absorb(holder, value)

    def absorb(self, holder: Object, value: Value) -> None:
        """Let a holder, and those that hold it, be as relevant as what it holds."""
        if isinstance(holder, Frame):
            return
        if value.taints and isinstance(holder, Container):
            holder.taints |= value.taints
        if isinstance(value, Object):
            value.holder = holder
        above: Object | None = holder
        while above and above.relevance < value.relevance:
            above.relevance = value.relevance
            if outer := above.holder:
                outer.tracked_fields |= {key for key, held in outer.fields.items() if held is above}
            above = outer

    def undo(self, length: int) -> None:
        """Take back the stores made since the journal had this length."""
        while len(self.journal) > length:
            holder, key, old = self.journal.pop()
            if old is None:
                holder.fields.pop(key, None)
            else:
                holder.fields[key] = old
