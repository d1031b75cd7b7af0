"""Lightning 2.6."""

from ddpfix.libraries.schema import Library, Role, Trait, each, keys

LIBRARY = Library(
    {
        **each("lightning", "Fabric", Role.LIBRARY_OBJECT),
        **each("lightning", "setup setup_module setup_dataloaders", Role.OPAQUE_WRAPPER),
        **each("lightning_fabric", "Fabric", Role.LIBRARY_OBJECT),
        **each("lightning_fabric", "setup setup_module setup_dataloaders", Role.OPAQUE_WRAPPER),
    },
    traits={Trait.SETS_DEVICE: keys("lightning", "Fabric Trainer")},
)
