from hypothesis import given, settings
from hypothesis import strategies as st

from codemods.lines import align

LINES = st.lists(st.sampled_from("abcd"), max_size=12)


@settings(derandomize=True, database=None, deadline=None)
@given(LINES, LINES, st.sampled_from([0, 200]))
def test_the_opcodes_cover_both_texts_in_order(old, new, changes):
    old = old[:3] + ["gone"] * changes + old[3:]
    opcodes = align(old, new)
    assert [index for opcode in opcodes for index in opcode.old] == list(range(len(old)))
    assert [index for opcode in opcodes for index in opcode.new] == list(range(len(new)))
    for kind, before, after in opcodes:
        assert ([old[index] for index in before] == [new[index] for index in after]) == (kind == "equal")


def test_many_equal_changes_among_repeated_lines_are_each_paired_off():
    old = ["import a", *["{", "f(m)", "}"] * 2000]
    new = ["import a", "import u", *["{", "f(u(m))", "}"] * 2000]
    changed = [(len(before), len(after)) for kind, before, after in align(old, new) if kind != "equal"]
    assert changed == [(0, 1), *[(1, 1)] * 2000]
