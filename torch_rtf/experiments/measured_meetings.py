"""The ``meetings`` experiment: three to five talkers in a measured room, in babble."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import torch

from torch_rtf.diarization.segments import Segment
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import Utterance
from torch_rtf.experiments.measured import IN_LINE, RATE, MeasuredRoom, Split
from torch_rtf.experiments.meetings import Turn, Voices
from torch_rtf.experiments.mixing import Noise, excerpt, generator_for
from torch_rtf.io import read_rttm, write_audio, write_rttm
from torch_rtf.io.manifests import Record, as_seglst

CONDITIONS = ("sentences", "turn-taking", "short replies", "in line", "seat change")
SCENES = {"quick": len(CONDITIONS), "full": 10 * len(CONDITIONS)}
_SECONDS, _SNR_DB, _SENSOR_NOISE_DB = 60, (5, 15), -30
_REPLIES, _REPLY_SECONDS = 10, (0.4, 1.2)
# A longer sentence would leave a minute few turns. Untranscribed speech is cut into pieces.
_LONGEST_SENTENCE, _PIECE_SECONDS = 12, 5


def _uniform(low: float, high: float, generator: torch.Generator) -> float:
    return float(torch.empty(()).uniform_(low, high, generator=generator))


def _sentences(voice: list[Utterance]) -> list[Utterance]:
    found = []
    for each in voice:
        seconds = len(each.read(RATE)) / RATE
        if not each.text:
            edges = torch.linspace(0, seconds, max(1, round(seconds / _PIECE_SECONDS)) + 1).tolist()
            found += [each._replace(span=span) for span in pairwise(edges)]
        elif seconds <= _LONGEST_SENTENCE:
            found.append(each)
    return found or voice


def _excerpt_of(pattern: list[Segment], generator: torch.Generator) -> list[Segment]:
    """A minute of a real meeting in which three people or more speak for 3 s each."""
    for _ in range(1000):
        first = _uniform(0, max(each.end for each in pattern) - _SECONDS, generator)
        cut = (Segment(max(a, first), min(b, first + _SECONDS), name) for a, b, name in pattern)
        own = [each for each in cut if each.end > each.start]
        names = {each.speaker for each in own}
        if sum(sum(b - a for a, b, n in own if n == name) > 3 for name in names) >= 3:
            return own
    raise ValueError("split.turns holds no minute in which three people speak.")


def _with_replies(turns: list[Turn], voices: Voices, generator: torch.Generator) -> list[Turn]:
    """Someone else says a word or two. They have no transcript, so the meeting has none."""
    turns, end = [each._replace(text="") for each in turns], turns[-1].start + len(turns[-1].speech)
    for _ in range(_REPLIES):
        length = int(_uniform(*_REPLY_SECONDS, generator) * RATE)
        start = int(_uniform(0, end - length, generator))
        near = range(start - RATE, start + length + RATE)
        busy = {
            t.speaker for t in turns if t.start < near.stop and t.start + len(t.speech) > near.start
        }
        if free := [name for name in voices if name not in busy]:
            name = free[int(_uniform(0, len(free), generator))]
            speech = meetings.trimmed(voices[name][0], RATE)
            loudest = max((excerpt(speech, length, generator) for _ in range(3)), key=torch.std)
            fade = (torch.linspace(0, torch.pi, length).sin() * 10).clamp(0, 1)
            turns.append(Turn(name, start, loudest * fade, ""))
    return sorted(turns, key=lambda each: each.start)


def _in_line(room: MeasuredRoom, count: int, generator: torch.Generator) -> list[int]:
    """Two seats in one direction, and the rest in others."""
    for seat in torch.randperm(len(room.seats), generator=generator).tolist():
        if behind := [n for n, gap in enumerate(room.gaps(seat)) if gap < IN_LINE and n != seat]:
            return room.seats_apart(count, generator, [seat, behind[-1]])
    raise ValueError(f"{room.name} has no two seats in one direction.")


def _seat_of_each_turn(turns: list[Turn], names: list[str], swaps: bool) -> list[int]:
    """The first two to speak change places after everyone has spoken."""
    seats = [names.index(each.speaker) for each in turns]
    half = max(len(names), len(turns) // 2)
    return [1 - s if swaps and n >= half and s < 2 else s for n, s in enumerate(seats)]


def write_scene(split: Split, index: int, folder: Path) -> Record:
    """The mixture, its labels, and each talker's first 50 ms at the first microphone."""
    generator = generator_for("meetings", split.speech, index)
    take, kind = divmod(index, len(CONDITIONS))
    condition = CONDITIONS[kind]
    rooms = [r for r in split.measured_rooms if condition == "in line" or r.has_corners]
    room, count = rooms[take % len(rooms)], 3 + take // len(rooms) % (2 if kind == 4 else 3)
    if condition == "turn-taking":
        pattern = _excerpt_of(read_rttm(split.folder / split.turns), generator)
        count = len({each.speaker for each in pattern})
    seats = (
        _in_line(room, count, generator)
        if condition == "in line"
        else room.seats_apart(count, generator)
    )
    voices = meetings.cast(split.voices, len(seats), generator)
    if condition == "turn-taking":
        turns = meetings.turns_like(pattern, voices, _SECONDS, RATE)
    else:
        voices = {name: _sentences(list(own)) for name, own in voices.items()}
        turns = meetings.random_turns(voices, _SECONDS, RATE, generator)
    if condition == "short replies":
        turns = _with_replies(turns, voices, generator)
    names = list(dict.fromkeys(each.speaker for each in turns))
    babble = Noise(len(room.background), _SENSOR_NOISE_DB, split.noise_recording("babble"))
    scene = meetings.simulate(
        turns,
        names,
        room.seats[seats[: len(names)]],
        partial(babble.heard, room.background, generator=generator),
        _uniform(*_SNR_DB, generator),
        RATE,
        _seat_of_each_turn(turns, names, condition == "seat change"),
    ).scene
    name = f"{index:03}-{condition.replace(' ', '-')}"
    assert scene.references is not None and scene.segments is not None
    write_audio(folder / "inputs" / f"{name}.flac", scene.waveform, RATE)
    write_audio(folder / "references" / f"{name}.flac", scene.references, RATE)
    write_rttm(folder / "references" / f"{name}.rttm", name, scene.segments)
    return {
        "name": name,
        "input": f"inputs/{name}.flac",
        "reference": f"references/{name}.flac",
        "rttm": f"references/{name}.rttm",
        "transcript": as_seglst(scene.transcript, name)
        if isinstance(scene.transcript, list)
        else None,
        "array": str(room.array),
        "condition": condition,
        "room": room.name,
        "talkers": len(names),
    }
