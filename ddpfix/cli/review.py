"""`ddpfix apply -i`: a question for each fix."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import click
from rich.console import Console
from rich.text import Text

from ddpfix.fixing import CheckResult, FixGroup, Repair, edited_texts, fix_groups
from ddpfix.report.fixes import FixView
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import LocatedFinding
from ddpfix.report.terminal import show_block, show_sentence

_ANSWERS = {"y": "yes", "n": "no", "a": "all", "q": "quit"}
_HELP = "`y` makes this fix, `n` skips it, `a` makes it and all the rest, `q` stops and keeps those accepted."


@dataclass
class Review:
    console: Console
    _answer_for_all: str | None = None
    """An `a` or a `q` holds for the projects that follow, too."""

    def repair(self, check_result: CheckResult, *, unsafe: bool) -> Repair:
        """Ask about each fix that passes its checks, and make those that are accepted."""
        whole = Repair.start(check_result)
        with ProgressBar("Verifying") as progress:
            offered = whole.make(fix_groups(check_result.findings, unsafe=unsafe), progress)
        accepted: list[FixGroup] = []
        for number, group in enumerate(offered, 1):
            answer = self._answer_for_all
            if answer is None:
                self._show(check_result, accepted, group)
                answer = self._ask(f"Make this fix? ({number} of {len(offered)})")
            if answer in ("a", "q"):
                self._answer_for_all = answer
            if answer in ("a", "y"):
                accepted.append(group)
        if accepted == offered:
            return whole
        part = Repair(check_result, check_result, dropped=whole.dropped)
        with ProgressBar("Verifying") as progress:
            part.make(accepted, progress)
        return part

    def _show(self, check_result: CheckResult, accepted: list[FixGroup], group: FixGroup) -> None:
        """The diff is against the fixes accepted so far, so that a helper appears with the first that needs it."""
        project = check_result.project
        earlier = [fix for other in accepted if not other.paths.isdisjoint(group.paths) for fix in other.fixes]
        before, after = (project.edited(edited_texts(project, fixes)) for fixes in (earlier, earlier + group.fixes))
        fixed = [LocatedFinding(finding, project) for finding in group.findings]
        show_block(self.console, FixView("fix", fixed, group.paths, before, after))

    def _ask(self, question: str) -> str:
        choices = ", ".join(f"[{letter}]{word[1:]}" for letter, word in _ANSWERS.items())
        while True:
            self.console.print(Text.assemble((question, "bold"), f" {choices}: "), end="", soft_wrap=True)
            try:
                line = sys.stdin.readline()
            except KeyboardInterrupt:
                self.console.line()
                show_sentence(self.console, "Nothing was written.")
                raise click.Abort from None
            self.console.line(1 if sys.stdin.isatty() and line else 2)
            reply = line.strip().lower() if line else "q"
            if reply in _ANSWERS or reply in _ANSWERS.values():
                return reply[0]
            show_sentence(self.console, _HELP, style="")
