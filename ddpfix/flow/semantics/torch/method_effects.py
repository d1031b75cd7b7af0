"""What a model class's source says about its attributes and methods."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

from ddpfix.flow.domain.objects import Class, Function
from ddpfix.flow.index.syntax import DEFS, Def, last_name, parameters_of, statements, targets
from ddpfix.libraries.schema import words

_PLAIN_MAKERS = words("""
    abs arange array bool float full int len linspace max min ones range round sorted str sum tensor zeros
""")
_PLAIN_TYPES = words("bool dict Dict float int list List Optional None Sequence str tuple Tuple")
COLLECTIVE = re.compile(r"\b(all_reduce|all_gather\w*|barrier|broadcast(_object_list)?|wait_for_everyone|gather_\w+)\(")
RANDOM = re.compile(r"\brand|normal_|uniform_|orthogonal_|\binit\.|reset_parameters")
_MEASURES = re.compile(r"\.(new(_\w+)?\(|device|dtype)")
_WRITES_WEIGHTS = re.compile(
    r"load_state_dict|reset_parameters|\binit\.|\.apply\(|\.data\b.* [-+*]?= "
    r"|\b(self|weight|bias|data|param\w*|p)\b[\w.\[\]]*[a-z]_\("
)
_REBUILDERS = words("""
    add_module backward delattr register_module register_parameter requires_grad_ setattr step zero_grad
    remove_weight_norm weight_norm spectral_norm register_parametrization
""")


class AttributeKind(IntEnum):
    """What an attribute is, from the most harmless up."""

    ABSENT = 0
    DATA = 1
    BUFFER = 2
    UNSURE = 3  # assigned, from something that could be a layer
    LAYER = 4  # a child or a parameter
    METHOD = 5


@lru_cache(maxsize=1024)
def attribute_kind(cls: Class, name: str) -> AttributeKind:
    found = AttributeKind.ABSENT
    for own in cls.lineage:
        member = own.members.get(name)
        if isinstance(member, DEFS):
            return AttributeKind.METHOD
        if member is not None:
            found = max(found, _kind_of(member, None, name))
        for method, statement, _ in own.own_stores.get(name, ()):
            found = max(found, _kind_of(vars(statement)["value"], method, name))
        for verb in re.findall(rf"(\w+)\(\s*(?:name=)?['\"]{re.escape(name)}['\"]", own.module.lines_of(own.node)):
            if verb == "register_buffer":
                found = max(found, AttributeKind.BUFFER)
            elif verb in ("register_parameter", "add_module", "register_module"):
                found = AttributeKind.LAYER
    return found


def _kind_of(value: ast.expr, method: Def | None, name: str) -> AttributeKind:
    old = value.value if isinstance(value, ast.Starred) else value
    if isinstance(old, ast.Attribute) and _is_self(old.value) and old.attr == name:
        return AttributeKind.DATA  # its old value adds nothing
    if isinstance(value, ast.Constant | ast.JoinedStr | ast.Compare | ast.UnaryOp):
        return AttributeKind.DATA
    if isinstance(value, ast.BinOp):
        layered = any(_kind_of(side, method, name) is AttributeKind.LAYER for side in (value.left, value.right))
        return AttributeKind.LAYER if layered else AttributeKind.DATA
    if parts := _parts(value):
        return max(_kind_of(part, method, name) for part in parts)
    if isinstance(value, ast.List | ast.Tuple | ast.Dict):
        return AttributeKind.UNSURE  # empty, so filled later
    if isinstance(value, ast.Call):
        maker, spelling = last_name(value.func), ast.unparse(value.func)
        if maker in _PLAIN_MAKERS and not any(word.arg == "requires_grad" for word in value.keywords):
            return AttributeKind.DATA
        if spelling.startswith(("nn.", "torch.nn.")):
            return AttributeKind.DATA if maker.endswith("Loss") else AttributeKind.LAYER
        return AttributeKind.LAYER if maker == "Parameter" else AttributeKind.UNSURE
    return AttributeKind.DATA if method and _is_plain_parameter(value, method) else AttributeKind.UNSURE


def _parts(value: ast.expr) -> list[ast.expr]:
    if isinstance(value, ast.List | ast.Tuple | ast.Set):
        return value.elts
    if isinstance(value, ast.Dict | ast.BoolOp):
        return value.values
    if isinstance(value, ast.IfExp):
        return [value.body, value.orelse]
    return [value.elt] if isinstance(value, ast.ListComp) else []


def _is_plain_parameter(value: ast.expr, method: Def) -> bool:
    for parameter, default in parameters_of(method.args):
        if isinstance(value, ast.Name) and parameter.arg == value.id:
            if parameter.annotation:
                return set(re.findall(r"\w+", ast.unparse(parameter.annotation))) <= _PLAIN_TYPES
            return isinstance(default, ast.Constant) and default.value is not None
    return False


def reached_methods(cls: Class, name: str) -> Iterator[Function]:
    """A method and those that it calls on `self`, with what they override."""
    pending, seen = [name], {name}
    while pending:
        current = pending.pop()
        for own in cls.lineage:
            if current in own.members and isinstance(method := own.member(current), Function):
                yield method
                fresh = {attribute.attr for attribute, _ in _uses_of_self(method) if attribute} - seen
                seen |= fresh
                pending += fresh


def names_used(cls: Class, name: str, context: type[ast.expr_context] = ast.expr_context) -> set[str]:
    """The attributes of the model that a method reads or stores, also by running the model."""
    uses = [use for method in reached_methods(cls, name) for use in _uses_of_self(method)]
    found = {attribute.attr for attribute, _ in uses if attribute and isinstance(attribute.ctx, context)}
    calls_itself = any(isinstance(parent, ast.Call) and _is_self(parent.func) for _, parent in uses)
    return found | names_used(cls, "forward", context) if calls_itself and name != "forward" else found


def _uses_of_self(method: Function) -> Iterator[tuple[ast.Attribute | None, ast.AST]]:
    """Each `self.name` with the node around it, and None for each `self` that stands alone."""
    for parent in ast.walk(method.node):
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.Attribute) and (_is_self(child.value) or last_name(child.value) == "super"):
                yield child, parent
            elif _is_self(child) and not isinstance(parent, ast.Attribute):
                yield None, parent


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def may_touch_parameters(cls: Class, name: str) -> bool:
    """Whether a method could compute with the model's parameters, or hand them out."""
    uses = (
        use
        for method in reached_methods(cls, name)
        for use in _uses_of_self(method)
        if not _only_measures(method, use[0])
    )
    return any(attribute is None or _may_be_a_layer(cls, attribute, parent) for attribute, parent in uses)


def _only_measures(method: Function, attribute: ast.Attribute | None) -> bool:
    """As in `next(self.parameters()).device`, or a sum of `numel()`."""
    if attribute is None or attribute.attr != "parameters":
        return False
    line = ast.unparse(method.module.statement_of(attribute)).partition("\n")[0]
    return "numel()" in line or (
        "next(self.parameters())" in line and bool(_MEASURES.search(method.module.lines_of(method.node)))
    )


def _may_be_a_layer(cls: Class, attribute: ast.Attribute, parent: ast.AST) -> bool:
    kind = attribute_kind(cls, attribute.attr)
    if kind in (AttributeKind.DATA, AttributeKind.BUFFER, AttributeKind.METHOD) or attribute.attr == "training":
        return False
    is_number = isinstance(parent, ast.BinOp | ast.Compare) and kind is AttributeKind.UNSURE
    return isinstance(attribute.ctx, ast.Load) and not is_number


def runs_layers(cls: Class, name: str) -> bool:
    """Whether calling this attribute certainly runs the model, or one of its layers."""
    if attribute_kind(cls, name) is AttributeKind.LAYER:
        return True
    return not runs_without_gradients(cls, name) and any(
        isinstance(parent, ast.Call)
        and (parent.func is attribute or _is_self(parent.func))
        and (
            attribute is None
            or attribute.attr == "forward"
            or attribute_kind(cls, attribute.attr) is AttributeKind.LAYER
        )
        for method in reached_methods(cls, name)
        for attribute, parent in _uses_of_self(method)
    )


def runs_without_gradients(cls: Class, name: str) -> bool:
    method = cls.member(name)
    if not isinstance(method, Function) or not isinstance(method.node, DEFS):
        return False
    if any("enable_grad" in other.module.words(other.node) for other in reached_methods(cls, name)):
        return False
    body = method.node.body[1:] if ast.get_docstring(method.node) else method.node.body
    guards = list(method.node.decorator_list)
    if len(body) == 1 and isinstance(body[0], ast.With):
        guards += [item.context_expr for item in body[0].items]
    return any(last_name(guard) in ("no_grad", "inference_mode") for guard in guards)


def may_rebuild(cls: Class, name: str) -> bool:
    """Whether a method could train the model by itself, or freeze, add or replace parameters."""
    for method in reached_methods(cls, name):
        for node in ast.walk(method.node):
            if isinstance(node, ast.Call):
                callee = last_name(node.func)
                if callee in _REBUILDERS or re.search("freeze|replace_|fuse", callee):
                    return True
                if callee == "Parameter" or re.match(r"(torch\.)?nn\.[A-Z](?!\w*Loss)", ast.unparse(node.func)):
                    return True
            elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                if node.attr == "requires_grad" or attribute_kind(cls, node.attr) is AttributeKind.LAYER:
                    return True
                if attribute_kind(cls, node.attr) is AttributeKind.UNSURE and _is_made_by_a_call(cls, node.attr):
                    return True
    return False


def _is_made_by_a_call(cls: Class, name: str) -> bool:
    return any(
        method.name == "__init__" and isinstance(vars(statement)["value"], ast.Call)
        for method, statement, _ in cls.stores(name)
    )


def weight_writes(cls: Class, name: str) -> list[str]:
    """The lines of a method that could change the values of weights."""
    lines = (line for method in reached_methods(cls, name) for line in method.module.lines_of(method.node).split("\n"))
    return [line for line in lines if _WRITES_WEIGHTS.search(line)]


def stores_state(cls: Class, name: str) -> bool:
    """Whether a method could leave a tensor behind, for a later step to train on."""
    return any(
        isinstance(target, ast.Attribute) and not isinstance(vars(line)["value"], ast.Constant)
        for method in reached_methods(cls, name)
        for line in statements(vars(method.node)["body"])
        for target in targets(line)
    )


def meets_other_ranks(cls: Class, name: str) -> bool:
    return any(COLLECTIVE.search(method.module.lines_of(method.node)) for method in reached_methods(cls, name))


def reader_of(cls: Class, name: str) -> tuple[Function, ast.AST] | None:
    """A place, outside the constructor, where the model reads one of its own attributes, or hears that it is set."""
    if isinstance(setter := cls.member(f"{name}.setter"), Function):
        return setter, setter.node
    for method in cls.methods():
        if method.name != "__init__" and name in method.module.words(method.node):
            for attribute, parent in _uses_of_self(method):
                if last_name(parent) == "getattr" and ast.unparse(parent).startswith(f"getattr(self, '{name}'"):
                    return method, parent
                if attribute and attribute.attr == name and isinstance(attribute.ctx, ast.Load):
                    return method, attribute
    return None
