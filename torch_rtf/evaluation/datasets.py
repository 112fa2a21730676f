"""Data sets: which recordings there are, and what is known to be true of each."""

import glob
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation.alignment import aligned
from torch_rtf.evaluation.audio import Audio, Cut, Files
from torch_rtf.files import AnyPath
from torch_rtf.io import manifests
from torch_rtf.io.manifests import Record, Sentence
from torch_rtf.io.reading import natural_order, pick_channels
from torch_rtf.io.rttm import read_rttm

_AUDIO = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".m4a", ".mp4", ".aif", ".aiff", ".w64", ".sph")
_TRANSCRIPTS = (".txt", ".stm", ".seglst.json")

Transcript = str | list[Sentence]


class Item(NamedTuple):
    """One recording of a data set, not yet read."""

    name: str
    input: Audio | None
    #: Each channel of each is a source.
    references: tuple[Audio, ...] = ()
    #: Whether the reference's channels are instead one source, as each microphone hears it.
    are_images: bool = False
    transcript: Transcript | Path | None = None
    rttm: Path | list[Segment] | None = None
    array: str | None = None  #: a preset, or a table of the microphones' positions
    groups: dict[str, str] = {}  # noqa: RUF012
    problem: str | None = None  #: why it cannot be scored, where the listing shows that

    @property
    def paths(self) -> list[Path]:
        audio = [each for each in (self.input, *self.references) if each]
        labels = [each for each in (self.transcript, self.rttm) if isinstance(each, Path)]
        return [path for each in audio for path in each.paths] + labels


class Scene(NamedTuple):
    """A recording in memory, with its references at the same rate and length."""

    item: Item
    waveform: Tensor  #: ``(channel, sample)``
    sample_rate: int
    references: Tensor | None = None  #: ``(source, sample)``, or the images
    segments: list[Segment] | None = None
    transcript: Transcript | None = None
    delays: tuple[int, ...] = ()  #: samples by which each reference led the array


class Counterparts(NamedTuple):
    """What a folder holds for one recording."""

    audio: list[Path]
    texts: dict[str, Path]  #: under ``"transcript"`` and ``"rttm"``


def _files_in(folder: Path, suffixes: tuple[str, ...]) -> list[tuple[str, Path]]:
    """Each under its path from the folder, without the suffix. Hidden ones are left out."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder.")
    found = []
    for relative in glob.iglob("**/*.*", root_dir=folder, recursive=True):  # noqa: PTH207
        if suffix := next((each for each in suffixes if relative.lower().endswith(each)), None):
            found.append((Path(relative[: -len(suffix)]).as_posix(), folder / relative))
    return sorted(found, key=lambda pair: natural_order(Path(pair[0])))


def counterparts(folder: Path, names: Collection[str]) -> dict[str, Counterparts]:
    """For each name, ``NAME.wav``, or its sources as ``NAME.SPEAKER.wav`` or ``SPEAKER/NAME.wav``.

    Audio that belongs to none of the names comes under its own.
    """
    found: dict[str, Counterparts] = defaultdict(lambda: Counterparts([], {}))
    whole = set()
    for key, path in _files_in(folder, _AUDIO):
        owners = key, key.rpartition(".")[0], key.partition("/")[2]
        name = next((each for each in owners if each in names), key)
        if name == key and name not in whole:
            whole.add(name)
            found[name].audio.clear()
        if name == key or name not in whole:
            found[name].audio.append(path)
    for kind, suffixes in ("transcript", _TRANSCRIPTS), ("rttm", (".rttm",)):
        for key, path in _files_in(folder, suffixes):
            if key in names:
                found[key].texts[kind] = path
    return dict(found)


def from_folders(
    inputs: AnyPath, references: AnyPath | None = None, *, images: bool = False
) -> list[Item]:
    """The recordings at any depth of a folder, each with the files of the same name in another.

    Args:
        inputs: A folder of array recordings.
        references: A folder of clean audio, ``.txt``, ``.stm`` or ``.rttm`` files.
        images: Whether a reference's channels are one source at each microphone, and not sources.

    Returns:
        An item for each input, and for each reference that has none. Those that do not match
        have a ``problem``.
    """
    listed = _files_in(Path(inputs), _AUDIO)
    if references is not None and not Path(inputs).resolve().is_relative_to(
        inside := Path(references).resolve()
    ):
        listed = [pair for pair in listed if not pair[1].resolve().is_relative_to(inside)]
    if not listed:
        raise ValueError(f"{inputs} holds no audio files.")
    counts = Counter(name for name, _ in listed)
    known = {} if references is None else counterparts(Path(references), counts)
    items = []
    for name, path in dict(listed).items():
        audio, texts = known.pop(name, Counterparts([], {}))
        problem = None
        if counts[name] > 1 or len({each.with_suffix("") for each in audio}) < len(audio):
            problem = f"Several files are named {name}, with different suffixes. Keep one."
        elif references is not None and not (audio or texts):
            problem = f"{references} holds no reference for {path}."
        sources = tuple(Files((each,)) for each in audio)
        labels = texts.get("transcript"), texts.get("rttm")
        items.append(Item(name, Files((path,)), sources, images, *labels, problem=problem))
    return items + [
        Item(name, None, problem=f"{inputs} holds no input for {each.audio[0]}.")
        for name, each in known.items()
    ]


def _paths(folder: Path, cell: object) -> list[Path]:
    """A cell names a file, perhaps as Windows does, or is a pattern such as ``talk.CH*.wav``."""
    text = str(cell).replace("\\", "/")
    matches = [] if (folder / text).exists() else glob.glob(text, root_dir=folder)  # noqa: PTH207
    return sorted((folder / each for each in matches or [text]), key=natural_order)


def _item(record: Record, folder: Path, images: bool) -> Item:
    cells = dict(record)
    first = str(cells.get("input", ["?"])[0]).replace("\\", "/")
    name = str(cells.pop("name", Path(first).with_suffix("").as_posix()))
    try:
        span = [cells.pop("start", 0), cells.pop("duration", None)]
        start, duration = (None if s is None else float(str(s).replace(",", ".")) for s in span)
        if not all(0 <= each < math.inf for each in (start or 0, duration or 0)):
            raise ValueError("its start and duration must be seconds, from 0 up.")
        inputs = [path for cell in cells.pop("input") for path in _paths(folder, cell)]
        if "images" in cells and "reference" not in cells:
            cells["reference"], images = [cells.pop("images")], True
        sources = [path for cell in cells.pop("reference", ()) for path in _paths(folder, cell)]
        transcript, rttm, array = (cells.pop(key, None) for key in ("transcript", "rttm", "array"))
        if isinstance(transcript, list):
            transcript = manifests.sentences_from(transcript)
        elif transcript is not None and (transcript := str(transcript)).endswith(_TRANSCRIPTS):
            transcript = _paths(folder, transcript)[0]
    except KeyError:
        return Item(name, None, problem=f"The row {record} names no input.")
    except ValueError as error:
        return Item(name, None, problem=f"The row of {name} cannot be read: {error}")
    return Item(
        name + f"@{start:g}" * bool(start and "name" not in record),
        Files(tuple(inputs), start or 0, duration),
        tuple(Files((each,), start or 0, duration) for each in sources),
        images,
        transcript,
        rttm and _paths(folder, rttm)[0],
        array and str(table if (table := folder / str(array)).is_file() else array),
        {column: str(value) for column, value in cells.items()},
    )


def _lhotse_items(path: Path, images: bool) -> list[Item]:
    if not find_spec("lhotse"):
        raise ValueError(f"{path} holds Lhotse cuts: pip install 'torch_rtf[lhotse]'")
    from lhotse import load_manifest_lazy

    items = []
    for cut in load_manifest_lazy(path):
        custom = getattr(cut, "custom", None) or {}
        turns = [
            Sentence(max(0, s.start), min(s.end, cut.duration), s.speaker or "", s.text or "")
            for s in sorted(cut.supervisions, key=lambda each: each.start)
        ]
        words: Transcript = turns[0].text if len(turns) == 1 else turns
        items.append(
            Item(
                cut.id,
                Cut(cut),
                (Cut(cut, "target_recording"),) if "target_recording" in custom else (),
                images,
                words if any(each.text for each in turns) else None,
                [Segment(*each[:3]) for each in turns if each.speaker] or None,
                groups={k: str(v) for k, v in custom.items() if isinstance(v, str | int | float)},
            )
        )
    return items


def from_manifest(path: AnyPath, *, images: bool = False) -> list[Item]:
    """The recordings that a CSV file, a JSON Lines file or a set of Lhotse cuts lists.

    Args:
        path: The manifest. Paths in CSV and JSON Lines count from its folder.
        images: As for :func:`from_folders`.
    """
    if not (path := Path(path)).is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    if manifests.is_lhotse(path):
        items = _lhotse_items(path, images)
    else:
        items = [_item(each, path.parent, images) for each in manifests.read_manifest(path)]
    if not items:
        raise ValueError(f"{path} lists no recordings.")
    seen: Counter[str] = Counter()
    for index, item in enumerate(items):
        seen[item.name] += 1
        if seen[item.name] > 1:
            items[index] = item._replace(name=f"{item.name} ({seen[item.name]})")
    return items


def _within(segments: list[Segment], audio: Audio) -> list[Segment]:
    """On the clock of an excerpt."""
    if not isinstance(audio, Files) or (not audio.start and audio.duration is None):
        return segments
    start, stop = audio.start, audio.duration or float("inf")
    moved = (Segment(max(0, a - start), min(stop, b - start), name) for a, b, name in segments)
    return [each for each in moved if each.end > each.start]


def load(item: Item, *, channels: Sequence[int] | None = None, max_delay: float = 0.1) -> Scene:
    """Read an item.

    Args:
        item: From :func:`from_folders` or :func:`from_manifest`.
        channels: The microphones to use, counted from 0.
        max_delay: A reference that leads or lags the array by up to so many seconds is moved.
    """
    if item.problem or item.input is None:
        raise ValueError(item.problem)
    waveform, rate = item.input.read()
    sources = [
        row for a in item.references for x, own in [a.read()] for row in resample(x, own, rate)
    ]
    if item.are_images and len(sources) not in (0, 1, len(waveform)):
        raise ValueError(f"{item.name} has {len(waveform)} channels, but {len(sources)} images.")
    if channels is not None:
        picked = pick_channels(channels, len(waveform), item.name)
        waveform = waveform[picked]
        sources = [sources[each] for each in picked] if item.are_images and sources[1:] else sources
    references, delays = None, tuple[int, ...]()
    if sources:
        references, delays = aligned(sources, waveform[0], rate, max_delay, item.are_images)
    recording, transcript, segments = Path(item.name).name, item.transcript, item.rttm
    if isinstance(transcript, Path):
        transcript = manifests.read_transcript(transcript, recording)
    if isinstance(rttm := segments, Path):
        try:
            segments = read_rttm(rttm, recording)
        except ValueError:  # an excerpt has a name of its own
            segments = read_rttm(rttm, item.input.paths[0].stem)
        segments = _within(segments, item.input)
    assert not isinstance(segments, Path)
    return Scene(item, waveform, rate, references, segments, transcript, delays)
