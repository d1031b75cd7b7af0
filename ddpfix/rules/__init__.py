"""One file for each rule: flow facts in, findings and edits out, with its own manual page.

A file here is a rule, named after it. What several rules need is in `support`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, cast

from ddpfix.findings import Finding, Manual

if TYPE_CHECKING:
    from ddpfix.rules.support.evidence import Evidence

NAMES = tuple(file.name.replace("_", "-") for file in pkgutil.iter_modules(__path__) if not file.ispkg)


class Rule(Protocol):
    MANUAL: Manual

    def check(self, evidence: Evidence) -> Iterable[Finding]: ...


def load(name: str) -> Rule:
    return cast("Rule", importlib.import_module(f"{__name__}.{name.replace('-', '_')}"))


def manuals() -> dict[str, Manual]:
    return {name: load(name).MANUAL for name in NAMES}
