"""The one error that the codemods raise."""


class EditError(Exception):
    """An edit cannot be made as described."""
