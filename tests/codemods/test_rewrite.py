import pytest

from codemods.edits import HOLE, Rewrite, Span
from codemods.errors import EditError

UNWRAP = f"unwrap({HOLE})"
EITHER = f"{HOLE} if a else b"
PROBE = f'getattr({HOLE}, "module")'


@pytest.mark.parametrize(
    ("before", "template", "after"),
    [
        ("m.stride  # note", UNWRAP, "unwrap(m).stride  # note"),
        ("m.gain = 1", UNWRAP, "unwrap(m).gain = 1"),
        ("del m.gain", UNWRAP, "del unwrap(m).gain"),
        ("( m ).stride", UNWRAP, "( unwrap(m) ).stride"),
        ("(m\n  .a\n  .b)", UNWRAP, "(unwrap(m)\n  .a\n  .b)"),
        ("é = '日本' + m.a", UNWRAP, "é = '日本' + unwrap(m).a"),
        ("f(shuffle=m)", EITHER, "f(shuffle=m if a else b)"),
        ("with m as x: pass", EITHER, "with m if a else b as x: pass"),
        ("m.stride", EITHER, "(m if a else b).stride"),
        ("(m).stride", EITHER, "(m if a else b).stride"),
        ("1 + m", EITHER, "1 + (m if a else b)"),
        ("m == 0", EITHER, "(m if a else b) == 0"),
        ("[x for x in m]", EITHER, "[x for x in (m if a else b)]"),
        ("x and m", f"{HOLE} is None", "x and m is None"),
        ("x and m", f"{HOLE} or y", "x and (m or y)"),
        ("x = 'a', m", PROBE, "x = 'a', getattr(m, 'module')"),
        ('f"{m}"', PROBE, "f\"{getattr(m, 'module')}\""),
        ("f'{m}'", PROBE, "f'{getattr(m, \"module\")}'"),
        ('f"""{m}"""', PROBE, 'f"""{getattr(m, "module")}"""'),
        ('f"{x:{m.a}}"', UNWRAP, 'f"{x:{unwrap(m).a}}"'),
        ('f"{m}"', f"{{**{HOLE}}}", 'f"{({**m})}"'),
        ('f"{m.a=}"', UNWRAP, 'f"m.a={unwrap(m).a!r}"'),
        ('f"{m.a = :.2f} {x=}"', UNWRAP, 'f"m.a = {unwrap(m).a:.2f} {x=}"'),
        ('f"{m.a["k"]}"', UNWRAP, 'f"{unwrap(m).a["k"]}"'),
        ("def f[T](x: T): return m.a", UNWRAP, "def f[T](x: T): return unwrap(m).a"),
        ("x = 1\n\fy = m.a\n\fz = 2", UNWRAP, "x = 1\n\fy = unwrap(m).a\n\fz = 2"),
        ("try: m.a\nexcept E : pass", UNWRAP, "try: unwrap(m).a\nexcept E : pass"),
    ],
)
@pytest.mark.parametrize("end", ["\n", ""])
def test_the_whole_target_is_kept(code, before, template, after, end):
    source = code(before + end)
    target = source.expression("m")
    assert source.edited(Rewrite(target, template, target)) == after + end


@pytest.mark.parametrize(
    ("before", "target", "template", "after"),
    [
        ("f(a or b)", "a or b", f"{HOLE}.copy()", "f((a or b).copy())"),
        ("f(a or b)", "a or b", f"{HOLE} and c", "f((a or b) and c)"),
        ("f(a or b)", "a or b", UNWRAP, "f(unwrap(a or b))"),
        ("x = a, b", "a, b", UNWRAP, "x = unwrap((a, b))"),
        ("x = (a, b)", "(a, b)", UNWRAP, "x = unwrap((a, b))"),
        ("(y := a).b", "y := a", f"{HOLE}.module", "((y := a).module).b"),
    ],
)
def test_the_kept_part_stays_in_one_piece(code, before, target, template, after):
    source = code(before)
    span = source.expression(target)
    assert source.edited(Rewrite(span, template, span)) == after


def test_a_rewrite_inside_the_kept_part_of_another(code):
    source = code("x = p.module.net.module.gain\n")
    outer = Rewrite(source.expression("p.module.net.module"), UNWRAP, source.expression("p.module.net"))
    inner = Rewrite(source.expression("p.module"), UNWRAP, source.expression("p"))
    assert source.edited(outer, inner, outer) == "x = unwrap(unwrap(p).net).gain\n"


def test_two_rewrites_of_one_target_stack(code):
    source = code("m.module.a\n")
    target = source.expression("m.module")
    edits = Rewrite(target, f"peel({HOLE})", target), Rewrite(target, UNWRAP, source.expression("m"))
    assert source.edited(*edits) == "peel(unwrap(m)).a\n"


def test_a_template_need_keep_nothing(code):
    source = code("load(shuffle=True)\n")
    assert source.edited(Rewrite(source.expression("True"), "sampler is None")) == "load(shuffle=sampler is None)\n"


def test_rival_replacements_are_refused(code):
    source = code("x = m\n")
    with pytest.raises(EditError, match="two edits"):
        source.edited(Rewrite(source.expression("m"), "a"), Rewrite(source.expression("m"), "b"))


def test_a_span_without_an_expression_is_refused(code):
    with pytest.raises(EditError, match="no expression"):
        code("x = model\n").edited(Rewrite(Span(1, 5, 1, 7), "a"))
