"""mmcv 1.7 and mmengine 0.10."""

from ddpfix.libraries.schema import Library, Role, Wrapper, words
from ddpfix.libraries.torch import DDP, DP

_MMCV_STEPS = words("train_step val_step")
_MMENGINE_STEPS = words("train_step val_step test_step")

LIBRARY = Library(
    {
        "mmcv:MMDataParallel": Wrapper("MMDataParallel", _MMCV_STEPS, base=DP, replicates=True),
        "mmcv:MMDistributedDataParallel": Wrapper(
            "MMDistributedDataParallel", _MMCV_STEPS, base=DDP, syncs_gradients=True
        ),
        "mmcv:init_dist": Role.START_GROUP,
        "mmengine:MMDistributedDataParallel": Wrapper(
            "MMDistributedDataParallel",
            _MMENGINE_STEPS | {"detect_anomalous_params", "_run_forward"},
            base=DDP,
            syncs_gradients=True,
        ),
        "mmengine:MMSeparateDistributedDataParallel": Wrapper(
            "MMSeparateDistributedDataParallel", _MMENGINE_STEPS, base=DDP, syncs_gradients=True
        ),
        "mmengine:MMFullyShardedDataParallel": Role.OPAQUE_WRAPPER,
        "mmengine:init_dist": Role.START_GROUP,
    }
)
