"""Choosing what to run: the scripts first, then the classes and functions that no script reached."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ddpfix.flow import budgets, calls, entries, scopes, statements
from ddpfix.flow.classes import Class
from ddpfix.flow.codebase import Codebase
from ddpfix.flow.conditions import OutOfBudget
from ddpfix.flow.facts import Episode, Loaded, Saved
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import DEFS, Module, is_test_file
from ddpfix.flow.modules import statements as statements_in
from ddpfix.flow.relevance import Relevance
from ddpfix.flow.state import Run
from ddpfix.flow.values import NONE, Const, Function, Weights, layers, possible
from ddpfix.project import Project

_ROUNDS_OF_CALLERS = 3
_DEFINITIONS = (*DEFS, ast.ClassDef, ast.Import, ast.ImportFrom)
_LITERALS = (ast.Constant, ast.Dict, ast.List, ast.Tuple)


@dataclass
class Flow:
    """All that the interpreter saw."""

    run: Run
    episodes: list[Episode] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)

    def note_failure(self, path: Path, error: Exception) -> None:
        self.failures[path] = f"ddpfix failed while analysing it ({type(error).__name__}: {error})"


def explore(project: Project, progress: Callable[[int, int], None] | None = None) -> Flow:
    codebase = Codebase(project)
    return _Explorer(Flow(Run(codebase, Relevance(codebase))), progress).explore()


class _Explorer:
    def __init__(self, flow: Flow, progress: Callable[[int, int], None] | None) -> None:
        self.flow, self.run, self.progress = flow, flow.run, progress
        self.done = 0

    def explore(self) -> Flow:
        codebase, relevance = self.run.codebase, self.run.relevance
        modules = fresh = self._admit(relevance.marked_files())
        for _ in range(_ROUNDS_OF_CALLERS):
            # The files that import something through which a wrapper, a rank or a loader may reach them.
            fresh = self._admit(
                path for module in fresh for path in codebase.users_of(module, relevance.exports(module))
            )
            modules = modules + fresh
        self._run_all(modules)
        relevance.wanted = self._other_ends()
        if paths := {path for text in relevance.wanted for path in codebase.containing(text)}:
            self._run_all(self._admit(paths), [module for module in modules if module.path in paths])
        return self.flow

    def _admit(self, paths: Iterable[Path]) -> list[Module]:
        """Tests are left out: they are written for one launch, with settings that we would lose track of."""
        run = self.run
        fresh = sorted(
            path for path in set(paths) - run.explored if not is_test_file(path, run.codebase.project.raw(path))
        )
        run.explored.update(fresh)
        modules = [module for path in fresh if (module := run.codebase.module(path))]
        for module in modules:
            run.relevance.learn(module)
        return modules

    def _run_all(self, modules: list[Module], run_before: Sequence[Module] = ()) -> None:
        run = self.run
        for module in modules:
            self._attempt(module, partial(_run_script, run, module), is_script=True)
            self.done += 1
            if self.progress:
                self.progress(self.done, len(run.explored))
        roots: list[Class | Function] = []
        for module in (*modules, *run_before):
            self._attempt(module, partial(_collect_roots, run, module, roots), is_script=False)
        subclassed = {base for root in roots if isinstance(root, Class) for base in root.lineage[1:]}
        called = {word for root in roots for word in root.module.words(root.node) - {_name_of(root)}}
        # Callers go before their callees, and subclasses before their bases.
        for root in sorted(roots, key=lambda root: (root in subclassed, _name_of(root) in called)):
            if isinstance(root, Class):
                self._attempt(root.module, partial(entries.run_class, run, root), is_script=False)
            elif entries.is_due(run, root):
                self._attempt(root.module, partial(entries.run_function, run, root), is_script=False)

    def _attempt(self, module: Module, action: Callable[[], object], is_script: bool) -> None:
        """Run one root from a clean slate. What goes wrong in it costs that root alone."""
        run, episode = self.run, Episode(is_script)
        run.begin(Frame(module), episode)
        budgets.renew(run)
        try:
            action()
        except (OutOfBudget, RecursionError) as error:
            episode.is_whole = False
            cause = error if isinstance(error, OutOfBudget) else "it is nested too deeply"
            run.note_limit(module, f"a run was cut short, as {cause}")
        except Exception as error:
            episode.is_whole = False
            self.flow.note_failure(module.path, error)
        run.undo(0)
        if episode.facts:
            self.flow.episodes.append(episode)

    def _other_ends(self) -> list[str]:
        """What to look for in further files: loads, if a wrapper's weights were saved, and saves, if one loads."""
        episodes = self.flow.episodes
        taken = [weights for episode in episodes for save in episode.of(Saved) for weights in possible(save.weights)]
        models = {
            "load_state_dict(": [weights.model for weights in taken if isinstance(weights, Weights)],
            "torch.save(": [load.model for episode in episodes for load in episode.of(Loaded)],
        }
        return [text for text, found in models.items() if any(any(layers(model)) for model in found)]


def _run_script(run: Run, module: Module) -> None:
    lines = (line for line in module.tree.body if not isinstance(line, _DEFINITIONS))
    if any(not isinstance(vars(line).get("value"), _LITERALS) for line in lines):
        run.frame.fields["__name__"] = Const("__main__")
        statements.run_block(run, module.tree.body)
        calls.run_callbacks(run, run.frame)


def _collect_roots(run: Run, module: Module, roots: list[Class | Function]) -> None:
    for node in statements_in(module.tree.body):
        if isinstance(node, (*DEFS, ast.ClassDef)) and entries.is_relevant(run, module, node):
            for value in possible(scopes.scope_of(run, module).fields.get(node.name, NONE)):
                if isinstance(value, Class | Function) and value.node is node:
                    if isinstance(value, Class):
                        value.resolve_bases()
                    roots.append(value)


def _name_of(root: Class | Function) -> str:
    return root.label if isinstance(root, Class) else root.name
