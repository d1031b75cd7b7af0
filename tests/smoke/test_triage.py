"""Which crashes are put down to a short pass, here of 3 batches of 4 from 100 samples."""

import pytest

from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Verdict
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.runtime.locations import Location
from ddpfix.smoke.triage import review_crash

PLAN = Plan("train.py", False, (), ("ddp",), ranks=2, batches=3, timeout=1)


@pytest.mark.parametrize(
    ("source", "message", "result", "has_hint"),
    [
        ("score(a, b)", "ValueError: inconsistent numbers of samples: [100, 24]", "unsupported", True),
        ("a == b", "ValueError: could not be broadcast together with shapes (20,) (100,)", "unsupported", True),
        ("assert len(seen) == len(loader.dataset)", "AssertionError", "unsupported", True),
        ("assert len(loader.dataset) > 1000", "AssertionError", "crash", True),
        ("a + b", "RuntimeError: The size of tensor a (100) must match the size of tensor b (10)", "crash", True),
        ("model.stride", "AttributeError: no attribute 'stride'", "crash", False),
    ],
)
def test_a_crash_after_a_short_pass(tmp_path, source, message, result, has_hint):
    script, history = tmp_path / "train.py", History()
    script.write_text(source)
    history.add({"event": "shortened", "pid": 1, "samples": 100, "batch_size": 4})
    verdict = review_crash(Verdict("crash", message, 0, Location(str(script), 1)), history, PLAN, "ddp")
    assert (verdict.result, bool(verdict.hint)) == (result, has_hint)
