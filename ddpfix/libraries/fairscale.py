"""fairscale 0.4. Its wrappers forward reads, and unwrapping them does harm."""

from ddpfix.libraries.schema import Library, Role, each

LIBRARY = Library(each("fairscale", "FullyShardedDataParallel ShardedDataParallel", Role.OPAQUE_WRAPPER))
