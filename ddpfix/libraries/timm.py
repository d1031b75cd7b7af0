"""timm 1.0."""

from ddpfix.libraries.schema import Collective, Library, Role, Trait, each, keys

LIBRARY = Library(
    {
        **each("timm", "ModelEma ModelEmaV2 ModelEmaV3", Role.OPAQUE_WRAPPER),  # `.module` is a copy
        "timm:unwrap_model": Role.UNWRAP,
        "timm:reduce_tensor": Collective("all_reduce"),
        "timm:distribute_bn": Collective("distribute_bn"),
        **each("timm", "is_global_primary is_local_primary is_primary", Role.IS_MAIN),
    },
    traits={
        Trait.PER_NODE: keys("timm", "is_local_primary"),
        Trait.SETS_DEVICE: keys("timm", "init_distributed_device init_distributed_device_so"),
    },
)
