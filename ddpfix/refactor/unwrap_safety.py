"""Whether going past a wrapper could make the ranks' models drift apart."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Sequence

from ddpfix.flow.domain.facts import Access, Effect, ProgramPoint, Sink, Use
from ddpfix.flow.domain.objects import Class, Object, inner_models
from ddpfix.flow.domain.values import Taint, TaintKind
from ddpfix.flow.domain.worlds import DDP
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp import dispatch
from ddpfix.flow.semantics.torch import method_effects
from ddpfix.flow.semantics.torch.method_effects import AttributeKind
from ddpfix.libraries.schema import words
from ddpfix.query import state_dicts
from ddpfix.query.results import Query
from ddpfix.refactor import editing

# What the methods and attributes of a class that we cannot see are taken to do, by their names.
_CHANGES_THE_MODEL = re.compile(
    r"train|step|backward|fit|update|optim|learn|freeze|enable|disable|init|reset|resize|replace|load|merge|apply|fuse"
    r"|prune|quant|grow|expand|(^|_)(set|add|remove|tie|attach|build|switch)(_|$)"
)
_ONLY_LOOKS = re.compile(r"_?(get|is|has|num|count|describe|summar|save|export|print|log|plot|show|display|push_to)")
_SETTINGS = words("""
    args cfg class_names classes config configs device dtype generation_config hparams hyp image_size img_size labels
    name names nc num_classes num_features num_labels opt params stride version vocab_size
""")

SKIPS_AVERAGING = (
    "Its result is trained on. On the inner model it would skip DDP's forward, so the gradients would not be averaged "
    "and the ranks would drift apart without an error. Move this work into the model's forward(), and call the wrapper."
)
MOVE_ABOVE = "DDP counts its parameters when it wraps, so changing them later leaves the ranks out of step. "
_FREEZES = MOVE_ABOVE + "Freeze or unfreeze above the wrap."
_CHANGES = MOVE_ABOVE + "This may add, replace or train some: if so, move it above the wrap or into forward()."
_ONE_RANK = "It may set the weights differently on each rank. Do it above the wrap, which copies the first rank's."
_PREFIXED_NAMES = (
    "It is matched against names from the wrapper, which start with `module.`, so nothing would match. Take the names "
    "from the inner model too."
)
_STALE = "It uses `{0}` of the inner model, while the program sets `{0}` on the wrapper. Keep that in one place first."
_UNSEEN = (
    "The result goes where ddpfix cannot follow. If no gradient flows through it, read it from the inner model; "
    "if one does, move the work into the model's forward(), or the ranks will drift apart."
)


def obstacle(query: Query, uses: Sequence[Use]) -> str | None:
    """Why it is not safe to send these visits of one place to the inner model; None if it is."""
    use = uses[0]
    sinks = query.once(_sinks_by_node).get(use.point.node, [])
    effects = {sink.effect for sink in sinks}
    if Effect.MATCH in effects:
        return _PREFIXED_NAMES
    if stale := _name_kept_on_the_wrapper(query, uses):
        return _STALE.format(stale)
    if use.access is Access.LENGTH or all(wrapper.spec.replicates for visit in uses for _, wrapper in visit.blocked):
        return None  # DataParallel copies the model afresh in each step, and has no ranks to keep in step
    if _is_only_looked_at(use):
        return None
    classes = _classes(query, uses)
    attribute_kind = max(
        (method_effects.attribute_kind(cls, use.name) for cls in classes), default=AttributeKind.ABSENT
    )
    is_call = use.access is Access.METHOD or (use.access is Access.READ and attribute_kind is AttributeKind.METHOD)
    if attribute_kind in (AttributeKind.DATA, AttributeKind.BUFFER):
        return None
    touches = attribute_kind is not AttributeKind.METHOD or any(
        method_effects.may_touch_parameters(cls, use.name) for cls in classes
    )
    if Effect.FREEZE in effects and touches:
        return _FREEZES
    if attribute_kind is AttributeKind.METHOD:
        if harm := next(filter(None, (_harm_of_method(query, uses, cls) for cls in classes)), None):
            return harm
        if all(_builds_no_graph(cls, use.name) for cls in classes):
            return None
        keeps = any(method_effects.stores_state(cls, use.name) for cls in classes) or _is_for_its_effect(use)
        if keeps and any(visit.point.grad for visit in uses):
            return _UNSEEN
    elif is_call and attribute_kind is not AttributeKind.LAYER and _may_change_the_model(use):
        return _CHANGES
    if Effect.CHANGE in effects and use.name.strip("_") not in _SETTINGS:
        return _CHANGES
    if any(sink.effect is Effect.OVERWRITE and _differs_between_ranks(query, sink.point) for sink in sinks):
        return _ONE_RANK
    if is_call and _ONLY_LOOKS.match(use.name) and _is_a_statement(use):
        return None
    if not is_call and use.name.strip("_") in _SETTINGS:
        return None
    if any(sink.effect is Effect.BACKWARD and _trains_past_the_wrapper(sink, use.point.node) for sink in sinks):
        return SKIPS_AVERAGING
    if any(visit.point.grad and _trains_without_the_wrapper(visit) for visit in uses):
        return _UNSEEN
    function = use.point.frame.function
    has_unseen_callers = is_call and function is not None and function.node in query.state.unfollowed
    is_lost = has_unseen_callers or Effect.ESCAPE in effects or not all(visit.point.trace.is_complete for visit in uses)
    return _UNSEEN if is_lost else None


def _harm_of_method(query: Query, uses: Sequence[Use], cls: Class) -> str | None:
    """How running a method could leave the ranks with different models, apart from any graph that it builds."""
    name, call = uses[0].name, editing.call_around(uses[0].point.site)
    if method_effects.may_rebuild(cls, name):
        return _CHANGES
    differs = any(_differs_between_ranks(query, visit.point) for visit in uses)
    if differs and method_effects.meets_other_ranks(cls, name):
        return "It makes a collective call, and only some ranks get here. Call it on every rank."
    given = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
    may_get_data = not all(isinstance(argument, ast.Constant) for argument in given)
    for line in method_effects.weight_writes(cls, name):
        if differs or method_effects.RANDOM.search(line) or ".apply(" in line or (may_get_data and "load_" not in line):
            return _ONE_RANK
    settings = method_effects.names_used(cls, name, ast.Store) - method_effects.names_used(cls, "forward", ast.Store)
    if differs and _is_a_statement(uses[0]) and settings & method_effects.names_used(cls, "forward", ast.Load):
        return "It changes what forward() reads, and only some ranks get here. Call it on every rank."
    return None


def _name_kept_on_the_wrapper(query: Query, uses: Sequence[Use]) -> str | None:
    """A name that a method uses on the inner model, while the program keeps its value on the wrapper."""
    name, sites = uses[0].name, {wrapper.site for use in uses for _, wrapper in use.blocked}
    for write in query.once(state_dicts.writes_on_wrappers):
        if any(wrapper.site in sites for _, wrapper in write.blocked):
            is_copied_up = last_name(vars(write.point.module.statement_of(write.point.node)).get("value")) == write.name
            context = ast.Store if is_copied_up else ast.expr_context
            if any(write.name in method_effects.names_used(cls, name, context) for cls in _classes(query, uses)):
                return write.name
    return None


def _sinks_by_node(query: Query) -> dict[ast.AST | None, list[Sink]]:
    found = defaultdict(list)
    for sink in query.facts(Sink):
        for taint in sink.taints:
            is_tensor = taint.kind is TaintKind.COMPUTED and sink.effect not in (Effect.FREEZE, Effect.CHANGE)
            if taint.kind is TaintKind.READ or is_tensor:
                found[taint.node].append(sink)
    return found


def _classes(query: Query, uses: Sequence[Use]) -> list[Class]:
    """The classes that the model may be of; for one from a factory, those of the project that have the method."""
    found = [
        bare for use in uses for _, wrapper in use.blocked for bare in inner_models(wrapper) if isinstance(bare, Object)
    ]
    known = [bare.cls for bare in found if bare.cls]
    if len(known) == len(found):
        return known if all(method_effects.attribute_kind(cls, uses[0].name) for cls in known) else []
    if any(bare.maker for bare in found) or uses[0].name.startswith("__"):
        return []
    guessed = [cls for cls in dispatch.classes_defining(query.state, uses[0].name) or () if cls.is_module]
    return [*known, *guessed] if guessed else []


def _builds_no_graph(cls: Class, name: str) -> bool:
    return method_effects.runs_without_gradients(cls, name) or not method_effects.may_touch_parameters(cls, name)


def _may_change_the_model(use: Use) -> bool:
    return not _ONLY_LOOKS.match(use.name) and (bool(_CHANGES_THE_MODEL.search(use.name)) or _is_for_its_effect(use))


def _is_for_its_effect(use: Use) -> bool:
    return not _ONLY_LOOKS.match(use.name) and _is_a_statement(use)


def _is_a_statement(use: Use) -> bool:
    call = editing.call_around(use.point.site)
    return call is not None and editing.is_discarded(Site(use.point.module, call))


def _is_only_looked_at(use: Use) -> bool:
    """Whether what is read goes straight into a comparison or a string."""
    module, node = use.point.site
    while isinstance(above := module.parent(node), ast.Attribute | ast.Subscript) and above.value is node:
        node = above
    return isinstance(above, ast.Compare | ast.FormattedValue | ast.If | ast.Assert) and use.access is Access.READ


def _differs_between_ranks(query: Query, point: ProgramPoint) -> bool:
    statement = point.module.lines_of(point.module.statement_of(point.node))
    return 0 < query.logic.worlds[point.path] & DDP < DDP or bool(method_effects.RANDOM.search(statement))


def _trains_without_the_wrapper(use: Use) -> bool:
    """Whether the code around trains, but not on the wrapper's forward. Then we may have lost our mark."""
    point = use.point
    steps = [
        sink
        for sink in point.trace.of(Sink)
        if sink.effect in (Effect.BACKWARD, Effect.STEP)
        if (point.loops and point.loops[-1] in sink.point.loops)
        or any(frame is point.frame for frame, _ in sink.point.stack())
    ]
    return bool(steps) and not any(taint.kind is TaintKind.FORWARD for sink in steps for taint in sink.taints)


def _trains_past_the_wrapper(sink: Sink, node: ast.AST) -> bool:
    """A parameter that only joins the wrapper's own output in a loss is averaged with the rest."""
    return Taint(TaintKind.CALLED, node) in sink.taints or not any(
        taint.kind is TaintKind.FORWARD for taint in sink.taints
    )
