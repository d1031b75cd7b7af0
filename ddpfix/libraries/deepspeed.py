"""DeepSpeed 0.19."""

from ddpfix.libraries import torch
from ddpfix.libraries.schema import Library, Role, Trait, collectives, each, keys

LIBRARY = Library(
    {
        "deepspeed:initialize": Role.OPAQUE_WRAPPER,
        "deepspeed:init_distributed": Role.START_GROUP,
        # `deepspeed.comm` repeats torch's names, and is often imported as `dist`.
        **collectives("deepspeed.comm", torch.COLLECTIVES, needs_group=True, in_place=True),
        **each("deepspeed.comm", "get_local_rank get_rank", Role.GROUP_RANK),
        "deepspeed.comm:get_world_size": Role.GROUP_SIZE,
        "deepspeed.comm:is_initialized": Role.IS_DISTRIBUTED,
    },
    traits={
        Trait.PER_NODE: keys("deepspeed.comm", "get_local_rank"),
        Trait.SETS_DEVICE: keys("deepspeed", "initialize"),
    },
)
