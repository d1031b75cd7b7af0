import pytest

from ddpfix.project.magics import magic_lines


@pytest.mark.parametrize(
    ("cell", "magics"),
    [
        ("%matplotlib inline\nx = 1\n!ls", {0, 2}),
        ("!echo it's\nx = 1\n%time f()", {0, 2}),
        ("!pip install a \\\n    b\nx = 1", {0, 1}),
        ("files = !ls\nmodel?\n?model", {0, 1, 2}),
        ("pip install torch\ncd ..\nls -la", {0, 1, 2}),
        ("%%bash\nfor f in *; do\n  echo\ndone", {0, 1, 2, 3}),
        ("%%time\nx = 1", {0}),
        ("%%timeit\nimport os", {0, 1}),
        ("matplotlib inline\ntime f()\ncd /\ntime = 1\ntime / 2", {0, 1, 2}),
        ("found['a'] = !ls\nlayers[0]?\nfound['a'] != 1", {0, 1}),
        ("x = (a\n     % b\n     != c)", set()),
        ('x = """\n%s\n!important\n"""', set()),
        ("x = a \\\n  % b", set()),
        ("run = 1\ncat if a else b\nls - 1\nenv ['a'] = 1", set()),
    ],
)
def test_magics_are_told_from_python(cell, magics):
    assert magic_lines(cell.split("\n")) == magics
