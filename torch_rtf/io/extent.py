"""How much audio a file holds. Headers are often wrong, so the file's size is the judge."""

import re
from io import FileIO
from pathlib import Path

import soundfile

from torch_rtf.io.decoding import truncation

#: Bytes in a sample of each uncompressed encoding.
WIDTHS = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
WIDTHS |= dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 1)

# libsndfile reads what is there, and only logs that the header promised more. The log has a
# limited length, so the size of the whole file stands in where that of its audio fell off the end.
_SIZES = [
    re.compile(rf"^\s*(?:{names})\s*: (\d+)(?: \(should be (\d+)\))?$", re.MULTILINE)
    for names in ("riff", "data|SSND|Data Size", "RIFF|RIFX|FORM|Riff size")
]
# Recorders that write to a pipe put one of these in place of a size that they cannot know.
_UNKNOWN_SIZES = (range(0x7F000000, 0x80010000), range(0xFFFF0000, 0x100000000))
_CHUNK_NAME = re.compile(rb"[A-Za-z_(\xa9][\w ()-]{3}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_FILE_STARTS = (b"RIFF", b"RF64", b"FORM", b".snd", b"caff")
_MOST_PADDING = 1 << 16
_W64_SIZES = re.compile(r"^riff : \d+$.*^data : (\d+)$", re.MULTILINE | re.DOTALL)
_W64_CHUNK_HEADER = 24


def concatenation(path: Path) -> ValueError:
    """The error for files that were joined byte by byte."""
    return ValueError(f"{path} is several audio files in a row. Join the originals with sox.")


def is_truncated(file: soundfile.SoundFile, raw: FileIO) -> bool:
    """Whether the header states more audio than there is."""
    if file.format == "NIST":
        raw.seek(0)
        count = re.search(rb"sample_count -i (\d+)", raw.read(1024))
        return count is not None and int(count[1]) > file.frames
    log = file.extra_info
    if counts := re.search(r"Calculated frame count (\d+) does not match .* of (\d+)", log):
        return int(counts[1]) < int(counts[2]) < 1 << 62
    found = next(filter(None, (each.search(log) for each in _SIZES)), None)
    if found is None or found[2] is None:
        return False
    promised = int(found[1])
    is_unknown = promised >= 1 << 62 or any(promised in each for each in _UNKNOWN_SIZES)
    return promised > int(found[2]) and not is_unknown


def _is_metadata(raw: FileIO, start: int, size: int, container: str, path: Path) -> bool:
    """Whether chunks, tags or padding fill the file from ``start`` on."""
    length, position = 12 if container == "CAF" else 8, start
    while position < size:
        raw.seek(position)
        head = raw.read(length + 1)
        if head[:1] == b"\0" and head[1:2].isalpha():  # chunks start at even positions
            head, position = head[1:], position + 1
        if head.startswith(_FILE_STARTS):
            raise concatenation(path)
        if head.startswith(_TAGS) and size - position < 1 << 24:
            return True
        stated = int.from_bytes(head[4:length], "big" if container in ("AIFF", "CAF") else "little")
        if not _CHUNK_NAME.match(head):
            break
        if position + length + stated > size + 1:
            return size - position <= _MOST_PADDING  # a last chunk that was cut short
        position += length + stated
    if size - position > _MOST_PADDING:
        return False
    raw.seek(min(position, size))
    return position > start + 1 or not any(raw.readall())


def uncompressed_extent(
    file: soundfile.SoundFile, raw: FileIO, size: int, path: Path
) -> tuple[int, int]:
    """The byte at which the audio starts, and how many samples follow it."""
    file.seek(0)
    start, frame = raw.tell(), WIDTHS[file.subtype] * file.channels
    end = start + file.frames * frame
    # libsndfile takes the chunks after a Wave64 file's audio for more audio.
    sizes = file.format == "W64" and _W64_SIZES.search(file.extra_info)
    if sizes and 0 < (stated := (int(sizes[1]) - _W64_CHUNK_HEADER) // frame) <= file.frames:
        return start, stated
    if size - end < max(frame, 2):
        if is_truncated(file, raw):
            raise truncation(path)
        return start, file.frames
    if file.frames and _is_metadata(raw, end, size, file.format, path):
        return start, file.frames
    # Past 4 GiB a 32-bit size wraps around, which moves the end by whole multiples of that.
    samples = -(-(end - start + ((size - end) >> 32 << 32)) // frame)
    if size - start - samples * frame >= 0 and _is_metadata(
        raw, start + samples * frame, size, file.format, path
    ):
        return start, samples
    return start, (size - start) // frame


def flac_ends_as_stated(file: soundfile.SoundFile, raw: FileIO, size: int) -> bool:
    """Whether decoding the last stated sample takes the decoder to the end of the file."""
    if not 0 < file.frames < 1 << 36:
        return False
    try:
        file.seek(file.frames - 1)
    except soundfile.LibsndfileError:
        return False
    return is_at_end(raw, size)


def is_at_end(raw: FileIO, size: int) -> bool:
    """Whether no more than an ID3 tag is left to read."""
    return raw.tell() >= size - 128
