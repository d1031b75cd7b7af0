"""`AddArgument`."""

import ast

import pytest

from codemods.editor import apply_edits
from codemods.edits import AddArgument, Rewrite
from ddpfix.flow.index.syntax import span_of


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(k=1)"),
        ("f(a, b=2)  # why", "f(a, b=2, k=1)  # why"),
        ("f(a,\n  b)", "f(a,\n  b,\n  k=1)"),
        ("f(\n    a, b\n)", "f(\n    a, b, k=1\n)"),
        ("f(\n    a,  # one\n    b,  # two\n)", "f(\n    a,  # one\n    b,  # two\n    k=1,\n)"),
        ("f(\n    a  # one\n)", "f(\n    a,  # one\n    k=1\n)"),
    ],
)
def test_the_new_argument_is_laid_out_as_the_others(before, after):
    call = ast.parse(before).body[0].value
    assert apply_edits(f"{before}\n", [AddArgument(span_of(call), "k=1")]) == f"{after}\n"


def test_another_argument_can_be_rewritten_at_once():
    call = ast.parse("f(a)").body[0].value
    assert (
        apply_edits("f(a)\n", [AddArgument(span_of(call), "k=1"), Rewrite(span_of(call.args[0]), "b")]) == "f(b, k=1)\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(a)", "f(a, b)"),
        ("f(a, k=1)", "f(a, b, k=1)"),
        ("f(\n    a,  # one\n    k=1,\n)", "f(\n    a,  # one\n    b,\n    k=1,\n)"),
    ],
)
def test_a_positional_argument_goes_before_the_keywords(before, after):
    call = ast.parse(before).body[0].value
    assert apply_edits(f"{before}\n", [AddArgument(span_of(call), "b")]) == f"{after}\n"
