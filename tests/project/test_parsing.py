import ast
from pathlib import Path

import pytest

from ddpfix.project import Project
from ddpfix.project.lowering import parse_lowered

ROOT = Path("/project").absolute()

NEW_SYNTAX = [
    "def f[T: (int, str) = int, *Ts, **P](x: T = m.a): return m.a",
    "class Box[\n    É,  # why\n\n    U: list[int],\n](Base): x = m.a; y = m.a",
    "type Pair[T] = tuple[T, m.a]\nif x: type Y = m.a",
    'x = f"é{d["k"]} {m.a!r:>{m.a}}"',
    "x = f'{'\\n'.join(m.a)}' 'tail' f'{m.a=}'",
    'x = ("head"  # why\n     f"{f"{f"{m.a}"}"}{{}}\\N{DASH}"\n     "tail", m.a)',
    'x = f"{\n    m.a  # why "\n}"\n"next statement"\nm.a',
    'x = t"{m.a} and {m.a != 1}"',
    "try: m.a\nexcept* ValueError: m.a",
    "try: m.a\nexcept ValueError, TypeError: m.a",
    "def f(*args: *Ts) -> tuple[*Us, list[int], *Ts]: return x[*m.a]",
    "lazy import os\nlazy from a import b\nm.a",
]


@pytest.mark.parametrize("text", NEW_SYNTAX)
def test_new_syntax_keeps_every_position(text):
    project = Project.from_texts(ROOT, {"a.py": text})
    reads = [node for node in ast.walk(project.tree(ROOT / "a.py")) if getattr(node, "attr", None) == "a"]
    assert [ast.get_source_segment(text, node) for node in reads] == ["m.a"] * text.count("m.a")
    assert project.errors == {}


def test_a_lowered_string_is_still_a_formatted_string():
    (statement,) = parse_lowered('t"a{b}c{d["e"]}"').body
    assert isinstance(statement.value, ast.JoinedStr)
    assert [ast.unparse(field.value) for field in statement.value.values] == ["b", "d['e']"]


def test_lowering_leaves_old_syntax_alone():
    text = 'type = type(x)\ntype[a] = "def f[T]"  # class A[T]\nlazy = f"{a}b"\nx = [*a], y[b * c], z[d, e * f]\n'
    assert ast.dump(parse_lowered(text), include_attributes=True) == ast.dump(ast.parse(text), include_attributes=True)


@pytest.mark.parametrize("wrong", ['x = f"{a"', 'x = f"{}"', 'x = f"{a b}"', "def f[T(): pass", "x = = 1", 'x = "a'])
def test_an_error_below_new_syntax_is_named_by_its_own_line(wrong):
    project = Project.from_texts(ROOT, {"a.py": f"type A = int\n\n{wrong}\n"})
    assert project.tree(ROOT / "a.py") is None
    assert project.errors[ROOT / "a.py"].startswith("syntax error on line 3")


def test_an_edited_project_shares_the_other_trees():
    project = Project.from_texts(ROOT, {"a.py": "a = 1\r\n", "b.py": "b = 1\n"})
    trees = [project.tree(path) for path in project.files]
    edited = project.edited({ROOT / "a.py": "a = 2\n"})
    assert edited.raw(ROOT / "a.py") == b"a = 2\r\n"
    assert ast.unparse(edited.tree(ROOT / "a.py")) == "a = 2"
    assert edited.tree(ROOT / "b.py") is trees[1]
    assert project.text(ROOT / "a.py") == "a = 1\n"
