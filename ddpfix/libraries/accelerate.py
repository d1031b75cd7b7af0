"""Hugging Face accelerate 1.16."""

from ddpfix.libraries.schema import Library, Preparer, Role, each, words
from ddpfix.libraries.torch import DDP

PREPARE = Preparer(ddp=DDP, takes_anything=True)
PREPARE_MODEL = Preparer(ddp=DDP, opt_outs=("evaluation_mode",))

# Signs that `prepare` may return FSDP, a DeepSpeed engine or a compiled model.
OTHER_BACKENDS = ("DeepSpeedPlugin", "FullyShardedDataParallelPlugin", "TorchDynamoPlugin", "deepspeed_plugin",
                  "fsdp_plugin", "dynamo_backend", "dynamo_plugin", "DistributedType.FSDP",
                  "DistributedType.DEEPSPEED")  # fmt: skip
ENGINE_NAMES = words("backward load_checkpoint optimizer save_checkpoint step zero_optimization_stage")
"""Names of DeepSpeed's engine, which code that is written for it uses on what `prepare` returns."""
OTHER_BACKENDS_IN_CONFIG = r"distributed_type:\s*['\"]?(FSDP|DEEPSPEED)|dynamo_backend:\s*(?!['\"]?(NO|no)\b)\S"

_STATE = {
    **each("accelerate", "is_main_process is_local_main_process", Role.IS_MAIN),
    **each("accelerate", "process_index local_process_index", Role.RANK),
    "accelerate:num_processes": Role.WORLD_SIZE,
    "accelerate:use_distributed": Role.IS_DISTRIBUTED,
}

LIBRARY = Library(
    {
        **_STATE,
        "accelerate:Accelerator": Role.LAUNCHING_OBJECT,
        **each("accelerate", "AcceleratorState PartialState", Role.LIBRARY_OBJECT),
        "accelerate:prepare": PREPARE,
        "accelerate:prepare_data_loader": PREPARE,
        "accelerate:prepare_model": PREPARE_MODEL,
        **each("accelerate", "unwrap_model extract_model_from_parallel", Role.UNWRAP),
        "accelerate:get_state_dict": Role.BARE_WEIGHTS,
        "accelerate:save": Role.SAVE,
        **each(
            "accelerate",
            """broadcast broadcast_object_list gather gather_for_metrics gather_object pad_across_processes reduce
            main_process_first wait_for_everyone""",
            Role.OPTIONAL_COLLECTIVE,
        ),
    },
    properties=frozenset(_STATE),
)
