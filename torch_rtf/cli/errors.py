"""Telling the user what went wrong."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

#: What bad input raises. Anything else is a fault of ours.
USER_ERRORS = (ValueError, TypeError, OSError, MemoryError)


def say(text: str, stream: TextIO | None = None) -> None:
    """Prints, unless nobody listens any more: a closed pipe or terminal must not end the work."""
    try:
        print(text, file=stream, flush=True)
    except OSError:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), (stream or sys.stdout).fileno())


def _explained(error: BaseException) -> str:
    text = " ".join(str(error).split())
    # torch's allocators raise RuntimeError.
    if isinstance(error, MemoryError) or "allocate memory" in text or "out of memory" in text:
        return "Out of memory. Close other programs, or pick fewer channels with channels=."
    if isinstance(error, USER_ERRORS):
        return str(error) or type(error).__name__
    return f"Unexpected {type(error).__name__}: {text}. TORCH_RTF_DEBUG=1 shows where."


def report(message: object) -> None:
    """One line on standard error, after the traceback if TORCH_RTF_DEBUG is set."""
    if isinstance(message, Exception) and not isinstance(message, Warning):
        if os.environ.get("TORCH_RTF_DEBUG", "0") not in ("", "0"):
            say("".join(traceback.format_exception(message)).rstrip(), sys.stderr)
        message = _explained(message)
    say(f"torch-rtf: {message}", sys.stderr)


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Makes errors name the file that they concern, unless they already do."""
    try:
        yield
    except Exception as error:
        if isinstance(error, USER_ERRORS) and str(subject) in str(error):
            raise
        raise ValueError(f"{subject}: {_explained(error)}") from error
