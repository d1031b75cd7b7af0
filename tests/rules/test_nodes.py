"""Whether a place that only the first rank reaches is reached once on each node."""

from pathlib import Path

import pytest

from ddpfix.flow.domain.facts import GroupCall
from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.flow.interp import statements
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry
from ddpfix.project import Project
from ddpfix.query import nodes
from ddpfix.query.results import Query

PRELUDE = """\
import os, accelerate, torch.distributed as dist
slot, rank = int(os.environ["LOCAL_RANK"]), dist.get_rank()
leads = slot == 0
is_main = rank == 0
def is_leader():
    return slot in (-1, 0)
"""


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        (["slot == 0"], True),
        (["not slot > 0 and wanted"], True),
        (["leads"], True),
        (["is_leader()"], True),
        (["accelerate.Accelerator().is_local_main_process"], True),
        (["rank == 0"], False),
        (["is_main"], False),
        (["slot == 0 and rank == 0"], False),
        (["slot == 0", "is_main"], False),
        (["accelerate.Accelerator().is_main_process"], False),
    ],
)
def test_a_rank_test_is_per_node_only_if_it_is_of_the_local_rank(tests, expected):
    lines = [*(f"if {test}:" for test in tests), "dist.barrier()"]
    text = PRELUDE + "".join(f"{'    ' * depth}{line}\n" for depth, line in enumerate(lines))
    codebase = Codebase(Project.from_texts(Path("/project"), {"train.py": text}))
    module = codebase.module(Path("/project/train.py"))
    state = RootState(RelevanceIndex(codebase), registry.all_hooks(), module, True, Limits())
    statements.run_script(state)
    query = Query(state, state.trace, state.program)
    assert nodes.is_per_node(query, query.facts(GroupCall)[-1].point) is expected
