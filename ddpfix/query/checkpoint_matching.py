"""Matching a load of weights with the saves that it may get them from."""

from __future__ import annotations

import re
from typing import NamedTuple

from ddpfix.flow.domain.facts import Loaded, ProgramPoint, Saved
from ddpfix.flow.domain.values import Checkpoint, Object, StateDict, Value, cases_of, inner_models, text_of
from ddpfix.flow.domain.worlds import Cond
from ddpfix.query import state_dicts
from ddpfix.query.results import Query

_FILE_NAME = re.compile(r"([\w*{}%.-]+)\.(pth|pt|ckpt|bin|tar|safetensors|pkl)$")
_FOREIGN = re.compile(r"pretrain|backbone|teacher|imagenet|url", re.IGNORECASE)


class Source(NamedTuple):
    """Weights that a load may get: from a save that matches it, or handed over in memory."""

    weights: StateDict
    when: Cond
    point: ProgramPoint
    is_file: bool


def is_a_model(bare: Object) -> bool:
    """One that we saw being made or wrapped. One from outside could be a wrapper for all we know."""
    return bare.is_model or bool(bare.cls and bare.cls.is_module) or (bare.site is not None and not bare.is_launch_like)


def sources_of(query: Query, load: Loaded) -> list[Source]:
    found = []
    for case in cases_of(load.source):
        source = case.value
        if isinstance(source, StateDict) and not source.is_edited:
            found.append(Source(source, case.when, load.point, is_file=False))
        elif isinstance(source, Checkpoint) and not source.is_edited:
            found += _matching_saves(query, load, source)
    return found


def _matching_saves(query: Query, load: Loaded, checkpoint: Checkpoint) -> list[Source]:
    saves = [save for save in query.facts(Saved) if save.keys == checkpoint.keys]
    name = _file_name(checkpoint.file)
    same_file = [save for save in saves if save.file is checkpoint.file or (name and _file_name(save.file) == name)]
    if not same_file:
        if _FOREIGN.search(text_of(checkpoint.file) or vars(checkpoint.file).get("label", "")):
            return []
        saves = [save for save in saves if not (name and _file_name(save.file)) or "*" in name + _file_name(save.file)]
    sources = [
        Source(case.value, case.when, save.point, is_file=True)
        for save in same_file or saves
        for case in save.weights.cases
        if isinstance(case.value, StateDict) and not case.value.is_edited
    ]
    fitting = [
        s for s in sources if _is_same_model(s.weights.model, load.model, is_likely=bool(same_file or checkpoint.keys))
    ]
    # A script that loads what it saves itself is not judged by other scripts' saves.
    own = [source for source in fitting if source.point.trace is load.point.trace]
    return own or _nearest(fitting, load)


def _nearest(sources: list[Source], load: Loaded) -> list[Source]:
    """In a collection of examples, those from the folder that is nearest to the load's script."""

    def closeness(source: Source) -> int:
        ours, theirs = (list(point.stack())[-1][0].module.path.parent.parts for point in (source.point, load.point))
        return next(
            (i for i, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]),
            min(len(ours), len(theirs)),
        )

    best = max(map(closeness, sources), default=0)
    return [source for source in sources if closeness(source) == best]


def _file_name(file: Value) -> str:
    match = _FILE_NAME.search(text_of(file) or vars(file).get("label", ""))
    return match[0] if match else ""


def _is_same_model(saved: Value, loading: Value, is_likely: bool) -> bool:
    ours, theirs = ([bare for bare in inner_models(model) if isinstance(bare, Object)] for model in (saved, loading))
    if any((a.copy_of or a) is (b.copy_of or b) for a in ours for b in theirs):
        return True
    if all(bare.cls for bare in (*ours, *theirs)):
        return any(a.cls and b.cls and a.cls.node is b.cls.node for a in ours for b in theirs)
    return is_likely or any(a.site and b.site and a.label == b.label for a in ours for b in theirs)


def may_be_wrapped(query: Query, source: Source) -> bool:
    logic, model = query.logic, source.weights.model
    wrapped = logic.both(logic.both(source.when, source.point.path), state_dicts.where_wrapped(query, model))
    found = [bare for bare in inner_models(model) if isinstance(bare, Object)]
    return logic.meet(wrapped, query.viable(source.point, wrapped)) or not all(map(is_a_model, found))
