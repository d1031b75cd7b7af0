"""`hasattr`, `getattr` with a default, `isinstance` or `type` asks the wrapper about the model."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual
from ddpfix.flow import class_tests, scopes, wrapping
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import NEVER, Cond
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.modules import holds, last_name
from ddpfix.flow.values import Alt, External, Object, Value, Wrapped, alts_of, cores, layers
from ddpfix.libraries.schema import words
from ddpfix.rules.support import editing, telling, training, unwrapping, weights
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault
from ddpfix.rules.support.telling import quote

MANUAL = Manual(
    name="wrapped-probe",
    summary="`hasattr`, `getattr` with a default, `isinstance` or `type` asks the wrapper about the model",
    fault="""\
A wrapper has none of the model's attributes, and is not of its class. So `hasattr(model, "no_weight_decay")` is
true on one GPU and false on several, and a hook or a setting is dropped without an error. Tests for the wrapper
itself are right, and so are probes that fall back to `.module`.""",
    fix="""\
Unsafe. The probe and the uses that it guards go to the inner model, so what was skipped on several GPUs will run.
There is no fix where a guarded call would train past DDP.""",
    wrong="""\
import torch

model = torch.nn.DataParallel(torch.nn.Linear(4, 2))
print(getattr(model, "out_features", 1000))
""",
    right="""\
import torch

model = torch.nn.DataParallel(torch.nn.Linear(4, 2))
print(getattr(model.module, "out_features", 1000))
""",
)

# Names by which code tells wrappers, and engines such as DeepSpeed's, apart.
_WRAPPER_SIGNS = words("""
    _forward_module _fsdp_wrapped_module _module _orig_mod backward clip_grad_norm_ device device_ids join
    load_checkpoint module no_sync require_backward_grad_sync save_checkpoint set_requires_gradient_sync step
    _is_accelerate_prepared _original_forward _set_static_graph
""")


def check(evidence: Evidence) -> Iterator[Finding]:
    probes = (use for use in evidence.facts(Use) if use.access in (Access.PROBE, Access.CLASS_TEST))
    for visits in by_node(probes):
        if fault := first_fault(visits, lambda use: _fails(evidence, use)):
            use, worlds = fault
            alt, layer = _misled(evidence, use)[0]
            asked = f"for `{use.name}`" if use.name else "for its class"
            yield telling.finding(
                MANUAL,
                use.place.site,
                worlds,
                message=f"{quote(use.expression)} is a {layer.wrapper.name} here: the wrapper is asked {asked}",
                symptom="no error: the answer differs from that on one GPU",
                trace=[telling.wrap_step(layer), *telling.trail_steps(alt.trail)],
                remedy=_remedy(evidence, visits),
            )


def _fails(evidence: Evidence, use: Use) -> Cond:
    if use.name in _WRAPPER_SIGNS or (use.other and any(map(wrapping.wrapper_of, class_tests.classes_in(use.other)))):
        return NEVER
    if unwrapping.is_meant_for_an_engine(evidence, use):
        return NEVER
    if not evidence.witness_wrapper(use.place, weights.wrapped_alts(use.subject)):
        return NEVER  # asked first, as it is cheaper than searching the project
    misled = _misled(evidence, use)
    return (
        evidence.witness_wrapper(use.place, misled)
        if misled and not (_falls_back(use) or _only_rules_out(use))
        else NEVER
    )


def _misled(evidence: Evidence, use: Use) -> list[tuple[Alt, Wrapped]]:
    """The wrappers whose answer may differ from their model's."""
    if use.access is Access.PROBE:
        pairs = [pair for pair in use.blocked if evidence.logic.both(pair[0].when, use.place.path)]
        if not pairs or _is_kept_on_the_wrapper(evidence, use):
            return []
        return [pair for pair in pairs if any(_may_have(evidence, core, use.name) for core in cores(pair[1]))]
    pairs = [(alt, layer) for alt in alts_of(use.subject) for layer in weights.parallel_layers(alt.value)[:1]]
    classes = _classes_asked(evidence, use) if pairs else []
    if any(wrapping.wrapper_of(cls) or _name_of(cls) == "Module" for cls in classes):
        return []
    return [pair for pair in pairs if any(_may_be(core, cls) for core in cores(pair[1]) for cls in classes)]


def _is_kept_on_the_wrapper(evidence: Evidence, probe: Use) -> bool:
    return any(write.name == probe.name for write in evidence.once(weights.writes_on_wrappers))


def _may_have(evidence: Evidence, model: Value, name: str) -> bool:
    if not isinstance(model, Object):
        return False
    if model.cls and model.cls.has(name):
        return True
    codebase = evidence.codebase
    if model.cls and model.cls.is_fully_known:
        texts = map(codebase.project.text, codebase.containing(f".{name} = "))
        return any(f".{name} = " in text.replace(f"self.{name} = ", "") for text in texts)
    return bool(model.maker or model.cls or codebase.defining(name) or codebase.containing(f".{name} = "))


def _classes_asked(evidence: Evidence, use: Use) -> list[Value]:
    if use.other:
        return list(class_tests.classes_in(use.other))
    # `type(model) is Net`, or `type(model).__name__ == "Net"`
    module, node = use.place.site
    above = module.parent(node)
    above = module.parent(above) if isinstance(above, ast.Attribute) and above.attr == "__name__" else above
    found: list[Value | None] = []
    for part in ast.walk(above.comparators[0]) if isinstance(above, ast.Compare) else ():
        if isinstance(part, ast.Name):
            found.append(scopes.find(evidence.run, use.place.frame, part.id))
        elif isinstance(part, ast.Attribute | ast.Constant):
            found.append(External(part.attr if isinstance(part, ast.Attribute) else str(part.value)))
    return [cls for cls in found if cls]


def _name_of(cls: Value) -> str:
    return cls.label if isinstance(cls, Class) else cls.dotted.rpartition(".")[2] if isinstance(cls, External) else ""


def _may_be(model: Value, cls: Value) -> bool:
    name = _name_of(cls)
    if not isinstance(model, Object) or not name or re.search("Parallel|DDP|FSDP|Engine|Wrap|Optimized|Ema|EMA", name):
        return False
    if model.cls:
        return name in [
            *(own.label for own in model.cls.lineage),
            *(b.rpartition(".")[2] for b in model.cls.foreign_bases),
        ]
    if model.maker:
        return name in model.maker.split(".")
    return isinstance(cls, Class) and cls.is_module


def _only_rules_out(use: Use) -> bool:
    """`assert not isinstance(...)` passes on the wrapper, as it would on any model that the program accepts."""
    statement = use.place.module.statement_of(use.place.node)
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.UnaryOp)


def _falls_back(use: Use) -> bool:
    """Whether the same function asks the inner model too, other than under this very probe."""
    module, statement = use.place.module, use.place.module.statement_of(use.place.node)
    test = ast.unparse(statement.test) if isinstance(statement, ast.If) else "not "
    subject = ast.unparse(use.expression)
    guarded = [] if "not " in test or " or " in test else vars(statement)["body"]
    scope = module.scope_of(use.place.node)
    return any(
        _asks_inside(use, subject, statement, node)
        for text in ("module", "children(", "attr(", "isinstance(")
        for node in module.nodes_near(text, scope)
        if isinstance(node, ast.For | ast.Call | ast.Attribute) and not any(holds(line, node) for line in guarded)
    )


def _asks_inside(probe: Use, subject: str, statement: ast.stmt, node: ast.AST) -> bool:
    if isinstance(node, ast.For):  # a loop over the wrapper and what is in it
        items = ast.unparse(node.iter)
        is_walk = items in (f"{subject}.children()", f"{subject}.named_children()")
        return is_walk or (ast.unparse(node.target) == subject and "module" in items)
    if isinstance(node, ast.Call) and len(node.args) > 1 and last_name(node) in ("hasattr", "getattr", "isinstance"):
        questions, asked = vars(probe.place.node).get("args", [])[1:2], ast.unparse(node.args[0])
        is_same_question = any(ast.unparse(question) == ast.unparse(node.args[1]) for question in questions)
        return is_same_question and asked != subject and (subject in asked or "module" in asked)
    if isinstance(node, ast.Attribute) and node.attr == "module":
        return holds(statement, node) and ast.unparse(node.value) == subject
    return isinstance(node, ast.Attribute) and node.attr == probe.name and last_name(node.value) == "module"


def _remedy(evidence: Evidence, visits: Sequence[Use]) -> Remedy:
    probe, module = visits[0], visits[0].place.module
    guarded = [use for use in evidence.facts(Use) if use.blocked and _is_guarded_by(evidence, use, visits)]
    unwrap = unwrapping.for_uses(evidence, visits)
    edits = unwrap.around(module, probe.expression)
    for uses in by_node(guarded):
        if uses[0].access is not Access.PROBE and (obstacle := training.obstacle(evidence, uses)):
            return None, f"Ask the inner model, but mind {quote(uses[0].place.node)} under this test. {obstacle}"
        inward = unwrap if uses[0].place.frame is probe.place.frame else unwrapping.for_uses(evidence, uses)
        edits += inward.around(uses[0].place.module, uses[0].expression)
    if last_name(probe.place.node) == "getattr" and (obstacle := training.obstacle(evidence, visits)):
        return None, obstacle
    if last_name(probe.place.node) != "getattr" and not guarded and not _was_explored(probe):
        return None, "Ask the inner model, and send the uses that this test guards there too."
    return editing.fix_of("unsafe", edits), (
        f"Ask `{unwrap.of(probe.expression)}`. What this test skips on several GPUs will then run there too."
    )


def _is_guarded_by(evidence: Evidence, use: Use, visits: Sequence[Use]) -> bool:
    """Whether the wrapper is kept from a use that is about the same thing as the probe, or stands under it."""
    probe = visits[0]
    if any(evidence.logic.meet(alt.when, use.place.path) for alt, _ in use.blocked):
        return False
    if all(use.place.frame is not visit.place.frame for visit in visits):  # the answer was stored, or returned
        wrappers = {layer for visit in visits for _, layer in visit.blocked}
        return use.name == probe.name and any(layer in wrappers for _, layer in use.blocked)
    is_later = use.place.site.line >= probe.place.site.line - 1 and probe.name in ("", use.name)
    is_under = holds(probe.place.module.statement_of(probe.place.node), use.place.node)
    return (is_later or is_under) and ast.unparse(use.expression) == ast.unparse(probe.expression)


def _was_explored(probe: Use) -> bool:
    """Whether we ran what the probe guards, which takes a launch in which the model is bare."""
    return any(not any(layers(alt.value)) for alt in alts_of(probe.subject))
