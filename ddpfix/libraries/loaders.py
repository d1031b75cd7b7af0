"""Loaders of other libraries that derive from torch's, and hand their keywords on to it."""

from ddpfix.libraries.schema import Library, Role, each

LIBRARY = Library(
    {**each("monai", "DataLoader ThreadDataLoader", Role.LOADER), "torchdata:StatefulDataLoader": Role.LOADER}
)
