"""Ray Train 2.61."""

from ddpfix.libraries.schema import Collective, Library, Preparer, Role, Trait, collectives, each, keys
from ddpfix.libraries.torch import DDP

LIBRARY = Library(
    {
        "ray.train:prepare_model": Preparer(ddp=DDP, opt_outs=("parallel_strategy",)),
        "ray.train:prepare_data_loader": Role.SAMPLER_PER_LAUNCH,
        "ray.train:get_context": Role.LIBRARY_OBJECT,
        **each("ray", "get_world_rank get_local_rank", Role.RANK),
        "ray:get_world_size": Role.WORLD_SIZE,
        **collectives("ray.train", {"barrier": "barrier", "broadcast": "broadcast_from_rank_zero"}),
        "ray.train.report:": Collective("report"),
    },
    traits={
        Trait.PER_NODE: keys("ray", "get_local_rank"),
        Trait.SETS_DEVICE: keys("ray.train", "TorchTrainer prepare_model"),
    },
)
