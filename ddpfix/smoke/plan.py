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
    nodes: int = 1
    may_skip: bool = False
    """The user has named no launch."""

    def gpus(self, launch: Launch) -> int:
        """Of each node."""
        return 1 if launch == "single" else self.ranks

    def nodes_in(self, launch: Launch) -> int:
        return self.nodes if launch == "ddp" else 1

    @property
    def world_size(self) -> int:
        return self.nodes * self.ranks
