"""DeepSpeed 0.19. Its engine forwards reads, and averages whatever goes through its `backward`."""

from ddpfix.libraries import torch
from ddpfix.libraries.schema import Collective, Library, Role, Sharder, Trait, collectives, each, keys

ENGINE = Sharder("ZeRO stage 3", wrapper="deepspeed.DeepSpeedEngine", is_engine=True)
STAGE, SHARDING_STAGE = ("zero_optimization", "stage"), 3
"""Where the configuration says what is sharded, and from which value on that includes the weights."""

_PROPERTIES = {
    **each(ENGINE.wrapper, "global_rank local_rank", Role.RANK),
    f"{ENGINE.wrapper}:world_size": Role.WORLD_SIZE,
}

LIBRARY = Library(
    {
        "deepspeed.initialize:": ENGINE,
        "deepspeed:init_distributed": Role.START_GROUP,
        **_PROPERTIES,
        **collectives(ENGINE.wrapper, {name: name for name in ("backward", "save_checkpoint", "step")}),
        f"{ENGINE.wrapper}:save_16bit_model": Collective("save_16bit_model", needs_shards=True),
        # `deepspeed.comm` repeats torch's names, and is often imported as `dist`.
        **collectives("deepspeed.comm", torch.COLLECTIVES, needs_group=True, in_place=True),
        **each("deepspeed.comm", "get_local_rank get_rank", Role.GROUP_RANK),
        "deepspeed.comm:get_world_size": Role.GROUP_SIZE,
        "deepspeed.comm:is_initialized": Role.IS_DISTRIBUTED,
    },
    properties=frozenset(_PROPERTIES),
    traits={
        Trait.GATHERS: keys("deepspeed", "GatheredParameters"),
        Trait.PER_NODE: keys("deepspeed", "get_local_rank local_rank"),
        Trait.SETS_DEVICE: keys("deepspeed", "initialize"),
    },
)
