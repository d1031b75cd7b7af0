"""One file for each rule, named after it: the facts of one root in, findings out, with its own manual page.

`check` runs once for each root, and yields plain data: findings, vetoes, or records of the rule's own. A rule that
spans roots joins its records in a `merge` of its own; the others get that of `query.merging`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, cast

from ddpfix.findings import Manual

if TYPE_CHECKING:
    from ddpfix.query.results import Query

NAMES = tuple(file.name.replace("_", "-") for file in pkgutil.iter_modules(__path__) if not file.ispkg)


class Rule(Protocol):
    MANUAL: Manual

    def check(self, query: Query) -> Iterable[object]: ...


def load(name: str) -> Rule:
    return cast("Rule", importlib.import_module(f"{__name__}.{name.replace('-', '_')}"))


def manuals() -> dict[str, Manual]:
    return {name: load(name).MANUAL for name in NAMES}
