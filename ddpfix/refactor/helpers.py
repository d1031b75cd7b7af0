"""Judging a project's own helper by its body: what does it give for a model in these wrappers?"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import DEFS, chain_of, last_name, parameters_of
from ddpfix.refactor.unwrapping import Shape

_MOST_STEPS = 400


class _Unknown(Exception):
    """The helper does something other than look at its argument."""


class _Model(NamedTuple):
    shape: Shape


class _Class(NamedTuple):
    lineage: tuple[str, ...]
    is_torchs: bool

    def derives_from(self, other: object) -> bool:
        if not isinstance(other, _Class):
            raise _Unknown
        *own, root = self.lineage
        name = other.lineage[0]
        return name == "Module" or name in own or (name == root and self.is_torchs == other.is_torchs)


def unwrapped(shape: Shape) -> Shape:
    """What `.module` gives of a parallel wrapper, also through `torch.compile`; anything else stays as it is."""
    if len(shape) > 1 and shape[0].inner != "module" and shape[1].is_parallel:
        return shape[2:]
    return shape[1:] if shape and shape[0].is_parallel else shape


def fits(codebase: Codebase, helper: Site, shapes: Iterable[Shape], is_exact: bool) -> bool:
    """Whether a function of one argument unwraps each of these, and hands a bare model back."""
    if not isinstance(helper.node, ast.FunctionDef) or helper.node.decorator_list:
        return False
    if [default for _, default in parameters_of(helper.node.args)].count(None) != 1:
        return False
    subject = (parameters_of(helper.node.args)[0][0].arg,)

    def significant(shape: Shape | None) -> Shape | None:
        return shape if is_exact or shape is None else tuple(shell for shell in shape if shell.inner == "module")

    return all(
        significant(result_of(codebase, helper, subject, shape)) == significant(unwrapped(shape))
        for shape in {(), *shapes}
    )


def result_of(codebase: Codebase, helper: Site, subject: tuple[str, ...], shape: Shape) -> Shape | None:
    """What a function returns if its variable or field `subject` has this shape; None if that cannot be told."""
    try:
        result = _Call(codebase, helper, {subject: _Model(shape)}, iter(range(_MOST_STEPS))).run()
    except _Unknown:
        return None
    return result.shape if isinstance(result, _Model) else None


class _Call(NamedTuple):
    codebase: Codebase
    function: Site
    variables: dict[tuple[str, ...], object]
    steps: Iterator[int]

    def run(self) -> object:
        if not isinstance(self.function.node, DEFS):
            raise _Unknown
        for parameter, default in parameters_of(self.function.node.args):
            if default and (parameter.arg,) not in self.variables:
                self.variables[parameter.arg,] = self.value(default)
        return next(self.block(self.function.node.body), None)

    def block(self, lines: list[ast.stmt]) -> Iterator[object]:
        """Run statements. What they return is yielded."""
        for line in lines:
            match line:
                case ast.Return(value=ast.expr() as value):
                    yield self.value(value)
                case ast.Assign([ast.Name(id=name)], value) | ast.AnnAssign(ast.Name(id=name), _, ast.expr() as value):
                    self.variables[name,] = self.value(value)
                case ast.If():
                    yield from self.block(line.body if self.value(line.test) else line.orelse)
                case ast.While(orelse=[]):
                    while self.value(line.test):
                        yield from self.block(line.body)
                case ast.For(target=ast.Name(id=name), orelse=[]) if isinstance(items := self.value(line.iter), list):
                    for self.variables[name,] in items:
                        yield from self.block(line.body)
                case ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom() | ast.Pass():
                    pass
                case _:
                    raise _Unknown

    def value(self, node: ast.expr) -> object:
        if next(self.steps, None) is None:
            raise _Unknown
        chain = chain_of(node)
        if chain in self.variables:
            return self.variables[chain]
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                return list(map(self.value, items))
            case ast.IfExp():
                return self.value(node.body if self.value(node.test) else node.orelse)
            case ast.UnaryOp(op=ast.Not()):
                return not self.value(node.operand)
            case ast.BoolOp():
                return (all if isinstance(node.op, ast.And) else any)(map(self.value, node.values))
            case ast.Compare(ops=[op], comparators=[right]):
                return _compare(op, self.value(node.left), self.value(right))
            case ast.Call(keywords=[]):
                return self.call(node.func, list(map(self.value, node.args)))
            case ast.Attribute() if not chain or any(chain[: len(known)] == known for known in self.variables):
                if found := _attribute(self.value(node.value), node.attr):
                    return found
            case ast.Name() | ast.Attribute():
                return self.named(chain)
        raise _Unknown

    def named(self, chain: tuple[str, ...]) -> object:
        match self.codebase.lookup(self.function.module, chain):
            case str(dotted):
                return _Class((dotted.rpartition(".")[2],), dotted.startswith("torch."))
            case [Site(node=ast.ClassDef(name=name))]:
                return _Class((name,), False)
            case [Site(node=ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value)) as site]:
                return _Call(self.codebase, site, {}, self.steps).value(value)
        raise _Unknown

    def call(self, callee: ast.expr, given: list[object]) -> object:
        found = self.codebase.lookup(self.function.module, chain) if (chain := chain_of(callee)) else ""
        match found, last_name(callee), given:
            case [[Site(node=ast.FunctionDef(args=signature, decorator_list=[])) as site], _, _]:
                names = [(parameter.arg,) for parameter, _ in parameters_of(signature)]
                return _Call(self.codebase, site, dict(zip(names, given, strict=False)), self.steps).run()
            case [[], "type", [model]]:
                return _attribute(model, "__class__")
            case [[], "hasattr", [_Model() as model, "module" | "_orig_mod" as name]]:
                return bool(_attribute(model, str(name)))
            case [[], "getattr", [_Model() as model, "module" | "_orig_mod" as name, default]]:
                return _attribute(model, str(name)) or default
            case [[], "isinstance", [model, classes]] if isinstance(cls := _attribute(model, "__class__"), _Class):
                return any(map(cls.derives_from, classes if isinstance(classes, list) else [classes]))
        raise _Unknown


def _attribute(value: object, name: str) -> object:
    match value, name:
        case _Model(shape), "__class__":
            return _Class(shape[0].classes, shape[0].is_torchs) if shape else _Class(("?",), False)
        case _Model((shell, *inner)), _:
            rest = _Model(tuple(inner))
            return rest if shell.inner == name else _attribute(rest, name) if shell.forwards else None
        case _Class(lineage, _), "__name__":
            return lineage[0]
        case _Class(lineage, is_torchs), "__mro__":
            return [_Class(lineage[index:], is_torchs) for index in range(len(lineage))]
    return None


def _compare(op: ast.cmpop, left: object, right: object) -> bool:
    if isinstance(op, ast.In | ast.NotIn) and isinstance(right, list):
        return (left in right) == isinstance(op, ast.In)
    if isinstance(op, ast.Is | ast.Eq | ast.IsNot | ast.NotEq):
        return (left == right) == isinstance(op, ast.Is | ast.Eq)
    raise _Unknown
