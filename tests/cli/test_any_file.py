import resource

import pytest
from cli.programs import READS, WRAP

PLAIN = WRAP + 'print("é", model.stride)  # à\n'


def mixed_line_ends(text):
    return text.replace("import nn\n", "import nn\r\n").replace("= Net()\n", "= Net()\r\n").encode()


STYLES = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": mixed_line_ends,
    "latin-1": lambda text: f"# -*- coding: latin-1 -*-\n{text}".encode("latin-1"),
    "gbk": lambda text: f"#!/usr/bin/env python\n# coding=gbk\n{text}# 模型\n".encode("gbk"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "single quotes": lambda text: text.replace('"', "'").replace("'''", '"""').encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "space at the end": lambda text: f"{text}\n\n    \n".encode(),
    "a last comment that ends in a backslash": lambda text: f"{text}# C:\\data\\\n".encode(),
    "the same with no last newline": lambda text: f"{text}# C:\\data\\".encode(),
    "magics in the percent format": lambda text: (
        f"# %%\n%matplotlib inline\n{text}# %%\nif True:\n    !echo it's\n# %%\n%%bash\nls (\n\n"
    ).encode(),
    "a long table": lambda text: (text + "TABLE = [\n" + '    (1, "é"),  # a row\n' * 300 + "]\n").encode(),
    "form feeds": lambda text: (
        text.replace("\nmodel = N", "\n\f\n\fmodel = N").replace("\nprint", "\n\fprint").encode()
    ),
    "line separators in a string": lambda text: text.replace("cat", "c\u2028a\x85t\x1c").encode(),
    "new f-strings": lambda text: text.replace('"é"', 'f"{"é"} {"\\n".join([])}"').encode(),
    "a fault in a new f-string": lambda text: (
        text.replace('"é", ', 'f"{"é"}{').replace("stride)", 'stride}")').encode()
    ),
    "type parameters": lambda text: text.replace("class Net(", "class Net[T](").encode() + b"type A[T] = list[T]\n",
}


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_the_same_fix_is_made_in_the_files_own_style(workspace, style):
    workspace.write({"plain.py": PLAIN, "styled.py": style(PLAIN)})
    done = workspace.run("apply")
    assert (done.returncode, done.stderr) == (0, "")
    assert "unwrap(model).stride" in workspace.read("plain.py")
    assert (workspace.root / "styled.py").read_bytes() == style(workspace.read("plain.py"))


REFUSED = {
    "python 2": ("a.py", 'import os\nprint "a"\n', "syntax error on line 2, which looks like Python 2"),
    "nul": ("a.py", b"a = 1\n\0", "NUL byte on line 2"),
    "utf-16": ("a.py", "a = 1".encode("utf-16"), "UTF-16"),
    "undeclared encoding": ("a.py", b"a = '\xe9'", "line 1 is not valid utf-8"),
    "unknown encoding": ("a.py", "# coding: klingon", "unknown encoding: klingon"),
    "no text encoding": ("a.py", "# coding: hex", "hex"),
    "nested lists": ("a.py", "import torch\ntorch.nn.DataParallel(" + "[" * 5000 + "]" * 5000 + ")", "nested"),
    "long sum": ("a.py", "a = " + "+".join(["1"] * 20_000), "nested"),
    "long sum, analysed": ("a.py", READS + "a = " + "+".join(["1"] * 20_000), "nested"),
    "sum just past the limit": ("a.py", READS + "a = " + "+".join(["1"] * 1010), "the limit is 1,000 levels"),
    "long chain of or": ("a.py", READS + "a = " + " or ".join("a" * 20_000), "the limit is 1,000 levels"),
    "long dotted import": ("a.py", READS + "import " + ".".join("a" * 20_000), "the limit is 1,000 levels"),
    "long sum after new syntax": ("a.py", "type A = int\na = " + "+".join(["1"] * 200_000), "nested"),
    "nested f-strings": ("a.py", 'f"{' * 5000 + "1" + '}"' * 5000, "nested"),
    "huge": ("a.py", "a = 1\n" * 400_000, "the limit is 2 MB"),
    "not json": ("a.ipynb", '{"cells": [', "not valid JSON"),
    "nested json": ("a.ipynb", "[" * 200_000, "not valid JSON"),
    "no cells": ("a.ipynb", '{"worksheets": []}', "no list of cells"),
    "odd cell": ("A.IPYNB", '{"cells": [{"cell_type": "Code"}]}', "type is 'Code'"),
    "odd source": ("a.ipynb", '{"cells": [{"cell_type": "code", "source": 1}]}', "not text"),
    "a magic in a script without cells": ("a.py", "import os\n!ls\n", "syntax error on line 2"),
    "a percent script that is wrong": ("a.py", "# %%\n!ls\na b\n", "syntax error on line 3"),
}


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_file_is_refused_with_its_cause_and_the_others_are_done(workspace, name, content, cause):
    workspace.write({name: content, "train.py": READS})
    before = workspace.snapshot()[name]
    done = workspace.run("apply", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)))
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {name}: ")
    assert cause in done.stderr
    assert workspace.snapshot()[name] == before
    assert "unwrap(model)" in workspace.read("train.py")


def test_code_just_within_the_nesting_limit_is_fixed(workspace):
    workspace.write({"train.py": WRAP + "print(model.stride" + " + 1" * 990 + ")\n"})
    assert workspace.run("apply").returncode == 0
    assert "unwrap(model).stride + 1" in workspace.read("train.py")


def test_in_a_large_tree_every_broken_file_is_named(workspace):
    broken = ["m000.py", "m050.py", "m099.py"]
    doubted = {"m001.py": "nonlocal a\n", "m098.py": "type A = int\n"}
    workspace.write({f"m{number:03}.py": "a = 1\n" for number in range(100)} | dict.fromkeys(broken, "a = (") | doubted)
    assert [error["path"] for error in workspace.report()["errors"]] == broken
