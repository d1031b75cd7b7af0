import pytest

from codemods.edits import Guard, Unnest
from codemods.errors import EditError


@pytest.mark.parametrize(
    ("before", "moved", "after"),
    [
        ("if x:\n    a()\n    b()\n", "a", "a()\nif x:\n    b()\n"),
        ("if x:\n    a()\n    b()  # wait\nc()\n", "b", "if x:\n    a()\nb()  # wait\nc()\n"),
        ("c()\n\n# why\nif x:  # main\n    a()\n", "a", "c()\n\n# why\n# main\na()\n"),
        ("if x:\n    # sum\n    a(\n        1,\n    )\n\n    b()\n", "a", "# sum\na(\n    1,\n)\n\nif x:\n    b()\n"),
        ("def f():\n\tif x:\n\t\ta()\n\t\tb()\n\t\tc()\n", "bc", "def f():\n\tif x:\n\t\ta()\n\tb()\n\tc()\n"),
    ],
)
def test_statements_leave_their_if(code, before, moved, after):
    source = code(before)
    assert source.edited(*(Unnest(source.statement(start), source.statement("if")) for start in moved)) == after


def test_a_statement_in_the_middle_cannot_leave(code):
    source = code("if x:\n    a()\n    b()\n    c()\n")
    with pytest.raises(EditError):
        source.edited(Unnest(source.statement("b"), source.statement("if")))


def test_neighbours_share_the_else_of_their_guard(code):
    source = code("a()\nb()\nc()\n")
    edits = [Guard(source.statement(name), "ok", other) for name, other in (("a", "x = 1"), ("b", ""), ("c", "y = 2"))]
    assert source.edited(*edits) == "if ok:\n    a()\n    b()\n    c()\nelse:\n    x = 1\n    y = 2\n"
