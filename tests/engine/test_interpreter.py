"""The interpreter of Python, with and without the meaning of libraries, and under shrunken limits."""

from __future__ import annotations

import pytest

from ddpfix.flow.domain.bdd import OutOfBudget

WRAP = "import torch\nmodel = torch.nn.DataParallel(torch.nn.Linear(1, 1))\n"


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 2 * 3 + 1", "7"),
        ("a, (b, x) = 1, (2, 'c')", "'c'"),
        ("d = {'k': 1}\nd['k'] = 2\nx = d.get('k')", "2"),
        ("def f(a, b=4):\n    return a + b\nx = f(1)", "5"),
        ("def f(a):\n    return lambda: a\nx = f(3)()", "3"),
        (
            "class A:\n    def f(self):\n        return 1\n"
            "class B(A):\n    def f(self):\n        return super().f() + 1\nx = B().f()",
            "2",
        ),
        ("class A:\n    @property\n    def p(self):\n        return 'p'\nx = A().p", "'p'"),
        ("x = [n + 1 for n in (1, 2)][1]", "3"),
        ("for n in (1, 2):\n    x = n", "2"),
        ("x: int = 1\nif x > 3:\n    x = 0", "1"),
        ("match 2:\n    case 1:\n        x = 'a'\n    case _:\n        x = 'b'", "'b'"),
        ("from lib import twice\nx = twice(2)", "4"),
    ],
)
def test_plain_python_needs_no_plugin(run, code, value):
    assert run(code, {"lib.py": "def twice(n):\n    return 2 * n\n"}, plugins=False)["x"] == {value: "always"}


@pytest.mark.parametrize(
    ("library", "value"),
    [
        ("n = 1\nx = n\nn = 2", "1"),
        ("n = 1\nn = n + 2\nx = n", "3"),
        ("x, n = 1, 2\nif n > 1:\n    x = 5", "5"),
        ("d = {}\nd['k'] = 4\nx = d['k']", "4"),
        ("n = 3\nfor _ in (1,):\n    x = n", "3"),
        ("x = 1\ndef change():\n    global x\n    x = 2\nchange()", "2"),
        ("x = 1\nif __name__ == '__main__':\n    x = 2", "1"),
    ],
)
def test_an_imported_name_has_the_value_that_running_its_module_in_order_gives(run, library, value):
    assert run("import lib\nx = lib.x", {"lib.py": library})["x"] == {value: "always"}


def test_of_an_imported_module_only_what_is_used_is_run(run):
    library = "".join(f"unused_{n} = {n}\n" for n in range(50)) + "x = 7\n"
    assert run("from lib import x\ny = x", {"lib.py": library}, statements=5)["y"] == {"7": "always"}


def test_a_module_that_starts_the_group_does_so_when_it_is_imported(run):
    library = "import torch\ndef begin():\n    torch.distributed.init_process_group()\n    return 1\nready = begin()\n"
    assert run("import lib", {"lib.py": library}).state.trace.starts


def test_without_plugins_a_library_means_nothing(run):
    assert run(WRAP, plugins=False)["model"] == {"unknown": "always"}
    assert run(WRAP)["model"] == {"DataParallel(a Linear), wrapped at main.py:2": "always"}


def test_a_store_in_a_branch_keeps_the_old_value_elsewhere(run):
    done = run("x = None\nif flag:\n    x = 1\n    y = 0", plugins=False)
    assert done["x"] == {"1": "`flag` holds", "None": "`flag` does not hold"}
    assert done["y"] == {"0": "`flag` holds", "unbound, as line 4 did not run": "`flag` does not hold"}


def test_an_unknown_value_is_the_same_fact_in_every_function(run):
    code = "def pick(args):\n    return 1 if args.big else 0\n"
    code += "x = pick(options)\nif options.big:\n    y = x\nelse:\n    y = 1"
    assert run(code, plugins=False)["y"] == {"1": "always"}


def test_ranks_are_worlds(run):
    assert run("import os\nx = int(os.environ.get('RANK', -1))")["x"] == {
        "-1": "in one process",
        "0": "on the first rank of ddp",
        "1 or more": "on the other ranks of ddp",
    }


def test_a_call_past_the_depth_is_skipped_and_recorded(run):
    code = f"{WRAP}def inner(m):\n    return m.module\ndef outer(m):\n    return inner(m)\nx = outer(model)"
    assert run(code)["x"] == {"a Linear": "always"} and not run(code).skipped
    shallow = run(code, call_depth=1)
    assert shallow["x"] != {"a Linear": "always"} and shallow.skipped == [("inner", "calls are followed 1 deep")]


def test_repeated_calls_are_skipped_once_they_have_cost_enough(run):
    code = f"{WRAP}def long(m):\n" + "    print(m.module)\n" * 50 + "long(model)\n" * 3
    assert not run(code).skipped
    assert {reason for _, reason in run(code, repeats_in_script=60).skipped} == {
        "calls like it have cost 60 statements"
    }


def test_a_root_ends_at_its_limit_of_statements(run):
    with pytest.raises(OutOfBudget, match="over 3 statements"):
        run("x = 1\n" * 5, statements=3)


def test_a_long_loop_is_run_once_for_a_typical_item(run):
    assert run("for n in (1, 2, 3):\n    x = n", unrolled=2)["x"] == {"unknown": "always"}


def test_the_cases_of_a_value_are_limited(run):
    code = WRAP + "".join(f"if flag{n}:\n    model = torch.nn.DataParallel(net)\n" for n in range(6))
    assert len(run(code)["model"]) == 7
    narrow = run(code, cases=4)["model"]
    assert len(narrow) <= 4 and "unknown" in narrow
