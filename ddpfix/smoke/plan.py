"""What is to be rehearsed."""

from __future__ import annotations

from dataclasses import dataclass

from ddpfix.findings import Launch


@dataclass(frozen=True)
class Plan:
    script: str
    """A path, or the name of a module."""
    is_module: bool
    arguments: tuple[str, ...]
    launches: tuple[Launch, ...]
    ranks: int
    batches: int
    timeout: float
    """Seconds, for each launch."""

    def gpus(self, launch: Launch) -> int:
        return 1 if launch == "single" else self.ranks
