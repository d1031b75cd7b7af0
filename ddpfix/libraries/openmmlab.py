"""mmcv 1.7 and mmengine 0.10."""

from ddpfix.libraries.schema import Library, Role, Wrapper, words
from ddpfix.libraries.torch import DDP, DP

_MMCV_STEPS = words("train_step val_step")
_MMENGINE_STEPS = words("train_step val_step test_step")

LIBRARY = Library(
    {
        "mmcv:MMDataParallel": Wrapper("MMDataParallel", "dp", _MMCV_STEPS, base=DP),
        "mmcv:MMDistributedDataParallel": Wrapper("MMDistributedDataParallel", "ddp", _MMCV_STEPS, base=DDP),
        "mmcv:init_dist": Role.START_GROUP,
        "mmengine:MMDistributedDataParallel": Wrapper(
            "MMDistributedDataParallel", "ddp", _MMENGINE_STEPS | {"detect_anomalous_params", "_run_forward"}, base=DDP
        ),
        "mmengine:MMSeparateDistributedDataParallel": Wrapper(
            "MMSeparateDistributedDataParallel", "ddp", _MMENGINE_STEPS, base=DDP
        ),
        "mmengine:MMFullyShardedDataParallel": Role.LEAVE_ALONE,
        "mmengine:init_dist": Role.START_GROUP,
    }
)
