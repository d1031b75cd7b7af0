"""Choosing what to run: the scripts first, then the classes and functions that no script reached."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ddpfix.flow import budgets, calls, scopes, statements, wrapping
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class, decorators_of
from ddpfix.flow.codebase import Codebase
from ddpfix.flow.conditions import ALWAYS, OutOfBudget
from ddpfix.flow.facts import Episode, Loaded, Saved
from ddpfix.flow.modules import DEFS, Module, is_test_file, last_name
from ddpfix.flow.modules import statements as statements_in
from ddpfix.flow.relevance import Relevance
from ddpfix.flow.state import Frame, Run
from ddpfix.flow.values import NONE, Const, Function, Object, Value, Weight, Weights, layers, possible
from ddpfix.libraries.schema import TrainerBase
from ddpfix.project import Project

_STEP_BUDGET = 60_000
_ROUNDS_OF_CALLERS = 3
_SETS_UP = re.compile(
    r"_*(set_?up|build|init|prepare|configure|connect|create|register|before_(train|run)$|on_\w+_(start|begin)$)"
)
_WORKS = re.compile(
    r"train|fit|eval|test|val|step|run|save|forward|predict|sample|log|infer|epoch|iter|loss|optimi|^on_|^after_|call"
)


@dataclass
class Flow:
    """All that the interpreter saw."""

    run: Run
    episodes: list[Episode] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)


def explore(project: Project, progress: Callable[[int, int], None] | None = None) -> Flow:
    codebase = Codebase(project)
    return _Explorer(Flow(Run(codebase, Relevance(codebase))), progress).explore()


class _Explorer:
    def __init__(self, flow: Flow, progress: Callable[[int, int], None] | None) -> None:
        self.flow, self.run, self.progress = flow, flow.run, progress
        self.seen = flow.run.explored
        self.done = 0
        self.wanted: list[str] = []
        """Further texts that make a function worth running."""

    def explore(self) -> Flow:
        run = self.run
        modules = self._admit([*run.relevance.marked_files(), *self._files_with_hooks()])
        for module in modules:
            run.relevance.learn(module)
        pending = modules
        for _ in range(_ROUNDS_OF_CALLERS):
            pending = self._admit(self._callers(pending))
            for module in pending:
                run.relevance.learn(module)
            modules += pending
        self._run_all(modules)
        self.wanted = self._other_ends()
        if self.wanted:
            paths = [path for text in self.wanted for path in run.codebase.containing(text)]
            self._run_all(self._admit(paths), [module for module in modules if module.path in paths])
        return self.flow

    def _admit(self, paths: Iterable[Path]) -> list[Module]:
        """Tests are left out: they are written for one launch, with settings that we would lose track of."""
        raw = self.run.codebase.project.raw
        fresh = sorted(path for path in set(paths) - self.seen if not is_test_file(path, raw(path)))
        self.seen.update(fresh)
        return [module for path in fresh if (module := self.run.codebase.module(path))]

    def _files_with_hooks(self) -> list[Path]:
        codebase = self.run.codebase
        hooks = {*codebase.containing("def compute_loss("), *codebase.containing("def training_step(")}
        return [
            *(path for path in hooks if b"Trainer" in codebase.project.raw(path)),
            *codebase.containing("dataloader_params="),
        ]

    def _callers(self, modules: list[Module]) -> Iterator[Path]:
        """The files that import something through which a wrapper, a rank or a loader may reach them."""
        for module in modules:
            yield from self.run.codebase.users_of(module, self.run.relevance.exports(module))

    def _run_all(self, modules: list[Module], run_before: Sequence[Module] = ()) -> None:
        for module in modules:
            self._attempt(module, partial(self._run_script, module), is_script=True)
            self.done += 1
            if self.progress:
                self.progress(self.done, len(self.seen))
        roots = [root for module in (*modules, *run_before) for root in self._definitions(module)]
        subclassed = {base for root in roots if isinstance(root, Class) for base in root.lineage[1:]}
        called = {word for root in roots for word in self._calls_in(root)}
        # Callers go before their callees, and subclasses before their bases.
        for root in sorted(roots, key=lambda root: (root in subclassed, _name_of(root) in called)):
            if isinstance(root, Class) and self._entries(root):
                self._attempt(root.module, partial(self._run_class, root), is_script=False)
            elif isinstance(root, Function) and self._is_due(root):
                self._attempt(root.module, partial(self._enter, root, []), is_script=False)

    def _calls_in(self, root: Class | Function) -> frozenset[str]:
        return root.module.words(root.node) - {_name_of(root)}

    def _definitions(self, module: Module) -> list[Class | Function]:
        nodes = [
            node
            for node in statements_in(module.tree.body)
            if isinstance(node, (*DEFS, ast.ClassDef)) and self._is_relevant(module, node)
        ]
        found: list[Class | Function] = []

        def collect() -> None:
            fields = scopes.scope_of(self.run, module).fields
            for node in nodes:
                for value in possible(fields.get(node.name, Const(None))):
                    if isinstance(value, Class | Function) and value.node is node:
                        found.append(value)
                        if isinstance(value, Class):
                            value.meaning  # noqa: B018 - its bases are resolved here, where a failure is caught

        if nodes:
            self._attempt(module, collect, is_script=False)
        return found

    def _is_relevant(self, module: Module, node: ast.AST) -> bool:
        relevance = self.run.relevance
        is_trainer = isinstance(node, ast.ClassDef) and any("Trainer" in last_name(base) for base in node.bases)
        is_wanted = any(text in module.lines_of(node) for text in self.wanted)
        return is_trainer or is_wanted or relevance.extends_a_maker(node) or relevance.reaches(module, node)

    def _is_due(self, function: Function) -> bool:
        return function.node not in self.run.visited and self._is_relevant(function.module, function.node)

    def _attempt(self, module: Module, action: Callable[[], object], is_script: bool) -> None:
        """Run one root from a clean slate. What goes wrong in it costs that root alone."""
        run = self.run
        run.frame, run.path, run.ruled_out, run.attempts, run.loops, run.grad = (
            Frame(module),
            ALWAYS,
            None,
            (),
            (),
            True,
        )
        episode = run.episode = Episode(is_script)
        run.parting, run.is_past_a_crash = None, False
        run.first_effort, run.step_limit = budgets.effort(run), run.steps + _STEP_BUDGET
        run.logic.renew_budget()
        try:
            action()
        except (OutOfBudget, RecursionError) as error:
            episode.is_whole = False
            cause = error if isinstance(error, OutOfBudget) else "it is nested too deeply"
            run.note_limit(module, f"a run was cut short, as {cause}")
        except Exception as error:
            if DEBUG:
                raise
            episode.is_whole = False
            self.flow.failures[module.path] = f"ddpfix failed while analysing it ({type(error).__name__}: {error})"
        run.undo(0)
        if episode.facts:
            self.flow.episodes.append(episode)

    def _run_script(self, module: Module) -> None:
        run = self.run
        if any(not isinstance(line, _DEFINITIONS) and self._acts(line) for line in module.tree.body):
            run.frame.fields["__name__"] = Const("__main__")
            statements.run_block(run, module.tree.body)
            calls.run_callbacks(run, run.frame)

    @staticmethod
    def _acts(statement: ast.stmt) -> bool:
        return not isinstance(vars(statement).get("value"), ast.Constant | ast.Dict | ast.List | ast.Tuple)

    def _entries(self, cls: Class) -> list[Function]:
        """The methods of a class that outside code would call, and that set it up or lead to something unseen."""
        methods = [method for method in cls.methods() if method.name != "__init_subclass__"]
        if wrapping.wrapper_of(cls) or not (unseen := self._unseen(cls)):
            return []
        called_inside = {name for method in methods for name in self.run.relevance.uses_of_self(method)}
        entries = [
            method
            for method in methods
            if method.name not in called_inside or method.name in ("__init__", "train", "fit", *_hooks_of(cls))
            if _SETS_UP.match(method.name) or not unseen.isdisjoint(self.run.relevance.words_with_callees(cls, method))
        ]
        return sorted(entries, key=_turn)

    def _unseen(self, cls: Class) -> set[str]:
        """The names of the methods that may matter, and that nothing has run yet."""
        relevance = self.run.relevance
        return {
            method.name
            for method in cls.methods()
            if method.node not in self.run.visited
            if method.name in _hooks_of(cls) or self._is_due(method) or relevance.touches_cargo(cls, method)
        }

    def _run_class(self, cls: Class) -> None:
        run, entries = self.run, self._entries(cls)
        instance = calls.blank_instance(run, cls, cls.node)
        constructor = cls.member("__init__") or cls.member("__post_init__")
        if isinstance(constructor, Function):
            self._enter(constructor, [instance])
        for method in entries:
            decorators = decorators_of(method)
            given: list[Value] = (
                [] if "staticmethod" in decorators else [cls if "classmethod" in decorators else instance]
            )
            if isinstance(cls.meaning, TrainerBase) and method.name in cls.meaning.hooks:
                run.frame = Frame(method.module)
                given.append(wrapping.spread(run, cls.meaning.preparer, "Trainer", Object("model"), method.node))
            elif method is constructor or not (self._is_due(method) or self._matters_to(instance, method)):
                continue
            # Each method meets the object as it was set up: we do not know the order in which they are called.
            journal, ruled_out = len(run.journal), run.ruled_out
            self._enter(method, given)
            if not _SETS_UP.match(method.name):
                run.undo(journal)
                run.ruled_out = ruled_out
        run.visited.update(method.node for method in cls.methods() if self._is_due(method))

    def _matters_to(self, instance: Object, method: Function) -> bool:
        relevance = self.run.relevance
        assert instance.cls
        if _SETS_UP.match(method.name):
            return relevance.reaches(method.module, method.node) or bool(instance.hot)
        cargo = {name for name in instance.hot if instance.fields.get(name, NONE).weight is Weight.CARGO}
        return not cargo.isdisjoint(relevance.words_with_callees(instance.cls, method))

    def _enter(self, function: Function, given: list[Value]) -> None:
        run = self.run
        run.frame, run.first_effort = Frame(function.module), budgets.effort(run)
        arguments = Arguments(function.node, given, is_open=True)
        calls.enter_root(run, function, arguments, given[0] if given and function.owner else None)

    def _other_ends(self) -> list[str]:
        """What to look for in further files: loads, if a wrapper's weights were saved, and saves, if one loads."""
        episodes = self.flow.episodes
        taken = [weights for episode in episodes for save in episode.of(Saved) for weights in possible(save.weights)]
        models = {
            "load_state_dict(": [weights.model for weights in taken if isinstance(weights, Weights)],
            "torch.save(": [load.model for episode in episodes for load in episode.of(Loaded)],
        }
        return [text for text, found in models.items() if any(any(layers(model)) for model in found)]


_DEFINITIONS = (*DEFS, ast.ClassDef, ast.Import, ast.ImportFrom)
DEBUG = "DDPFIX_DEBUG" in __import__("os").environ


def _hooks_of(cls: Class) -> tuple[str, ...]:
    return cls.meaning.hooks if isinstance(cls.meaning, TrainerBase) else ()


def _turn(method: Function) -> int:
    """When a method is called: the work after the set-up, and what we know nothing about before it."""
    return 1 if _SETS_UP.match(method.name) else 2 if _WORKS.search(method.name) else 0


def _name_of(root: Class | Function) -> str:
    return root.label if isinstance(root, Class) else root.name
