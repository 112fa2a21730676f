"""Telling the user what went wrong."""

import sys

#: What bad input raises. Anything else is a fault of ours, and keeps its traceback.
USER_ERRORS = (ValueError, TypeError, OSError, MemoryError)


def report(message: object, about: str = "") -> None:
    """``about`` names the file, unless the message already does."""
    text = str(message) or type(message).__name__
    print(f"torch-rtf: {text if about in text else f'{about}: {text}'}", file=sys.stderr)
