"""Names that one root writes on a wrapper, and that another reads from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ddpfix.findings import Finding
from ddpfix.flow.domain.facts import Use
from ddpfix.flow.index.modules import Location
from ddpfix.query import merging, state_dicts
from ddpfix.query.merging import Veto
from ddpfix.query.results import Query


class Written(NamedTuple):
    name: str
    wrap: Location
    by_script: bool


class Read(NamedTuple):
    location: Location
    name: str
    wraps: frozenset[Location]
    by_script: bool


def written(query: Query) -> set[Written]:
    writes = query.once(state_dicts.writes_on_wrappers)
    return {Written(use.name, one.site.location, query.trace.is_script) for use in writes for _, one in use.blocked}


def read_at(query: Query, visits: Sequence[Use]) -> Read:
    wraps = frozenset(wrapper.site.location for use in visits for _, wrapper in use.blocked)
    return Read(visits[0].point.site.location, visits[0].name, wraps, query.trace.is_script)


def stale(name: str) -> str:
    return (
        f"`{name}` is also written on a wrapper, so unwrapping this read alone could give a stale value. "
        "Send every read and write of it to the inner model."
    )


def merge(results: Iterable[object]) -> Iterator[Finding]:
    """A script runs alone. A function or class whose callers are unknown may run before or after any other code."""
    results = list(results)
    writes = {result for result in results if isinstance(result, Written)}
    reads = [result for result in results if isinstance(result, Read)]
    failing_in_a_script = {read.location for read in reads if read.by_script}
    vetoes = [
        Veto(read.location, stale(read.name), holds_back_fix=read.location in failing_in_a_script)
        for read in reads
        for write in writes
        if write.name == read.name and write.wrap in read.wraps and not (write.by_script and read.by_script)
    ]
    return merging.merge([*results, *vetoes])
