"""Which state dicts and models have `module.` before their keys."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from ddpfix.flow.conditions import Cond
from ddpfix.flow.facts import Access, Loaded, Use
from ddpfix.flow.modules import holds, last_name, span_of
from ddpfix.flow.values import Alt, Value, Weights, Wrapped, alts_of, layers, possible
from ddpfix.rules.support.evidence import Evidence

ASKS_FOR_PREFIX = re.compile(r"""startswith\(['"]module|['"]module\.?['"] (not )?in |[=!]= *['"]module\.?['"]""")
_LINES_AROUND = 6


def parallel_layers(model: Value) -> list[Wrapped]:
    return [layer for layer in layers(model) if layer.wrapper.kind != "compiled"]


def wrapped_alts(model: Value) -> list[tuple[Alt, Wrapped]]:
    return [(alt, layer) for alt in alts_of(model) for layer in parallel_layers(alt.value)]


def where_wrapped(evidence: Evidence, model: Value) -> Cond:
    return evidence.any_of(evidence.logic.both(alt.when, layer.born) for alt, layer in wrapped_alts(model))


def writes_on_wrappers(evidence: Evidence) -> list[Use]:
    """The writes that can land on a wrapper, of names that it does not have by itself."""
    writes = (use for use in evidence.facts(Use) if use.access is Access.WRITE)
    return [use for use in writes if any(evidence.logic.meet(alt.when, use.place.path) for alt, _ in use.blocked)]


def never_saved(evidence: Evidence, crashes: Sequence[Use]) -> list[list[Use]]:
    """The calls of `state_dict()` on a wrapper whose result these crashes always kept from being saved.

    No checkpoint with their prefixed keys can exist, so unwrapping them changes no file that anyone has.
    """
    if any(_loads_a_file_into_a_wrapper(evidence, load) for load in evidence.facts(Loaded)):
        return []
    if not crashes or bool(evidence.once(cuts_prefix_blindly)):
        return []
    found: dict[ast.AST, list[Use]] = {}
    for use in evidence.facts(Use):
        if use.name == "state_dict" and parallel_layers(use.subject):
            found.setdefault(use.place.node, []).append(use)
    return [
        visits
        for visits in found.values()
        if all(any(_always_prevents(evidence, crash, visit) for crash in crashes) for visit in visits)
    ]


def cuts_prefix_blindly(evidence: Evidence) -> bool:
    """Whether some loader cuts the length of `module.` off each key without looking, which would ruin bare keys."""
    for cut in ("[7:]", '[len("module.', "[len('module."):
        for module in evidence.codebase.modules_containing(cut):
            for number in (number for number, line in enumerate(module.lines) if cut in line):
                around = "\n".join(module.lines[max(number - _LINES_AROUND, 0) : number + _LINES_AROUND])
                if re.search(r"\.(items|keys)\(\)|state_dict", around) and not ASKS_FOR_PREFIX.search(around):
                    return True
    return False


def _loads_a_file_into_a_wrapper(evidence: Evidence, load: Loaded) -> bool:
    is_wrapped = evidence.logic.both(load.place.path, where_wrapped(evidence, load.model))
    return bool(is_wrapped) and not all(isinstance(source, Weights) for source in possible(load.source))


def _always_prevents(evidence: Evidence, crash: Use, taking: Use) -> bool:
    if crash.place.frame is not taking.place.frame or crash.place.tries or not crash.place.frame.function:
        return False
    if ast.unparse(crash.expression) != ast.unparse(taking.expression):
        return False
    logic = evidence.logic
    crashing = logic.both(crash.place.path, evidence.any_of(alt.when for alt, _ in crash.blocked))
    if logic.without(logic.both(taking.place.path, where_wrapped(evidence, taking.subject)), crashing):
        return False
    # It must be packed up with what crashes, and not have been saved by then.
    module = crash.place.module
    ours, theirs = module.statement_of(taking.place.node), module.statement_of(crash.place.node)
    if ours is theirs:
        return True
    first, last = span_of(ours).line, span_of(theirs).line
    function = crash.place.frame.function.node
    saves = [node for node in ast.walk(function) if isinstance(node, ast.Call) and last_name(node) in ("save", "dump")]
    is_packed = any(holds(save, taking.place.node) for save in saves) or isinstance(ours, ast.Assign | ast.Return)
    is_short = (
        span_of(function).end_line - span_of(function).line < 40 and not crash.place.loops[len(taking.place.loops) :]
    )
    return (
        is_packed
        and is_short
        and "load_state_dict" not in module.words(function)
        and not any(first <= save.lineno < last for save in saves)
    )
