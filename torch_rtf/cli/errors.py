"""Telling the user what went wrong."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: What bad input raises. Anything else is a fault of ours, and keeps its traceback.
USER_ERRORS = (ValueError, TypeError, OSError, MemoryError)


def report(message: object) -> None:
    print(f"torch-rtf: {str(message) or type(message).__name__}", file=sys.stderr)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Makes errors name the file that they concern, unless they already do."""
    try:
        yield
    except USER_ERRORS as error:
        if str(subject) in str(error):
            raise
        raise ValueError(f"{subject}: {str(error) or type(error).__name__}") from error
