"""PyTorch-Ignite 0.5."""

from ddpfix.libraries.schema import Library, Preparer, Role, each
from ddpfix.libraries.torch import DDP, DP

LIBRARY = Library(
    {
        "ignite:auto_model": Preparer(ddp=DDP, dp=DP),
        **each("ignite.distributed", "get_rank get_local_rank", Role.RANK),
        "ignite.distributed:get_world_size": Role.WORLD_SIZE,
        **each("ignite.distributed", "all_gather all_reduce barrier broadcast", Role.OPTIONAL_COLLECTIVE),
    }
)
