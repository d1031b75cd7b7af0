"""`# ddpfix: ignore[rule]` and `# ddpfix: ignore-file`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ddpfix.project.lexing import literals

_DIRECTIVE = re.compile(r"#\s*ddpfix:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]]*)\]?)?")
_EVERY_RULE = "*"


class _Directive(NamedTuple):
    line: int
    rule: str
    for_whole_file: bool


@dataclass
class Suppressions:
    _directives: list[_Directive] = field(default_factory=list)

    @classmethod
    def in_text(cls, text: str) -> Suppressions:
        found = cls()
        for literal in literals(text) if "ddpfix:" in text else ():
            for match in _DIRECTIVE.finditer(text, literal.start, literal.end) if literal.is_comment else ():
                line = text.count("\n", 0, literal.start) + 1
                rules = [_EVERY_RULE] if match["rules"] is None else match["rules"].replace(",", " ").split()
                found._directives += [_Directive(line, rule, bool(match["file"])) for rule in rules]
        return found

    @property
    def whole_file(self) -> bool:
        return any(directive.for_whole_file and directive.rule == _EVERY_RULE for directive in self._directives)

    def covers(self, rule: str, line: int) -> bool:
        return any(
            directive.rule in (rule, _EVERY_RULE) and (directive.for_whole_file or directive.line == line)
            for directive in self._directives
        )

    def named_rules(self) -> list[tuple[int, str]]:
        """Each with the line of its comment."""
        return [(line, rule) for line, rule, _ in self._directives if rule != _EVERY_RULE]
