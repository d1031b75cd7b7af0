"""super-gradients 3.1 to 3.7."""

from ddpfix.libraries.schema import Library, LoaderFactory, Role

LIBRARY = Library(
    {
        "super_gradients.training.dataloaders:*": LoaderFactory("dataloader_params"),
        "super_gradients:setup_device": Role.JOIN_LAUNCH,
        "super_gradients:unwrap_model": Role.UNWRAP,
    }
)
