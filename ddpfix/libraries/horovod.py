"""Horovod 0.28. It wraps no model, and starts no `torch.distributed` group."""

from ddpfix.libraries.schema import Library, Role, Trait, collectives, each, keys

LIBRARY = Library(
    {
        "horovod:init": Role.JOIN_LAUNCH,
        **each("horovod", "rank local_rank", Role.RANK),
        "horovod:size": Role.WORLD_SIZE,
        **collectives(
            "horovod",
            {
                "all_gather": "allgather allgather_async grouped_allgather",
                "all_gather_object": "allgather_object",
                "all_reduce": "allreduce allreduce_async grouped_allreduce",
                "all_to_all": "alltoall",
                "barrier": "barrier",
                "broadcast": "broadcast broadcast_async",
                "broadcast_object_list": "broadcast_object",
                "reduce_scatter": "reducescatter",
            },
        ),
        **collectives(
            "horovod",
            {
                "all_reduce": "allreduce_ allreduce_async_ grouped_allreduce_",
                "broadcast": "broadcast_ broadcast_async_ broadcast_optimizer_state broadcast_parameters",
            },
            in_place=True,
        ),
    },
    traits={Trait.PER_NODE: keys("horovod", "local_rank"), Trait.OWN_GROUP: keys("horovod", "init")},
)
