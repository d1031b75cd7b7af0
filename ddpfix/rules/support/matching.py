"""Matching a load of weights with the saves that it may get them from."""

from __future__ import annotations

import re
from typing import NamedTuple

from ddpfix.flow.conditions import Cond
from ddpfix.flow.facts import Loaded, Place, Saved
from ddpfix.flow.values import (
    Checkpoint,
    Object,
    Value,
    Weights,
    alts_of,
    cores,
    text_of,
)
from ddpfix.rules.support import weights
from ddpfix.rules.support.evidence import Evidence

_FILE_NAME = re.compile(r"([\w*{}%.-]+)\.(pth|pt|ckpt|bin|tar|safetensors|pkl)$")
_FOREIGN = re.compile(r"pretrain|backbone|teacher|imagenet|url", re.IGNORECASE)


class Source(NamedTuple):
    """Weights that a load may get: from a save that matches it, or handed over in memory."""

    weights: Weights
    when: Cond
    place: Place
    is_file: bool


def is_a_model(core: Object) -> bool:
    """One that we saw being made or wrapped. One from outside could be a wrapper for all we know."""
    return core.is_model or bool(core.cls and core.cls.is_module) or (core.site is not None and not core.is_launch_like)


def sources_of(evidence: Evidence, load: Loaded) -> list[Source]:
    found = []
    for alt in alts_of(load.source):
        source = alt.value
        if isinstance(source, Weights) and not source.is_edited:
            found.append(Source(source, alt.when, load.place, is_file=False))
        elif isinstance(source, Checkpoint) and not source.is_edited:
            found += _matching_saves(evidence, load, source)
    return found


def _matching_saves(evidence: Evidence, load: Loaded, checkpoint: Checkpoint) -> list[Source]:
    saves = [save for save in evidence.facts(Saved) if save.keys == checkpoint.keys]
    name = _file_name(checkpoint.file)
    same_file = [save for save in saves if save.file is checkpoint.file or (name and _file_name(save.file) == name)]
    if not same_file:
        if _FOREIGN.search(text_of(checkpoint.file) or vars(checkpoint.file).get("label", "")):
            return []
        saves = [save for save in saves if not (name and _file_name(save.file)) or "*" in name + _file_name(save.file)]
    sources = [
        Source(alt.value, alt.when, save.place, is_file=True)
        for save in same_file or saves
        for alt in save.weights.alts
        if isinstance(alt.value, Weights) and not alt.value.is_edited
    ]
    fitting = [
        s for s in sources if _is_same_model(s.weights.model, load.model, is_likely=bool(same_file or checkpoint.keys))
    ]
    # A script that loads what it saves itself is not judged by other scripts' saves.
    own = [source for source in fitting if source.place.episode is load.place.episode]
    return own or _nearest(fitting, load)


def _nearest(sources: list[Source], load: Loaded) -> list[Source]:
    """In a collection of examples, those from the folder that is nearest to the load's script."""

    def closeness(source: Source) -> int:
        ours, theirs = (list(place.stack())[-1][0].module.path.parent.parts for place in (source.place, load.place))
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
    ours, theirs = ([core for core in cores(model) if isinstance(core, Object)] for model in (saved, loading))
    if any((a.copy_of or a) is (b.copy_of or b) for a in ours for b in theirs):
        return True
    if all(core.cls for core in (*ours, *theirs)):
        return any(a.cls and b.cls and a.cls.node is b.cls.node for a in ours for b in theirs)
    return is_likely or any(a.site and b.site and a.label == b.label for a in ours for b in theirs)


def may_be_wrapped(evidence: Evidence, source: Source) -> bool:
    logic, model = evidence.logic, source.weights.model
    wrapped = logic.both(logic.both(source.when, source.place.path), weights.where_wrapped(evidence, model))
    found = [core for core in cores(model) if isinstance(core, Object)]
    return logic.meet(wrapped, evidence.viable(source.place, wrapped)) or not all(map(is_a_model, found))
