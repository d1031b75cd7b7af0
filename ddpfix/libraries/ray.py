"""Ray Train 2.61."""

from ddpfix.libraries.schema import Library, Preparer, Role, each
from ddpfix.libraries.torch import DDP

LIBRARY = Library(
    {
        "ray.train:prepare_model": Preparer(ddp=DDP, opt_outs=("parallel_strategy",)),
        "ray.train:get_context": Role.LIBRARY_OBJECT,
        **each("ray", "get_world_rank get_local_rank", Role.RANK),
        "ray:get_world_size": Role.WORLD_SIZE,
    }
)
