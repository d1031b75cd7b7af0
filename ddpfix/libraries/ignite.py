"""PyTorch-Ignite 0.5."""

from ddpfix.libraries.schema import Library, Preparer, Role, Trait, collectives, each, keys
from ddpfix.libraries.torch import DDP, DP

LIBRARY = Library(
    {
        "ignite:auto_model": Preparer(ddp=DDP, dp=DP),
        "ignite:auto_dataloader": Role.LOADER_PER_LAUNCH,
        **each("ignite.distributed", "get_rank get_local_rank", Role.RANK),
        "ignite.distributed:get_world_size": Role.WORLD_SIZE,
        **collectives("ignite.distributed", {op: op for op in ("all_gather", "barrier", "broadcast")}),
        **collectives("ignite.distributed", {"all_reduce": "all_reduce"}, in_place=True),
    },
    traits={
        Trait.PER_NODE: keys("ignite.distributed", "get_local_rank"),
        Trait.SETS_DEVICE: keys("ignite.distributed", "Parallel initialize spawn"),
    },
)
