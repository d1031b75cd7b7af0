"""The global random generators: what seeds them, and what draws from them."""

from ddpfix.libraries.schema import words

_ALL = ("numpy", "random", "torch")
SEEDERS: dict[str, tuple[str, ...]] = {
    "numpy.random.seed": ("numpy",),
    "random.seed": ("random",),
    **dict.fromkeys(words("torch.manual_seed torch.random.manual_seed torch.seed torch.set_rng_state"), ("torch",)),
    **dict.fromkeys(words("torch.cuda.manual_seed torch.cuda.manual_seed_all"), ()),
    **dict.fromkeys(words("accelerate.utils.set_seed transformers.set_seed"), _ALL),
    **dict.fromkeys(words("lightning.seed_everything pytorch_lightning.seed_everything"), _ALL),
}
"""With the packages whose generators on the CPU each one seeds."""
SEEDER_NAMES = frozenset(dotted.rpartition(".")[2] for dotted in SEEDERS)

NOISE = words("torch.rand torch.rand_like torch.randn torch.randn_like")
"""Their arguments give only the shape."""
OWN_GENERATORS = words("numpy.random.RandomState numpy.random.default_rng random.Random random.SystemRandom")
DRAWS = (
    *("numpy.random.", "random.", "torch.bernoulli", "torch.distributions.", "torch.multinomial", "torch.normal"),
    *("torch.rand", "torch.utils.data.random_split"),
)
"""The starts of the names that draw."""
