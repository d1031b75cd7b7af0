import pytest

from codemods.edits import HOLE, Guard, Rewrite


@pytest.mark.parametrize(
    "text",
    [
        "x = m\n\n\n   \n# end",
        "x = m\n# one\n\n  # two\n",
        "x = m\n\n  ",
        "try:\n    pass\nexcept KeyError  : x = m\n",
        'x = f"{a!r } {m} {b!r  }"\n',
        '\fx = f"{m!r }"\n',
    ],
)
def test_what_libcst_drops_is_put_back(code, text):
    source = code(text)
    model = source.expression("m")
    assert source.edited(Rewrite(model, f"u({HOLE})", model)) == text.replace("m", "u(m)")


def test_a_form_feed_goes_before_the_guard_and_a_space_stays_in_its_statement(code):
    source = code('a = 1\n\fx = f"{a!r }"\n')
    assert source.edited(Guard(source.statement("x"), "ok")) == 'a = 1\n\fif ok:\n    x = f"{a!r }"\n'
