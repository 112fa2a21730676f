"""Draining a live pipe, so that its recorder never overruns. This module loads no torch."""

import os
import signal
import stat
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO, Self

from torch_rtf.files import AnyPath

_BYTES_PER_READ = 1 << 20
# Over half an hour of six channels at 16 kHz. Past it the sender has to wait.
_MOST_WAITING = 1 << 29
# After a signal, time for what the recorder has already sent to arrive.
_GRACE_SECONDS = 0.25
_POLL_SECONDS = 0.05
_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def _prepare(stream: BinaryIO) -> bool:
    """Returns whether the stream is live, as opposed to a file that can be read again."""
    try:
        descriptor = stream.fileno()
    except (OSError, AttributeError):
        return False
    if stream.isatty():
        raise ValueError("Standard input is a terminal. Pipe raw PCM into it, or name a file.")
    # Loading a large library holds up every thread, and the usual 64 KiB last only 0.3 s.
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        os.set_blocking(descriptor, True)
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _BYTES_PER_READ)
    return not stat.S_ISREG(os.fstat(descriptor).st_mode)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


class LivePipe:
    """Reads a stream on a thread of its own, however slowly it is consumed. A context manager.

    Inside the ``with`` block of the main thread, SIGINT, SIGTERM and SIGHUP raise nothing: they
    end the stream, after all that has arrived. Hand the pipe to :func:`read_pcm`.

    Args:
        stream: A binary stream, such as ``sys.stdin.buffer``.
        backlog: A new file that holds the bytes which wait to be handled. It is removed at the
            end, unless the process is killed or fails partway.
    """

    def __init__(self, stream: BinaryIO, *, backlog: AnyPath | None = None) -> None:
        is_live = _prepare(stream)
        # Unbuffered, since a buffer's lock in a waiting thread would abort Python's exit.
        self._read = getattr(stream, "raw", stream).read
        self._most = _MOST_WAITING if is_live else _BYTES_PER_READ
        self._path = Path(backlog) if backlog and is_live else None
        self._backlog: FileIO | None = None
        self._waiting, self._changed = bytearray(), threading.Condition()
        self._deadline, self._has_ended, self._has_begun = float("inf"), False, False
        self._error: OSError | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            is_main = threading.current_thread() is threading.main_thread()
            for name in _SIGNALS if is_main else ():
                number = getattr(signal, name, None)
                # nohup asks to outlive the terminal.
                if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):
                    stack.callback(signal.signal, number, signal.signal(number, self.stop))
            if self._path:
                if not self._path.parent.exists():
                    self._path.parent.mkdir(parents=True, exist_ok=True)
                    stack.callback(_remove_if_empty, self._path.parent)
                self._backlog = stack.enter_context(FileIO(self._path, "x"))
            self._stack = stack.pop_all()
        threading.Thread(target=self._drain, daemon=True).start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._stack, self._changed:
            self._has_ended = True
            self._changed.notify_all()
            if self._backlog and self._path:
                self._backlog.close()
                if failure and self._has_begun and self._path.stat().st_size:
                    message = f"The raw audio that was not handled is in {self._path}."
                    warnings.warn(message, stacklevel=1)
                else:
                    self._path.unlink(missing_ok=True)

    def stop(self, *_: Any) -> None:
        """End the stream after what has arrived. Safe in a signal handler."""
        self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS)

    def _save(self, data: bytes | bytearray) -> None:
        if self._backlog:
            with suppress(OSError):  # on a full disk the bytes are still in memory
                self._backlog.write(data)

    def _drain(self) -> None:
        try:
            while data := self._read(_BYTES_PER_READ):
                with self._changed:
                    if self._has_ended:
                        break
                    self._waiting += data
                    self._save(data)
                    if time.monotonic() > self._deadline:
                        break
                    self._changed.notify_all()
                    self._changed.wait_for(
                        lambda: len(self._waiting) < self._most or self._has_ended
                    )
        except OSError as error:
            self._error = error
        finally:
            with self._changed:
                self._has_ended = True
                self._changed.notify_all()

    def pieces(self, frame: int, most: int) -> Iterator[bytes]:
        """Up to ``most`` whole frames of ``frame`` bytes at a time, and last any bytes left over.

        A piece stays in the backlog until the next is asked for.
        """
        while True:
            with self._changed:
                while len(self._waiting) < frame and not self._has_ended:
                    self._changed.wait(_POLL_SECONDS)
                    self._has_ended |= time.monotonic() > self._deadline
                size = min(len(self._waiting) // frame, most) * frame or len(self._waiting)
                piece = bytes(self._waiting[:size])
            if not piece:
                break
            yield piece
            with self._changed:
                del self._waiting[:size]
                self._has_begun = True
                if self._backlog and len(self._waiting) < frame * most:
                    self._backlog.seek(0)
                    self._save(self._waiting)
                    self._backlog.truncate()
                self._changed.notify_all()
        if self._deadline < float("inf"):
            warnings.warn("Stopped. Writing what has been heard.", stacklevel=1)
        if self._error:
            raise self._error
