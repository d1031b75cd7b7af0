"""`hasattr`, `getattr` with a default, `isinstance` or `type` asks the wrapper about the model."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Class, Object, Wrapped, inner_models, wrappers_of
from ddpfix.flow.domain.values import Case, External, Value, cases_of
from ddpfix.flow.domain.worlds import NEVER, Cond
from ddpfix.flow.index.syntax import holds, last_name
from ddpfix.flow.interp import class_tests, scopes
from ddpfix.flow.semantics.torch import wrapping
from ddpfix.libraries.schema import words
from ddpfix.query import diagnostics, state_dicts
from ddpfix.query.diagnostics import quote
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, unwrap_safety, unwrapping
from ddpfix.refactor.editing import Suggestion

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


def check(query: Query) -> Iterator[Finding]:
    probes = (use for use in query.facts(Use) if use.access in (Access.PROBE, Access.CLASS_TEST))
    for visits in by_node(probes):
        if fault := first_fault(visits, lambda use: _fails(query, use)):
            use, worlds = fault
            case, wrapper = _misled(query, use)[0]
            asked = f"for `{use.name}`" if use.name else "for its class"
            yield diagnostics.finding(
                MANUAL,
                use.point.site,
                worlds,
                message=f"{quote(use.expression)} is a {wrapper.spec.name} here: the wrapper is asked {asked}",
                symptom="no error: the answer differs from that on one GPU",
                trace=[diagnostics.wrap_step(wrapper), *diagnostics.provenance_steps(case.provenance)],
                suggestion=_suggest(query, visits),
            )


def _fails(query: Query, use: Use) -> Cond:
    if use.name in _WRAPPER_SIGNS or (use.other and any(map(wrapping.wrapper_of, class_tests.classes_in(use.other)))):
        return NEVER
    if unwrapping.is_meant_for_an_engine(query, use):
        return NEVER
    if not query.wrapper_worlds(use.point, state_dicts.wrapped_cases(use.subject)):
        return NEVER  # asked first, as it is cheaper than searching the project
    misled = _misled(query, use)
    return (
        query.wrapper_worlds(use.point, misled) if misled and not (_falls_back(use) or _only_rules_out(use)) else NEVER
    )


def _misled(query: Query, use: Use) -> list[tuple[Case, Wrapped]]:
    """The wrappers whose answer may differ from their model's."""
    if use.access is Access.PROBE:
        pairs = [pair for pair in use.blocked if query.logic.both(pair[0].when, use.point.path)]
        if not pairs or _is_kept_on_the_wrapper(query, use):
            return []
        return [pair for pair in pairs if any(_may_have(query, bare, use.name) for bare in inner_models(pair[1]))]
    pairs = [
        (case, wrapper) for case in cases_of(use.subject) for wrapper in state_dicts.parallel_wrappers(case.value)[:1]
    ]
    classes = _classes_asked(query, use) if pairs else []
    if any(wrapping.wrapper_of(cls) or _name_of(cls) == "Module" for cls in classes):
        return []
    return [pair for pair in pairs if any(_may_be(bare, cls) for bare in inner_models(pair[1]) for cls in classes)]


def _is_kept_on_the_wrapper(query: Query, probe: Use) -> bool:
    return any(write.name == probe.name for write in query.once(state_dicts.writes_on_wrappers))


def _may_have(query: Query, model: Value, name: str) -> bool:
    if not isinstance(model, Object):
        return False
    if model.cls and model.cls.has(name):
        return True
    codebase = query.codebase
    if model.cls and model.cls.is_fully_known:
        texts = map(codebase.project.text, codebase.containing(f".{name} = "))
        return any(f".{name} = " in text.replace(f"self.{name} = ", "") for text in texts)
    return bool(model.maker or model.cls or codebase.defining(name) or codebase.containing(f".{name} = "))


def _classes_asked(query: Query, use: Use) -> list[Value]:
    if use.other:
        return list(class_tests.classes_in(use.other))
    # `type(model) is Net`, or `type(model).__name__ == "Net"`
    module, node = use.point.site
    above = module.parent(node)
    above = module.parent(above) if isinstance(above, ast.Attribute) and above.attr == "__name__" else above
    found: list[Value | None] = []
    for part in ast.walk(above.comparators[0]) if isinstance(above, ast.Compare) else ():
        if isinstance(part, ast.Name):
            found.append(scopes.find(query.state, use.point.frame, part.id))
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
    statement = use.point.module.statement_of(use.point.node)
    return isinstance(statement, ast.Assert) and isinstance(statement.test, ast.UnaryOp)


def _falls_back(use: Use) -> bool:
    """Whether the same function asks the inner model too, other than under this very probe."""
    module, statement = use.point.module, use.point.module.statement_of(use.point.node)
    test = ast.unparse(statement.test) if isinstance(statement, ast.If) else "not "
    subject = ast.unparse(use.expression)
    guarded = [] if "not " in test or " or " in test else vars(statement)["body"]
    scope = module.scope_of(use.point.node)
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
        questions, asked = vars(probe.point.node).get("args", [])[1:2], ast.unparse(node.args[0])
        is_same_question = any(ast.unparse(question) == ast.unparse(node.args[1]) for question in questions)
        return is_same_question and asked != subject and (subject in asked or "module" in asked)
    if isinstance(node, ast.Attribute) and node.attr == "module":
        return holds(statement, node) and ast.unparse(node.value) == subject
    return isinstance(node, ast.Attribute) and node.attr == probe.name and last_name(node.value) == "module"


def _suggest(query: Query, visits: Sequence[Use]) -> Suggestion:
    probe, module = visits[0], visits[0].point.module
    guarded = [use for use in query.facts(Use) if use.blocked and _is_guarded_by(query, use, visits)]
    unwrap = unwrapping.for_uses(query, visits)
    edits = unwrap.around(module, probe.expression)
    for uses in by_node(guarded):
        if uses[0].access is not Access.PROBE and (obstacle := unwrap_safety.obstacle(query, uses)):
            return None, f"Ask the inner model, but mind {quote(uses[0].point.node)} under this test. {obstacle}"
        inward = unwrap if uses[0].point.frame is probe.point.frame else unwrapping.for_uses(query, uses)
        edits += inward.around(uses[0].point.module, uses[0].expression)
    if last_name(probe.point.node) == "getattr" and (obstacle := unwrap_safety.obstacle(query, visits)):
        return None, obstacle
    if last_name(probe.point.node) != "getattr" and not guarded and not _was_explored(probe):
        return None, "Ask the inner model, and send the uses that this test guards there too."
    return editing.fix_of("unsafe", edits), (
        f"Ask `{unwrap.of(probe.expression)}`. What this test skips on several GPUs will then run there too."
    )


def _is_guarded_by(query: Query, use: Use, visits: Sequence[Use]) -> bool:
    """Whether the wrapper is kept from a use that is about the same thing as the probe, or stands under it."""
    probe = visits[0]
    if any(query.logic.meet(case.when, use.point.path) for case, _ in use.blocked):
        return False
    if all(use.point.frame is not visit.point.frame for visit in visits):  # the answer was stored, or returned
        wrappers = {wrapper for visit in visits for _, wrapper in visit.blocked}
        return use.name == probe.name and any(wrapper in wrappers for _, wrapper in use.blocked)
    is_later = use.point.site.line >= probe.point.site.line - 1 and probe.name in ("", use.name)
    is_under = holds(probe.point.module.statement_of(probe.point.node), use.point.node)
    return (is_later or is_under) and ast.unparse(use.expression) == ast.unparse(probe.expression)


def _was_explored(probe: Use) -> bool:
    """Whether we ran what the probe guards, which takes a launch in which the model is bare."""
    return any(not any(wrappers_of(case.value)) for case in cases_of(probe.subject))
