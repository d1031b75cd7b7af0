"""Use of an object that is None or unbound on some ranks, or of an EMA that an option turns off."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow import naming
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import MAIN_RANK, NEVER, OTHER_RANK, Atom, Cond, Sort
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.modules import holds, last_name
from ddpfix.flow.values import Alt, Unbound, alts_of, is_missing, possible
from ddpfix.rules.support import excuses, guarding, telling
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault
from ddpfix.rules.support.telling import quote

MANUAL = Manual(
    name="unguarded-none",
    summary="Use of an object that is None or unbound on some ranks, or of an EMA that an option turns off",
    fault="""\
An EMA, a writer or a logger is often made on the first rank alone. One use outside the rank test is enough to crash
every other rank. An EMA that an option turns off fails in the same way, in every launch. Other optional values are
a type checker's business.""",
    fix="""\
Safe. The statement goes under `if writer is not None:`, and an unbound name is first bound to None.

There is no fix where the guard would also skip a collective, a forward pass, a name that is read later, or work
that the other ranks may need.""",
    wrong="""\
import os
import sys

log = sys.stdout if int(os.environ.get("RANK", 0)) == 0 else None
log.write("training\\n")
""",
    right="""\
import os
import sys

log = sys.stdout if int(os.environ.get("RANK", 0)) == 0 else None
if log is not None:
    log.write("training\\n")
""",
)

# An object that is set up for one phase is not used in another, though we may not see why.
_PHASES = {"eval", "mode", "phase", "resume", "stage", "test", "train", "training"}
_ABOUT_AN_EMA = {"acc", "decay", "device", "dir", "file", "loss", "name", "path", "rate", "state"}
_ERRORS = {
    Access.CALL: "TypeError: 'NoneType' object is not callable",
    Access.ITEM: "TypeError: 'NoneType' object is not subscriptable",
    Access.LENGTH: "TypeError: object of type 'NoneType' has no len()",
    Access.LOOP: "TypeError: 'NoneType' object is not iterable",
    Access.CONTEXT: "TypeError: 'NoneType' object does not support the context manager protocol",
}


def check(evidence: Evidence) -> Iterator[Finding]:
    uses = [use for use in evidence.facts(Use) if _is_candidate(use)]
    found: dict[tuple[ast.AST, str], tuple[Use, Finding]] = {}
    for visits in by_node(uses):
        use = visits[0]
        fault = first_fault(visits, lambda use: _fails(evidence, use))
        if fault:  # one finding for each object in a statement
            key = use.place.module.statement_of(use.place.node), ast.unparse(use.expression)
            found.setdefault(key, (fault[0], _describe(evidence, visits, *fault)))
    # Binding a name to None would turn its other uses from a crash into a None that travels on.
    unmended = {site for use, finding in found.values() if not finding.fix for site in _unbound_at(use)}
    for use, finding in found.values():
        if finding.fix and not unmended.isdisjoint(_unbound_at(use)):
            advice = f"Put this under the test that creates {quote(use.expression)}, with its other uses."
            finding = replace(finding, fix=None, advice=advice)
        yield finding


def _is_candidate(use: Use) -> bool:
    if use.access in (Access.PROBE, Access.CLASS_TEST) or use.name == "set_epoch" or hasattr(None, use.name):
        return False
    return any(map(is_missing, possible(use.subject)))


def _unbound_at(use: Use) -> set[ast.AST]:
    return {option.site.node for option in possible(use.subject) if isinstance(option, Unbound)}


def _missing(use: Use) -> list[Alt]:
    is_name = use.access is Access.NAME
    return [alt for alt in alts_of(use.subject) if is_missing(alt.value) and isinstance(alt.value, Unbound) == is_name]


def _present(evidence: Evidence, use: Use) -> Cond:
    return evidence.any_of(alt.when for alt in alts_of(use.subject) if not is_missing(alt.value))


def _left_to_rank_zero(evidence: Evidence, use: Use) -> Cond:
    """The options under which the first rank has the object, and the others lack it."""
    logic, missing = evidence.logic, evidence.any_of(alt.when for alt in _missing(use))
    ours, theirs = (logic.in_world(_present(evidence, use), world) for world in (MAIN_RANK, OTHER_RANK))
    # Data need not be the same on each rank: the others may read the file that the first has just written.
    if any(logic.atoms[index].sort is Sort.DATA for index in logic.support(theirs)):
        theirs = logic.for_some(theirs, logic.support(theirs) - logic.support(use.place.path))
    return logic.without(logic.both(ours, logic.in_world(missing, OTHER_RANK)), theirs)


def _fails(evidence: Evidence, use: Use) -> Cond:
    logic, missing = evidence.logic, evidence.any_of(alt.when for alt in _missing(use))
    words = naming.pieces(last_name(use.expression)) - {"model", "self"}

    def names_the_object(atom: Atom) -> bool:
        return not words.isdisjoint(naming.pieces(atom.label))

    def may_be_its_flag(atom: Atom) -> bool:
        return atom.sort is Sort.DATA and names_the_object(atom)

    witness = partial(evidence.witness, use.place, origins=[missing, *(o.born for o in possible(use.subject))])
    worlds = witness(logic.both(missing, _left_to_rank_zero(evidence, use)), doubts=may_be_its_flag)
    if not worlds & OTHER_RANK and logic.in_world(_present(evidence, use), OTHER_RANK):
        worlds = NEVER  # in one process only the plain case counts: `rank == 0`, where the rank is -1
    if _is_ema(use) and not _is_under_an_ema_test(use):
        worlds |= witness(_turned_off(evidence, use, missing), doubts=names_the_object)
    errors = ("AttributeError", "TypeError", "NameError", "UnboundLocalError")
    if not worlds or excuses.is_handled(use.place, *errors, skipping_is_meant=True):
        return NEVER
    return NEVER if excuses.may_be_guarded_by_caller(evidence, use.place) else worlds


def _is_ema(use: Use) -> bool:
    objects = [option for option in possible(use.subject) if not is_missing(option)]
    labels = [vars(option).get("label", "") for option in objects]
    is_setting = not naming.pieces(last_name(use.expression)).isdisjoint(_ABOUT_AN_EMA)
    return (
        bool(objects)
        and not is_setting
        and (naming.is_ema(last_name(use.expression)) or all(map(naming.is_ema, labels)))
        and any(option.site for option in objects)
    )


def _is_under_an_ema_test(use: Use) -> bool:
    """A flag named for the EMA is taken to go with it. `hasattr` is no flag: we know what it answers."""
    for frame, node in use.place.stack():
        for above in frame.module.ancestors(node):
            if isinstance(above, ast.If | ast.IfExp) and not holds(above.test, node):
                is_then = any(holds(part, node) for part in (above.body if isinstance(above, ast.If) else [above.body]))
                if (
                    is_then
                    and naming.is_ema(test := ast.unparse(above.test))
                    and not re.search(r"hasattr|\bnot\b(?! None)| or ", test)
                ):
                    return True
    return False


def _turned_off(evidence: Evidence, use: Use, missing: Cond) -> Cond:
    """Where an EMA is missing, and an option would have brought it about."""
    logic, present = evidence.logic, _present(evidence, use)
    deciding = logic.support(present) - logic.support(use.place.frame.born)
    options = {index for index in deciding if logic.atoms[index].sort is Sort.OPTION}
    if any(isinstance(logic.atoms[index].subject, Class) for index in options):
        return NEVER  # a hook makes it, and we only guessed which hooks there are
    labels = [logic.atoms[index].label for index in options]
    if not any(map(naming.is_ema, labels)) and (len(labels) != 1 or naming.pieces(labels[0]) & _PHASES):
        return NEVER
    on_data = {index for index in deciding if logic.atoms[index].sort is not Sort.OPTION}
    return logic.without(logic.both(missing, logic.for_some(present, options)), logic.for_some(present, on_data))


def _describe(evidence: Evidence, visits: Sequence[Use], use: Use, worlds: Cond) -> Finding:
    is_by_rank = bool(_left_to_rank_zero(evidence, use)) and bool(worlds & OTHER_RANK) and not worlds & MAIN_RANK
    state = "unbound" if use.access is Access.NAME else "None"
    where = (
        "on every rank but the first"
        if is_by_rank
        else "when an option turns it off"
        if worlds & MAIN_RANK
        else "without a launcher"
    )
    return telling.finding(
        MANUAL,
        use.place.site,
        worlds,
        message=f"{quote(use.expression)} is {state} {where}",
        symptom=_error(use),
        trace=_trace(evidence, use, where),
        remedy=guarding.guard(evidence, visits, bool(_left_to_rank_zero(evidence, use))),
    )


def _error(use: Use) -> str:
    name = last_name(use.expression)
    if use.access is not Access.NAME:
        return _ERRORS.get(use.access, f"AttributeError: 'NoneType' object has no attribute '{use.name}'")
    if isinstance(use.expression, ast.Attribute):
        return f"AttributeError: the object has no attribute '{name}'"
    if name in use.place.frame.hot and use.place.frame.function:
        return f"UnboundLocalError: cannot access local variable '{name}'"
    return f"NameError: name '{name}' is not defined"


def _trace(evidence: Evidence, use: Use, where: str) -> list[Step]:
    alt = next(alt for alt in _missing(use) if evidence.logic.both(alt.when, use.place.path))
    origin = alt.value.site or use.place.site
    if isinstance(alt.value, Unbound):
        return [telling.step(origin, f"assigned here, but not {where}"), *telling.call_steps(use.place, origin)]
    made = [option.site for option in possible(use.subject) if option.site and not is_missing(option)]
    steps = [telling.step(origin, f"None {where}")]
    steps += [telling.step(site, "created only here") for site in made[:1] if site.line != origin.line]
    return [*steps, *(telling.trail_steps(alt.trail) or telling.call_steps(use.place, origin))]
