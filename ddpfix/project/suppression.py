"""`# ddpfix: ignore[rule]` and `# ddpfix: ignore-file`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ddpfix.project.lexing import literals

_DIRECTIVE = re.compile(r"#\s*ddpfix:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]]*)\]?)?")


class Directive(NamedTuple):
    line: int
    rule: str | None
    """None for every rule."""
    for_whole_file: bool

    @property
    def protects_file(self) -> bool:
        """Whether it also keeps fixes out of the file."""
        return self.for_whole_file and self.rule is None

    def covers(self, rule: str, line: int) -> bool:
        return self.rule in (rule, None) and (self.for_whole_file or self.line == line)


@dataclass
class Suppressions:
    directives: list[Directive] = field(default_factory=list)

    @classmethod
    def in_text(cls, text: str) -> Suppressions:
        found = cls()
        for literal in literals(text) if "ddpfix:" in text else ():
            for match in _DIRECTIVE.finditer(text, literal.start, literal.end) if literal.is_comment else ():
                line = text.count("\n", 0, literal.start) + 1
                for rule in ["*"] if match["rules"] is None else match["rules"].replace(",", " ").split():
                    found.directives.append(Directive(line, None if rule == "*" else rule, bool(match["file"])))
        return found

    @property
    def whole_file(self) -> bool:
        return any(directive.protects_file for directive in self.directives)

    def covers(self, rule: str, line: int) -> bool:
        return any(directive.covers(rule, line) for directive in self.directives)
