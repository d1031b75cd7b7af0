import json
from textwrap import indent

import pytest
from cli.programs import WRAP, notebook

IMPORTS, _, BUILD = WRAP.partition("\n\n\n")
CELLS = [
    "!pip install torch\n%load_ext autoreload",
    IMPORTS,
    "%%bash\necho (",
    BUILD,
    "%time f()\nprint('é', model.stride)",
]


def sources(text):
    return ["".join(cell["source"]) for cell in json.loads(text)["cells"][1:]]


def test_a_finding_names_its_cell(workspace):
    text = notebook(*CELLS)
    workspace.write({"a.ipynb": text})
    (finding,) = workspace.report()["findings"]
    assert [finding[key] for key in ("cell", "line", "column")] == [6, 2, 12]
    assert {step["cell"] for step in finding["trace"]} == {5}
    assert "a.ipynb:cell 6:2:12" in workspace.run("check").stdout
    line_in_json = next(number for number, line in enumerate(text.splitlines(), 1) if "'é'" in line)
    assert f",line={line_in_json}," in workspace.run("check", "--format", "github").stdout


@pytest.mark.parametrize("layout", [{}, {"indent": 4, "ensure_ascii": True}, {"indent": "\t"}, {"indent": None}])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_fix_changes_only_source_lines(workspace, layout, line_end):
    workspace.write({"a.ipynb": notebook(*CELLS, **layout).replace("\n", line_end)})
    done = workspace.run("apply")
    fixed = sources(workspace.read("a.ipynb"))
    assert done.returncode == 0
    assert "a.ipynb:cell 6" in done.stdout
    assert fixed[1].startswith(IMPORTS + "\n\n\ndef unwrap(")
    expected = [CELLS[0], fixed[1], *CELLS[2:4], CELLS[4].replace("model", "unwrap(model)")]
    assert workspace.read("a.ipynb") == notebook(*expected, **layout).replace("\n", line_end)


def test_a_source_that_is_one_string_stays_one(workspace):
    cells = [{"cell_type": "code", "source": source} for source in (WRAP, "print(model.stride)\n")]
    workspace.write({"a.ipynb": json.dumps({"cells": cells})})
    assert workspace.run("apply").returncode == 0
    assert json.loads(workspace.read("a.ipynb"))["cells"][1]["source"] == "print(unwrap(model).stride)\n"


def test_a_guard_keeps_to_its_cell_and_takes_its_magics_along(workspace, tamper):
    workspace.write({"a.ipynb": notebook(WRAP, "for a in b:\n    !ls\n    print(model.stride)\n    %pwd", "c = 1")})
    tamper("""
        for index, finding in enumerate(analysis.findings):
            spans = [Span(node.lineno, 0, node.end_lineno, 0) for node in project.tree(finding.path).body[-2:]]
            guards = tuple(FileEdit(finding.path, Guard(span, "ok")) for span in spans)
            analysis.findings[index] = replace(finding, fix=Fix("safe", finding.fix.edits + guards))
    """)
    assert workspace.run("apply").returncode == 0
    assert sources(workspace.read("a.ipynb"))[1:] == [
        "if ok:\n    for a in b:\n        !ls\n        print(unwrap(model).stride)\n        %pwd",
        "if ok:\n    c = 1",
    ]


def test_a_notebook_in_another_language_is_passed_over(workspace):
    content = {"cells": [{"cell_type": "code", "source": "a <- b$c"}], "metadata": {"kernelspec": {"language": "R"}}}
    workspace.write({"a.ipynb": json.dumps(content)})
    assert workspace.report() == {"findings": [], "errors": []}


def test_a_cell_that_is_indented_as_a_whole_stays_so(workspace):
    imports = indent(IMPORTS, "  ")
    workspace.write({"a.ipynb": notebook(imports, BUILD, "    %pwd\n\n    print(model.stride)")})
    (finding,) = workspace.report()["findings"]
    assert [finding[key] for key in ("cell", "line", "column")] == [4, 3, 11]
    assert workspace.run("apply").returncode == 0
    first, _, last = sources(workspace.read("a.ipynb"))
    assert first.startswith(imports + "\n\n\n  def unwrap(model):\n      ")
    assert last == "    %pwd\n\n    print(unwrap(model).stride)"


def test_the_helper_is_not_put_where_ipython_would_forget_it(workspace):
    timed = "%%timeit\nimport os"
    workspace.write({"a.ipynb": notebook(IMPORTS + "\n%matplotlib inline", timed, BUILD, "print(model.stride)")})
    assert workspace.run("apply").returncode == 0
    first, second, *_ = sources(workspace.read("a.ipynb"))
    assert first.endswith("    return model\n\n\n%matplotlib inline")
    assert second == timed
