"""`# ddpfix: ignore[rule]` and `# ddpfix: ignore-file`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ddpfix.project.lexing import literals

_DIRECTIVE = re.compile(r"#\s*ddpfix:\s*ignore(?P<file>-file)?(?![\w-])(?:\s*\[(?P<rules>[^\]]*)\]?)?")
_EVERY_RULE = "*"
_EVERY_LINE = 0


@dataclass
class Suppressions:
    _silenced: set[tuple[int, str]] = field(default_factory=set)

    @classmethod
    def in_text(cls, text: str) -> Suppressions:
        found = cls()
        for literal in literals(text) if "ddpfix:" in text else ():
            for directive in _DIRECTIVE.finditer(text, literal.start, literal.end) if literal.is_comment else ():
                line = _EVERY_LINE if directive["file"] else text.count("\n", 0, literal.start) + 1
                rules = [_EVERY_RULE] if directive["rules"] is None else directive["rules"].replace(",", " ").split()
                found._silenced.update((line, rule) for rule in rules)
        return found

    @property
    def whole_file(self) -> bool:
        return (_EVERY_LINE, _EVERY_RULE) in self._silenced

    def covers(self, rule: str, line: int) -> bool:
        return any((where, which) in self._silenced for where in (line, _EVERY_LINE) for which in (rule, _EVERY_RULE))
