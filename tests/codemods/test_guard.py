import pytest

from codemods.edits import HOLE, Guard, Insert, Rewrite

MAIN = '__name__ == "__main__"'


@pytest.mark.parametrize(
    ("before", "guarded", "after"),
    [
        ("a()\nb()\nc()\n", "ab", "if ok:\n    a()\n    b()\nc()\n"),
        ("a()\nb()\nc()", "ac", "if ok:\n    a()\nb()\nif ok:\n    c()"),
        ("b()\n\n# why\na()  # how\n", "a", "b()\n\n# why\nif ok:\n    a()  # how\n"),
        ("# one\na()\n\n# two\nb()\n", "ab", "if ok:\n    # one\n    a()\n\n    # two\n    b()\n"),
        ("def f():\n\ta()\n", "a", "def f():\n\tif ok:\n\t\ta()\n"),
        ("def f():\n  a(\n    1,\n  )\n", "a", "def f():\n  if ok:\n    a(\n      1,\n    )\n"),
        ("a('''x\ny''')\n", "a", "if ok:\n    a('''x\ny''')\n"),
        ("a.x = 1 + \\\n    2\n", "a", "if ok:\n    a.x = 1 + \\\n        2\n"),
        ("b(); a(); c()  # note\n", "a", "b()\nif ok:\n    a()\nc()  # note\n"),
        ("if x: a()  # note\nelse: b()\n", "a", "if x:\n    if ok:\n        a()  # note\nelse: b()\n"),
        ("for i in x:\n    b()\n\n    c()\n", "f", "if ok:\n    for i in x:\n        b()\n\n        c()\n"),
        ("@e\ndef f(): pass\n", "d", "if ok:\n    @e\n    def f(): pass\n"),
        ("@e\nasync def f(): pass\n", "a", "if ok:\n    @e\n    async def f(): pass\n"),
        ("a()\n# %%\nb()\n", "ab", "if ok:\n    a()\n# %%\nif ok:\n    b()\n"),
    ],
)
def test_statements_go_under_a_guard(code, before, guarded, after):
    source = code(before)
    assert source.edited(*(Guard(source.statement(start), "ok") for start in guarded)) == after


def test_two_guards_on_a_statement_are_one_test_in_a_safe_order(code):
    source = code("a.b.c()\n")
    edits = (Guard(source.statement("a"), test) for test in ("a.b is not None", "a or z"))
    assert source.edited(*edits) == "if (a or z) and a.b is not None:\n    a.b.c()\n"


def test_edits_nest_inside_a_main_guard(code):
    source = code("import x\n\n# Train\nm = f('a')\nema.update(m.a)\nfor i in y:\n    w.add(i)\n")
    model = source.expression("m", 1)
    edits = [
        Guard(source.statement("ema"), "ema is not None"),
        Guard(source.statement("w"), "w is not None"),
        *(Guard(source.statement(start), MAIN) for start in ("m =", "ema", "for")),
        Insert(source.statement("ema"), "ema = None"),
        Rewrite(model, f"unwrap({HOLE})", model),
    ]
    assert source.edited(*edits).splitlines() == [
        "import x",
        "",
        "if __name__ == '__main__':",
        "    # Train",
        "    m = f('a')",
        "    ema = None",
        "    if ema is not None:",
        "        ema.update(unwrap(m).a)",
        "    for i in y:",
        "        if w is not None:",
        "            w.add(i)",
    ]
