import json
from textwrap import indent

import pytest
from cli.programs import ACROSS_FILES, READ_LINE, READS, WRAP, notebook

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


def test_a_cell_that_is_not_python_costs_only_itself(workspace):
    bad = ["!python detect.py --source a.jpg\n    b.mp4  # or a video", "x = 1\ntensorboard --logdir runs (\n\n"]
    workspace.write({"a.ipynb": notebook(bad[0], WRAP, bad[1], "print(model.stride)")})
    before = sources(workspace.read("a.ipynb"))
    done = workspace.run("apply")
    first, second = done.stderr.splitlines()
    assert done.returncode == 0
    assert first == "warning: a.ipynb: cell 2 is passed over, as it is not Python: unexpected indent on line 2"
    assert second.startswith("warning: a.ipynb: cell 4 is passed over")
    after = sources(workspace.read("a.ipynb"))
    assert (after[0], after[2], after[3]) == (before[0], before[2], "print(unwrap(model).stride)")


def test_a_written_script_is_reported_in_its_cell_and_gets_its_own_helper(workspace):
    cells = [READS, "%%writefile job.py\n" + WRAP, "%%writefile -a job.py\nprint(model.names)", "!torchrun job.py"]
    workspace.write({"a.ipynb": notebook(*cells, "%%writefile job.py\n" + READS, "%%writefile job.sh\nls (")})
    places = [(found["path"], found["cell"], found["line"]) for found in workspace.report()["findings"]]
    assert places == [("a.ipynb", 2, READ_LINE), ("a.ipynb", 4, 2), ("a.ipynb", 6, READ_LINE + 1)]
    done = workspace.run("apply")
    assert (done.returncode, done.stderr) == (0, "")
    assert "a.ipynb:cell 4" in done.stdout
    assert "Fixed 3 findings in 1 file." in done.stdout
    own, start, rest, launch, again, _ = sources(workspace.read("a.ipynb"))
    assert own.endswith("print(unwrap(model).stride)")
    assert again == "%%writefile job.py\n" + own
    assert start == again.rpartition("\n")[0]
    assert (rest, launch) == ("%%writefile -a job.py\nprint(unwrap(model).names)", cells[3])
    assert sorted(workspace.snapshot()) == ["a.ipynb", "pyproject.toml"]


def test_a_written_module_can_be_imported_and_shares_no_names_with_the_notebook(workspace):
    show, train = ACROSS_FILES["show.py"], ACROSS_FILES["train.py"]
    workspace.write(
        {"a.ipynb": notebook("%%writefile show.py\n" + show, train, "%%writefile b.py\nprint(model.stride)")}
    )
    assert [(found["cell"], found["line"]) for found in workspace.report()["findings"]] == [(2, 3)]
    assert workspace.run("apply", "-i", input="y\n").returncode == 0
    assert sources(workspace.read("a.ipynb"))[0].startswith("%%writefile show.py\nimport torch\n\n\ndef unwrap(")


def test_a_written_script_and_the_copy_on_the_disk_are_both_fixed(workspace):
    workspace.write({"a.ipynb": notebook("%%writefile job.py\n" + READS), "job.py": READS})
    assert workspace.run("apply").returncode == 0
    assert sources(workspace.read("a.ipynb"))[0] + "\n" == "%%writefile job.py\n" + workspace.read("job.py")
    assert "unwrap(model).stride" in workspace.read("job.py")


def test_a_written_script_goes_with_its_notebook(workspace):
    script = "%%writefile job.py\n" + READS
    workspace.write({"a/a.ipynb": notebook(script), "b/b.ipynb": notebook("# ddpfix: ignore-file", script)})
    workspace.write({"c.ipynb": notebook("%%writefile job.py\n{{ a template"), "d/d.ipynb": notebook(script)})
    workspace.write({"pyproject.toml": '[tool.ddpfix]\nexclude = ["a.ipynb"]'})
    done = workspace.run("check", "a", "b", "c.ipynb")
    assert done.returncode == 0
    assert "warning: c.ipynb: job.py in cell 2 is passed over, as it is not Python" in done.stderr


def test_the_patch_of_many_equal_cells_holds_only_their_changed_lines(workspace):
    workspace.write({"a.ipynb": notebook(WRAP, *["print(model.stride)"] * 110)})
    patch = workspace.run("apply", "--dry-run", "--format", "diff").stdout
    assert [line for line in patch.splitlines()[2:] if line.startswith("-")] == ['-    "print(model.stride)"'] * 110
    workspace.git("apply", input=patch.encode())
    assert sources(workspace.read("a.ipynb"))[1:] == ["print(unwrap(model).stride)"] * 110
