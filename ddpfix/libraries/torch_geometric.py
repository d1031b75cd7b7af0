"""PyTorch Geometric 2.8."""

from ddpfix.libraries.schema import Library, Role, Wrapper, each, words
from ddpfix.libraries.torch import DP

LIBRARY = Library(
    {
        "torch_geometric:DataParallel": Wrapper(
            "DataParallel", words("exclude_keys follow_batch src_device"), base=DP, replicates=True
        ),
        **each("torch_geometric", "DataListLoader DataLoader", Role.LOADER),
    }
)
