"""Errors that the user can put right. The command line prints these as one message, with no traceback."""


class InputError(ValueError):
    """An argument or a file cannot be used. The message names it and says why."""


class CheckpointError(InputError):
    """A model cannot be found, fetched or read."""


class NonFiniteImageError(InputError):
    """An image is NaN or infinite even in float32, so it has no bytes to stand for it."""


class UnreadableImageError(InputError):
    """An image, or the folder or archive that holds it, cannot be read."""


def printable(text: str) -> str:
    """A file's name, or text from inside it, may hold a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
