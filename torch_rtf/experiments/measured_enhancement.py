"""The ``enhancement`` experiment: one talker in a measured room, with no lead-in."""

from pathlib import Path

import torch
from torch import Tensor

from torch_rtf.experiments.corpus import Utterance
from torch_rtf.experiments.measured import RATE, MeasuredRoom, Split
from torch_rtf.experiments.meetings import trimmed
from torch_rtf.experiments.mixing import (
    Noise,
    early_part,
    excerpt,
    generator_for,
    noise_gain,
    spatialise,
)
from torch_rtf.io import write_audio
from torch_rtf.io.manifests import Record

CONDITIONS = ("babble", "chatting", "dishes", "second talker", "reverberation")
#: Seconds, or ``None`` for a whole sentence. Each room gets each in turn.
_LENGTHS = (None, 1.2, None, 3, None, 20)
_LONGEST_SECONDS, _LONGEST_SENTENCE = 60, 12
SCENES = {"quick": len(CONDITIONS), "full": len(CONDITIONS) * len(_LENGTHS) * 3}
_SNR_DB, _SECOND_TALKER_DB, _SENSOR_NOISE_DB = (0, 8), 5, 45
# The second talker joins after this share of the clip, or after so many seconds.
_ALONE = 0.3, 3


def _stream(voice: list[Utterance], samples: int, generator: torch.Generator) -> Tensor:
    """From a sentence's start, going round if the voice has too little."""
    order = torch.randperm(len(voice), generator=generator)
    speech = torch.cat([trimmed(voice[each], RATE) for each in order])
    return speech.repeat(-(-samples // len(speech)))[:samples]


def _talk(
    voice: list[Utterance], seconds: float | None, generator: torch.Generator
) -> tuple[Tensor, str]:
    if seconds is not None:
        return _stream(voice, int(seconds * RATE), generator), ""
    utterance = voice[int(torch.randint(len(voice), (), generator=generator))]
    speech = trimmed(utterance, RATE)
    if not utterance.text:
        longest = _LONGEST_SENTENCE * (0.3 + 0.7 * float(torch.rand((), generator=generator)))
        speech = speech[: int(longest * RATE)]
    return speech, utterance.text


def _interference(
    condition: str,
    split: Split,
    room: MeasuredRoom,
    seat: int,
    others: list[list[Utterance]],
    samples: int,
    generator: torch.Generator,
) -> Tensor:
    """``(channel, sample)``, of any level."""
    aside = room.seats[room.seats_apart(2, generator, [seat])[-1]]
    if condition == "second talker":
        alone = int(min(_ALONE[0] * samples, _ALONE[1] * RATE))
        dry = _stream(others[0], samples - alone, generator)
        return spatialise(torch.cat([dry.new_zeros(alone), dry]), aside)
    if condition == "chatting":
        longer = samples + RATE
        streams = [torch.cat([trimmed(each, RATE) for each in voice]) for voice in others]
        talks = zip(streams, room.background, strict=False)
        heard = [spatialise(excerpt(dry, longer, generator), rir) for dry, rir in talks]
        return torch.stack(heard).sum(0)[:, RATE:]
    rirs = room.background
    if condition == "dishes":
        corner = int(torch.randint(len(rirs), (), generator=generator))
        rirs = (rirs[corner] if room.has_corners else aside)[None]
    return Noise(len(rirs), -200, split.noise_recording(condition)).heard(rirs, samples, generator)


def write_scene(split: Split, index: int, folder: Path) -> Record:
    """The mixture, and as its reference the talker's first 50 ms at each microphone."""
    generator = generator_for("enhancement", split.speech, index)
    take, kind = divmod(index, len(CONDITIONS))
    round_, place = divmod(take, len(split.rooms))
    condition, room = CONDITIONS[kind], split.measured_rooms[place]
    seconds = _LENGTHS[round_ % len(_LENGTHS)]
    if seconds == _LENGTHS[-1] and place == kind % len(split.rooms):
        seconds = _LONGEST_SECONDS
    voices = list(split.voices.values())
    voice, *others = (voices[i] for i in torch.randperm(len(voices), generator=generator)[:5])
    dry, text = _talk(voice, seconds, generator)
    (seat,) = room.seats_apart(1, generator)
    mixture = speech = spatialise(dry, room.seats[seat])
    if condition != "reverberation":
        noise = _interference(condition, split, room, seat, others, len(dry), generator)
        snr_db = float(torch.empty(()).uniform_(*_SNR_DB, generator=generator))
        snr_db = _SECOND_TALKER_DB if condition == "second talker" else snr_db
        mixture = speech + noise * noise_gain(speech[0], noise[0], snr_db)
    hiss = torch.randn(speech.shape, generator=generator)
    mixture = mixture + hiss * noise_gain(speech[0], hiss[0], _SENSOR_NOISE_DB)
    images = spatialise(dry, early_part(room.seats[seat], RATE))
    gain, name = 0.5 / mixture.abs().max(), f"{index:03}-{condition.replace(' ', '-')}"
    write_audio(folder / "inputs" / f"{name}.flac", gain * mixture, RATE)
    write_audio(folder / "images" / f"{name}.flac", gain * images, RATE)
    return {
        "name": name,
        "input": f"inputs/{name}.flac",
        "images": f"images/{name}.flac",
        "transcript": text,
        "array": str(room.array),
        "condition": condition,
        "length": f"{seconds:g} s" if seconds else "a sentence",
        "room": room.name,
        "target": f"0-{min(_ALONE[0] * len(dry) / RATE, _ALONE[1]):.2f}",
    }
