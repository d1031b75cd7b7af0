"""Wrappers that forward reads or hold a copy, and launchers that wrap nothing. Unwrapping them does harm."""

from ddpfix.libraries.schema import Library, Role, each

LIBRARY = Library(
    {
        "deepspeed:initialize": Role.OPAQUE_WRAPPER,
        "deepspeed:init_distributed": Role.START_GROUP,
        **each("fairscale", "FullyShardedDataParallel ShardedDataParallel", Role.OPAQUE_WRAPPER),
        **each("lightning", "Fabric", Role.LIBRARY_OBJECT),
        **each("lightning", "setup setup_module setup_dataloaders", Role.OPAQUE_WRAPPER),
        **each("lightning_fabric", "Fabric", Role.LIBRARY_OBJECT),
        **each("lightning_fabric", "setup setup_module setup_dataloaders", Role.OPAQUE_WRAPPER),
        **each("timm", "ModelEma ModelEmaV2 ModelEmaV3", Role.OPAQUE_WRAPPER),
        "timm:unwrap_model": Role.UNWRAP,
        "horovod:init": Role.JOIN_LAUNCH,
        **each("horovod", "rank local_rank", Role.RANK),
        "horovod:size": Role.WORLD_SIZE,
        **each("horovod", "allgather allgather_object allreduce barrier broadcast_object", Role.OPTIONAL_COLLECTIVE),
    }
)
