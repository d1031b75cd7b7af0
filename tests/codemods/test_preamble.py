import pytest

from codemods.edits import HOLE, AddHelper, AddImport, Rewrite

HELPER = "def u(m):\n    return m\n"


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ('"""Doc."""\nfrom __future__ import annotations\n', "x = m\n"),
        ('"""Doc."""\n', "x = m\n"),
        ("import sys\nsys.path.append(1)\nimport kit\n", "x = m\nimport late\n"),
        ("import a\ntry:\n    import b\nexcept ImportError:\n    b = None\n", "x = m\n"),
        ("import a\n", "def f():\n    x = m\nf()\nimport late\n"),
        ("import a\n", "if a:\n    import b\n    x = m\n"),
        ("import a\n", "a.step()\n" * 9 + "import late\nx = m\n"),
        ("import a\n", "# About x\nx = m\n"),
        ("# isort: off\nimport a\n# import b\n# isort: on\n", "x = m\n"),
        ("# %%\nimport a\n", "# %% The model\nx = m\n"),
        ("import a\nif a: import b\n", "x = m\n"),
    ],
)
def test_a_helper_goes_below_the_imports_and_above_its_use(code, above, below):
    source = code(f"{above}\n{below}")
    model = source.expression("m")
    edited = source.edited(AddHelper(HELPER), Rewrite(model, f"u({HOLE})", model), AddHelper(HELPER))
    assert edited == f"{above}\n\n{HELPER}\n\n{below.replace('= m', '= u(m)')}"


def test_without_imports_a_helper_goes_between_the_header_and_the_first_comment(code):
    edited = code("#!/bin/python\n# Licence\n\n# Packs\ndef f(): pass\n").edited(AddHelper(HELPER))
    assert edited == f"#!/bin/python\n# Licence\n\n{HELPER}\n\n# Packs\ndef f(): pass\n"


def test_a_helper_takes_the_files_quotes_and_indent(code):
    helper = 'def u(m):\n    """Doc."""\n    if m == "a":\n        return "it\'s"\n'
    edited = code("import a\nif 'x':\n  pass\n").edited(AddHelper(helper))
    assert 'def u(m):\n  """Doc."""\n  if m == \'a\':\n    return "it\'s"\n' in edited


@pytest.mark.parametrize(
    ("before", "new", "after"),
    [
        (
            "import abc\nimport os\n\nimport torch\n",
            "import copy",
            "import abc\nimport copy\nimport os\n\nimport torch\n",
        ),
        ('"""D."""\n\nimport os\n', "import copy", '"""D."""\n\nimport copy\nimport os\n'),
        ("import torch\n\nx = 1\n", "import copy", "import copy\n\nimport torch\n\nx = 1\n"),
        ("import torch\nimport yaml\n", "import torch.nn as nn", "import torch\nimport torch.nn as nn\nimport yaml\n"),
        ("import torch\n\nx = 1\n", "from kit import u", "import torch\n\nfrom kit import u\n\nx = 1\n"),
        ("def f(): pass\n", "from kit import u", "from kit import u\n\n\ndef f(): pass\n"),
        ("import copy\n", "import copy", "import copy\n"),
        ("from kit import a, z  # noqa\n", "from kit import u", "from kit import a, u, z  # noqa\n"),
        ("from kit import z, a\n", "from kit import u", "from kit import z, a, u\n"),
        ("from kit import *\n", "from kit import u", "from kit import *\nfrom kit import u\n"),
        ("from kit import (\n    a,\n)\n", "from kit import u", "from kit import (\n    a,\n)\nfrom kit import u\n"),
        (f"from kit import {'a' * 70}\n", "from kit import u", f"from kit import {'a' * 70}\nfrom kit import u\n"),
        ("from __future__ import annotations\n", "import abc", "from __future__ import annotations\n\nimport abc\n"),
    ],
)
def test_an_import_goes_among_its_kin(code, before, new, after):
    assert code(before).edited(AddImport(new)) == after


def test_a_helper_takes_the_commonest_indent_and_not_the_first(code):
    source = code("if a:\n  pass\nif b:\n    pass\nif c:\n    pass\n")
    assert source.edited(AddHelper(HELPER)).startswith(HELPER)


def test_a_variable_is_set_apart_by_one_line(code):
    assert code("import a\nx = 1\n").edited(AddHelper("u = None")) == "import a\n\nu = None\n\nx = 1\n"
