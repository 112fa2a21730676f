"""Compressed audio, decoded once from start to end, which finds its true length."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

# Containers that hold their own audio. Playlists, which name other files or hosts, are left out.
_CONTAINERS = "mov,matroska,ogg,flac,mp3,aac,caf,wv,ape,tta,ac3,eac3,amr,asf,avi,mpegts"
# These state a length. FFmpeg guesses that of the others from their bit rate.
_STATE_THEIR_LENGTH = ("mov", "matroska", "flac", "caf", "wv", "ape", "tta")
# A lossy codec's delay and padding may or may not count towards the stated length.
_PADDING_SECONDS = 0.3


def truncation(path: Path) -> ValueError:
    """The error for a file that ends early."""
    return ValueError(
        f"{path} is truncated or damaged: it holds less audio than its header states. "
        "Copy it again, or rewrite what is left with sox or ffmpeg."
    )


def _unreadable(path: Path) -> ValueError:
    return ValueError(
        f"{path} cannot be read as audio: its header is missing, damaged or of an unknown format. "
        "Send raw PCM on standard input, as - with sample_rate= and channels_in=."
    )


def _audio_stream(container: Any, path: Path) -> Any:
    streams = [each for each in container.streams.audio if each.codec_context]
    if not streams:
        raise ValueError(f"{path} has no audio track that can be decoded.")
    stream = max(streams, key=lambda each: each.codec_context.channels)
    if len(streams) > 1:
        warnings.warn(
            f"{path} has {len(streams)} audio tracks. Only the first with the most channels is "
            f"read: track {streams.index(stream)}, counted from 0.",
            stacklevel=1,
        )
    return stream


def _stated_seconds(container: Any, stream: Any) -> float | None:
    name = container.format.name.split(",")[0]
    # An MP3's optional first frame states both its length and the encoder's delay.
    if name not in _STATE_THEIR_LENGTH and not (name == "mp3" and stream.start_time):
        return None
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:
        return float(container.duration - (container.start_time or 0)) / 1e6
    return None


def _blocks(container: Any, stream: Any, path: Path) -> Iterator[tuple[np.ndarray, int]]:
    """``(sample, channel)`` float32, and its rate."""
    import av

    interleaver = av.AudioResampler("flt")
    try:
        for frame in container.decode(stream):
            for each in interleaver.resample(frame) if frame.format.is_planar else [frame]:
                block = each.to_ndarray().reshape(each.samples, -1)
                if block.dtype.kind != "f":
                    full_scale = 2.0 ** (8 * block.itemsize - 1)
                    block = block / full_scale - (block.dtype.kind == "u")
                yield block.astype(np.float32, copy=False), each.sample_rate
    except av.FFmpegError:
        raise truncation(path) from None
    except ValueError:
        raise _changing(path) from None


def _changing(path: Path) -> ValueError:
    return ValueError(f"{path} changes its rate or channels partway. Split it where it does.")


def decode(path: Path, spool: IO[bytes]) -> tuple[int, int]:
    """Write all of a file's audio to ``spool`` as interleaved float32.

    Returns:
        The sample rate and the number of channels.
    """
    import av

    # Without a name to go by, FFmpeg tells the format by content.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as file:
        try:
            options = {"format_whitelist": _CONTAINERS}
            container = av.open(file, container_options=options)
        except (av.FFmpegError, OSError):
            raise _unreadable(path) from None
        with container:
            stream = _audio_stream(container, path)
            stated, layout, samples = _stated_seconds(container, stream), None, 0
            for block, rate in _blocks(container, stream, path):
                if layout not in (None, (rate, block.shape[1])):
                    raise _changing(path)
                layout, samples = (rate, block.shape[1]), samples + len(block)
                spool.write(block.data)
            name = container.format.name
    if layout is None:
        raise truncation(path) if stated else _unreadable(path)
    missing = 0 if stated is None else round(stated * layout[0]) - samples
    if missing > (0 if name == "flac" else _PADDING_SECONDS * layout[0]):
        raise truncation(path)
    if name.startswith("mov") and -_PADDING_SECONDS * layout[0] < missing < 0:
        spool.truncate(4 * layout[1] * (samples + missing))  # AAC fills up its last frame
    spool.flush()
    return layout
