"""Writing a repair to the disk."""

from __future__ import annotations

from pathlib import Path

from ddpfix.fixing.repair import Repair
from ddpfix.project import signals
from ddpfix.project.writing import WriteError, replace_together, require_writable


def save(repair: Repair, written: list[Path], *, dry_run: bool) -> dict[Path, str]:
    """Write each group of files that can be written, and take the others out of `repair`. Returns the errors.

    `written` grows as files change. A signal waits for the group in hand, so the list is true after an interrupt too.
    A dry run writes nothing, but meets the errors that can be foreseen.
    """
    errors: dict[Path, str] = {}
    unwritten: set[Path] = set()
    for group in repair.replacements():
        try:
            if dry_run:
                require_writable(group)
                continue
            with signals.deferred():
                replace_together(group)
                written += (file.path for file in group)
        except WriteError as error:
            tied = ", ".join(other.path.name for other in group if other.path != error.path)
            errors[error.path] = f"cannot be written: {error}" + (
                f"; its fixes in {tied} are left out too" if tied else ""
            )
            unwritten.update(other.path for other in group)
    if unwritten:
        repair.give_up(unwritten)
    return errors
