"""The two ways in which input can be bad."""


class InputError(Exception):
    """A path, an option or the configuration is wrong, so that nothing can be done."""


class Refused(Exception):
    """One file cannot be read, parsed or written. The text is the cause, without the file's name."""


def cause_of(error: OSError) -> str:
    """The system's words for an error, without its number and path."""
    cause = error.strerror or str(error) or type(error).__name__
    return cause[0].lower() + cause[1:]
