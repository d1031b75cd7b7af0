"""Choosing what to run: the scripts first, then the classes and functions that no script reached."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ddpfix.driver import class_harness
from ddpfix.flow.domain.bdd import OutOfBudget
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.facts import Loaded, RootTrace, Saved
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import NONE, Const, Function, StateDict, possible, wrappers_of
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import DEFS
from ddpfix.flow.index.syntax import statements as statements_in
from ddpfix.flow.interp import call_policy, calls, scopes, statements
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.relevance import RelevanceIndex
from ddpfix.project import Project

_ROUNDS_OF_CALLERS = 3
_DEFINITIONS = (*DEFS, ast.ClassDef, ast.Import, ast.ImportFrom)
_LITERALS = (ast.Constant, ast.Dict, ast.List, ast.Tuple)


@dataclass
class Flow:
    """All that the interpreter saw."""

    state: RootState
    traces: list[tuple[Module, RootTrace]] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)

    def note_failure(self, path: Path, error: Exception) -> None:
        self.failures[path] = f"ddpfix failed while analysing it ({type(error).__name__}: {error})"


def explore(project: Project, progress: Callable[[int, int], None] | None = None) -> Flow:
    codebase = Codebase(project)
    return _Explorer(Flow(RootState(codebase, RelevanceIndex(codebase))), progress).explore()


class _Explorer:
    def __init__(self, flow: Flow, progress: Callable[[int, int], None] | None) -> None:
        self.flow, self.state, self.progress = flow, flow.state, progress
        self.done = 0

    def explore(self) -> Flow:
        codebase, relevance = self.state.codebase, self.state.index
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
        state = self.state
        fresh = sorted(
            path for path in set(paths) - state.explored if not is_test_file(path, state.codebase.project.raw(path))
        )
        state.explored.update(fresh)
        modules = [module for path in fresh if (module := state.codebase.module(path))]
        for module in modules:
            state.index.learn(module)
        return modules

    def _run_all(self, modules: list[Module], run_before: Sequence[Module] = ()) -> None:
        state = self.state
        for module in modules:
            self._attempt(module, partial(_run_script, state, module), is_script=True)
            self.done += 1
            if self.progress:
                self.progress(self.done, len(state.explored))
        roots: list[Class | Function] = []
        for module in (*modules, *run_before):
            self._attempt(module, partial(_collect_roots, state, module, roots), is_script=False)
        subclassed = {base for root in roots if isinstance(root, Class) for base in root.lineage[1:]}
        called = {word for root in roots for word in root.module.words(root.node) - {_name_of(root)}}
        # Callers go before their callees, and subclasses before their bases.
        for root in sorted(roots, key=lambda root: (root in subclassed, _name_of(root) in called)):
            if isinstance(root, Class):
                self._attempt(root.module, partial(class_harness.run_class, state, root), is_script=False)
            elif class_harness.is_due(state, root):
                self._attempt(root.module, partial(class_harness.run_function, state, root), is_script=False)

    def _attempt(self, module: Module, action: Callable[[], object], is_script: bool) -> None:
        """Run one root from a clean slate. What goes wrong in it costs that root alone."""
        state, trace = self.state, RootTrace(is_script)
        state.begin(Frame(module), trace)
        call_policy.renew(state)
        try:
            action()
        except (OutOfBudget, RecursionError) as error:
            trace.is_complete = False
            cause = error if isinstance(error, OutOfBudget) else "it is nested too deeply"
            state.note_limit(module, f"a run was cut short, as {cause}")
        except Exception as error:
            trace.is_complete = False
            self.flow.note_failure(module.path, error)
        state.undo(0)
        if trace.facts:
            self.flow.traces.append((module, trace))

    def _other_ends(self) -> list[str]:
        """What to look for in further files: loads, if a wrapper's weights were saved, and saves, if one loads."""
        traces = [trace for _, trace in self.flow.traces]
        taken = [weights for trace in traces for save in trace.of(Saved) for weights in possible(save.weights)]
        models = {
            "load_state_dict(": [weights.model for weights in taken if isinstance(weights, StateDict)],
            "torch.save(": [load.model for trace in traces for load in trace.of(Loaded)],
        }
        return [text for text, found in models.items() if any(any(wrappers_of(model)) for model in found)]


def _run_script(state: RootState, module: Module) -> None:
    lines = (line for line in module.tree.body if not isinstance(line, _DEFINITIONS))
    if any(not isinstance(vars(line).get("value"), _LITERALS) for line in lines):
        state.frame.fields["__name__"] = Const("__main__")
        statements.run_block(state, module.tree.body)
        calls.run_callbacks(state, state.frame)


def _collect_roots(state: RootState, module: Module, roots: list[Class | Function]) -> None:
    for node in statements_in(module.tree.body):
        if isinstance(node, (*DEFS, ast.ClassDef)) and class_harness.is_relevant(state, module, node):
            for value in possible(scopes.scope_of(state, module).fields.get(node.name, NONE)):
                if isinstance(value, Class | Function) and value.node is node:
                    if isinstance(value, Class):
                        value.resolve_bases()
                    roots.append(value)


def _name_of(root: Class | Function) -> str:
    return root.label if isinstance(root, Class) else root.name


def is_test_file(path: Path, raw: bytes) -> bool:
    is_named_so = path.stem.startswith("test_") or path.stem.endswith("_test") or path.parent.name.endswith("tests")
    is_among_tests = not {"test", "tests"}.isdisjoint(path.parts[-3:-1]) and b"def test_" in raw
    return is_named_so and (is_among_tests or b"unittest" in raw or b"pytest" in raw)
