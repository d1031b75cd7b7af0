import ast

import pytest

from codemods.editor import apply_edits
from codemods.edits import HOLE, AddHelper, Guard, Rewrite
from codemods.tables import fold_tables

ROWS = "        (1, 'é'),  # a row\n" * 200


@pytest.mark.parametrize("table", [f"[\n{ROWS}    ]", str({1: "é" * 5000})], ids=["long", "wide"])
def test_a_table_that_no_edit_touches_is_kept_from_libcst(code, table):
    source = code(f"def f():\n    '''Doc.'''\n    é = {table}  # why\n    print(m)\n")
    model, tree = source.expression("m"), ast.parse(source.text)
    assert list(fold_tables(source.text, tree, [model])[1].values()) == [table]
    edits = [Rewrite(model, f"u({HOLE})", model), AddHelper('def u(m):\n    """Doc."""')]
    expected = "def u(m):\n    '''Doc.'''\n\n\n" + source.text.replace("(m)", "(u(m))")
    assert apply_edits(source.text, edits, tree) == expected


def test_a_table_under_a_new_guard_is_indented(code):
    source = code("x = [\n" + "    1,\n" * 200 + "]\n")
    guarded = apply_edits(source.text, [Guard(source.statement("x"), "ok")], ast.parse(source.text))
    assert guarded == "if ok:\n    x = [\n" + "        1,\n" * 200 + "    ]\n"
