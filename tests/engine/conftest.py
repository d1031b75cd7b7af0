"""Running a script in the interpreter, and looking at what it leaves."""

from __future__ import annotations

from pathlib import Path

import pytest

from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.domain.values import cases_of
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.flow.interp import statements
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry
from ddpfix.project import Project
from ddpfix.query.dump import condition_text, value_text


class Run:
    def __init__(self, code, files=None, *, plugins=True, **limits):
        project = Project.from_texts(Path("/project"), {"main.py": code, **(files or {})})
        index, hooks = RelevanceIndex(Codebase(project)), registry.all_hooks() if plugins else Hooks()
        module = index.codebase.module(Path("/project/main.py"))
        self.state = RootState(index, hooks, module, True, Limits(**limits))
        statements.run_script(self.state)

    def __getitem__(self, name):
        """Each value that a variable may hold, with its condition."""
        cases = cases_of(self.state.frame.fields[name])
        return {value_text(case.value): condition_text(self.state.logic, case.when) for case in cases}

    @property
    def skipped(self):
        return [(call.callee, call.reason) for call in self.state.trace.skipped_calls]


@pytest.fixture
def run():
    return Run
