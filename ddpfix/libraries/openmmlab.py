"""mmcv 1.7 and mmengine 0.10."""

from __future__ import annotations

from ddpfix.libraries.schema import Collective, Library, Role, Trait, Wrapper, collectives, each, keys, words
from ddpfix.libraries.torch import DDP, DP

_MMCV_STEPS = words("train_step val_step")
_MMENGINE_STEPS = words("train_step val_step test_step")
_AVERAGE = Collective("all_reduce", in_place=True, takes_parameters=True)

LIBRARY = Library(
    {
        "mmcv:MMDataParallel": Wrapper(
            "MMDataParallel", _MMCV_STEPS, base=DP, replicates=True, forward_methods=_MMCV_STEPS
        ),
        "mmcv:MMDistributedDataParallel": Wrapper(
            "MMDistributedDataParallel", _MMCV_STEPS, base=DDP, syncs_gradients=True, forward_methods=_MMCV_STEPS
        ),
        "mmcv:init_dist": Role.START_GROUP,
        "mmengine:MMDistributedDataParallel": Wrapper(
            "MMDistributedDataParallel",
            _MMENGINE_STEPS | {"detect_anomalous_params", "_run_forward"},
            base=DDP,
            syncs_gradients=True,
            forward_methods=words("train_step _run_forward"),  # the other steps go straight to the model
        ),
        "mmengine:MMSeparateDistributedDataParallel": Wrapper(
            "MMSeparateDistributedDataParallel", _MMENGINE_STEPS, base=DDP, syncs_gradients=True, wraps_children=True
        ),
        "mmengine:MMFullyShardedDataParallel": Role.OPAQUE_WRAPPER,
        "mmengine:init_dist": Role.START_GROUP,
        **each("mmengine", "get_local_rank get_rank", Role.RANK),
        "mmengine:get_world_size": Role.WORLD_SIZE,
        "mmengine:is_distributed": Role.IS_DISTRIBUTED,
        "mmengine:is_main_process": Role.IS_MAIN,
        **each("mmcv", "allreduce_grads allreduce_params", _AVERAGE),
        "mmengine:all_reduce_params": _AVERAGE,
        **collectives(
            "mmengine",
            {
                "all_reduce": "all_reduce all_reduce_dict",
                "broadcast": "broadcast",
                "broadcast_object_list": "broadcast_object_list",
            },
            in_place=True,
        ),
        **collectives(
            "mmengine",
            {
                "all_gather": "all_gather",
                "all_gather_object": "all_gather_object",
                "barrier": "barrier",
                "broadcast": "sync_random_seed",
                "gather": "gather",
                "gather_object": "collect_results collect_results_cpu collect_results_gpu gather_object",
            },
        ),
    },
    traits={
        Trait.PER_NODE: keys("mmengine", "get_local_rank"),
        Trait.SETS_DEVICE: keys("mmcv", "init_dist") | keys("mmengine", "init_dist"),
    },
)
