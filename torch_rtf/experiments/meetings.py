"""Simulated meetings: who says what when, and how an array hears it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from scipy.signal import butter, sosfiltfilt
from torch import Tensor
from torch.nn.functional import max_pool1d

from torch_rtf.acoustics.propagation import unit_vectors
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation.datasets import Item, Scene
from torch_rtf.experiments.corpus import Utterance
from torch_rtf.experiments.mixing import early_part, noise_gain, spatialise
from torch_rtf.io.manifests import Sentence

_FRAME_SECONDS = 0.01
# Speech is what lies within this many dB of an utterance's loudest frames and above its hiss,
# with the pauses that are shorter than this.
_SPEECH_RANGE_DB, _PAUSE_FRAMES = 30, 31
# Home recordings rumble below this all through their pauses.
_RUMBLE_HZ = 120
_LEAST_SEAT_GAP = 35

Voices = Mapping[str, Sequence[Utterance]]


class Turn(NamedTuple):
    speaker: str
    start: int  #: in samples
    speech: Tensor
    text: str


def _is_speech(speech: Tensor, sample_rate: int) -> tuple[Tensor, int]:
    frame = int(_FRAME_SECONDS * sample_rate)
    high_pass = butter(6, _RUMBLE_HZ, "highpass", fs=sample_rate, output="sos")
    voice = speech.new_tensor(sosfiltfilt(high_pass, speech.numpy()).copy())
    # The differences lift the fricatives, which are weak but are speech.
    power = (voice[1:].square() + voice.diff().square()).unfold(0, frame, frame).mean(-1)
    hiss = min(4 * power.quantile(0.05), 0.1 * power.quantile(0.98))
    loud = (power > max(power.quantile(0.98) * 10 ** (-_SPEECH_RANGE_DB / 10), hiss)).float()
    padded = torch.nn.functional.pad(loud, (_PAUSE_FRAMES - 1, _PAUSE_FRAMES - 1))[None]
    return -max_pool1d(-max_pool1d(padded, _PAUSE_FRAMES, 1), _PAUSE_FRAMES, 1)[0] > 0, frame


def trimmed(utterance: Utterance, sample_rate: int) -> Tensor:
    """Without the silence at either end, and with unit power."""
    speech = utterance.read(sample_rate)
    is_speech, frame = _is_speech(speech, sample_rate)
    first, last = is_speech.nonzero()[[0, -1], 0].tolist()
    speech = speech[max(0, first - 3) * frame : (last + 4) * frame]
    return speech / speech.std()


def reference_segments(turns: Sequence[Turn], sample_rate: int) -> list[Segment]:
    """The turns, split at pauses of over 0.3 s. These labels come from the dry speech's energy."""
    segments = []
    for turn in turns:
        is_speech, frame = _is_speech(turn.speech, sample_rate)
        edges = torch.nn.functional.pad(is_speech.int(), (1, 1)).diff().nonzero().view(-1, 2)
        times = ((turn.start + edges * frame) / sample_rate).tolist()
        segments += [Segment(start, end, turn.speaker) for start, end in times]
    return segments


def cast(voices: Voices, count: int, generator: torch.Generator) -> Voices:
    """``count`` talkers at random. Where the voices are too few, talkers share out a voice."""
    names = [list(voices)[each] for each in torch.randperm(len(voices), generator=generator)]
    if count <= len(names):
        return {name: voices[name] for name in names[:count]}
    shares = -(-count // len(names))
    talkers = [
        (f"{name}.{share + 1}", own)
        for share in range(shares)
        for name in names
        if (own := voices[name][share::shares])
    ]
    if len(talkers) < count:
        raise ValueError(f"The corpus has too few speakers and utterances for {count} talkers.")
    warnings.warn(f"The corpus has {len(names)} voices, so some talkers share one.", stacklevel=1)
    return dict(talkers[:count])


def random_turns(
    voices: Voices,
    seconds: float,
    sample_rate: int,
    generator: torch.Generator,
    overlap: float = 0.15,
) -> list[Turn]:
    """Whole utterances, until ``seconds`` are filled. Everyone speaks before anyone does again.

    Args:
        voices: Each speaker's utterances.
        seconds: About how long the meeting lasts.
        sample_rate: In Hz.
        generator: For the order, the pauses and the levels.
        overlap: The share of the time in which two speak.

    Returns:
        The turns in order of time.
    """

    def uniform() -> float:
        return float(torch.rand((), generator=generator))

    turns: list[Turn] = []
    names, free_at, end, overlapped = list(voices), dict.fromkeys(voices, 0), sample_rate // 2, 0
    offsets = {name: int(uniform() * len(voices[name])) for name in names}
    while end < seconds * sample_rate or len(turns) < len(names):
        if len(turns) % len(names) == 0:
            names = [names[i] for i in torch.randperm(len(names), generator=generator)]
            names = names[::-1] if turns and names[0] == turns[-1].speaker else names
        name = names[len(turns) % len(names)]
        utterance = voices[name][(offsets[name] + len(turns) // len(names)) % len(voices[name])]
        speech = trimmed(utterance, sample_rate) * 10 ** (0.1 * (2 * uniform() - 1))
        start = end + int((0.1 + 0.9 * uniform()) * sample_rate)
        if turns and overlapped < overlap * (end + len(speech) / 2):
            most = min(len(speech), len(turns[-1].speech), 6 * sample_rate) * 0.6
            start = max(end - int(most * (0.3 + 0.7 * uniform())), free_at[name] + sample_rate // 2)
            overlapped += max(0, end - start)
        turns.append(Turn(name, start, speech, utterance.text))
        end = free_at[name] = start + len(speech)
    return turns


def turns_like(
    pattern: Sequence[Segment],
    voices: Voices,
    seconds: float,
    sample_rate: int,
) -> list[Turn]:
    """A real meeting's turn-taking, filled with other speech. Cut sentences have no transcript."""
    names = list(dict.fromkeys(each.speaker for each in pattern))
    if len(names) > len(voices):
        raise ValueError(
            f"The pattern has {len(names)} speakers, but there are {len(voices)} voices."
        )
    roles, used, turns = dict(zip(names, voices, strict=False)), dict.fromkeys(names, 0), []
    streams = {
        n: torch.cat([trimmed(each, sample_rate) for each in voices[roles[n]]]) for n in names
    }
    first = min(each.start for each in pattern)
    for start, end, name in sorted(pattern):
        length = int((min(end - first, seconds) - (start - first)) * sample_rate)
        if length > 0.1 * sample_rate:
            speech = streams[name][(used[name] + torch.arange(length)) % len(streams[name])]
            turns.append(Turn(roles[name], int((start - first + 0.5) * sample_rate), speech, ""))
            used[name] += length
    return turns


def seat_positions(count: int, generator: torch.Generator) -> Tensor:
    """``(seat, 3)`` from the array: 0.9 to 1.4 m away, 10 to 30° up, and at least 35° apart."""
    spare, turn, height, reach = torch.rand(4, count, generator=generator)
    gaps = _LEAST_SEAT_GAP + (360 - count * _LEAST_SEAT_GAP) * spare / spare.sum()
    return unit_vectors(360 * turn[0] + gaps.cumsum(0), 10 + 20 * height) * (
        0.9 + 0.5 * reach[:, None]
    )


class Heard(NamedTuple):
    mixture: Tensor  #: ``(channel, sample)``
    dry: Tensor  #: ``(speaker, sample)``, as a headset would hear it
    early: Tensor  #: ``(speaker, sample)``, the first 50 ms of each response at microphone 0


def hear(
    turns: Sequence[Turn],
    names: Sequence[str],
    rirs: Tensor,
    noise: Tensor,
    snr_db: float,
    sample_rate: int,
) -> Heard:
    """The turns as an array hears them.

    Args:
        turns: Who says what when.
        names: The speakers, in the order of ``rirs``.
        rirs: ``(speaker, channel, tap)``
        noise: ``(channel, sample)``, which sets the length.
        snr_db: At the first microphone.
        sample_rate: In Hz.
    """
    dry, speech = torch.zeros(len(names), noise.shape[-1]), torch.zeros_like(noise)
    for turn in turns:
        dry[names.index(turn.speaker), turn.start : turn.start + len(turn.speech)] += turn.speech
    for source, rir in zip(dry, rirs, strict=True):
        speech += spatialise(source, rir)
    early = spatialise(dry, early_part(rirs[:, :1], sample_rate))[:, 0]
    mixture = speech + noise * noise_gain(speech[0], noise[0], snr_db)
    gain = 0.5 / mixture.abs().max()
    return Heard(mixture * gain, dry * (0.5 / dry.abs().max()), early * gain)


class SimulatedMeeting(NamedTuple):
    #: The mixture, with its segments, its sentences, and each speaker's early sound as references.
    scene: Scene
    names: list[str]
    dry: Tensor  #: ``(speaker, sample)``, as a headset would hear it


def simulate(
    turns: Sequence[Turn],
    names: Sequence[str],
    rirs: Tensor,
    noise: Callable[[int], Tensor],
    snr_db: float,
    sample_rate: int,
    seats: Sequence[int] | None = None,
) -> SimulatedMeeting:
    """A meeting as ``evaluation.Scorer`` takes it, ending a second after its last turn.

    Args:
        turns: From :func:`random_turns` or :func:`turns_like`.
        names: The speakers, in the order of the results.
        rirs: ``(seat, channel, tap)``
        noise: Gives ``(channel, sample)`` for a number of samples.
        snr_db: At the first microphone.
        sample_rate: In Hz.
        seats: Where each turn is spoken. By default each speaker keeps the seat of their number.
    """
    owners = [names.index(each.speaker) for each in turns]
    pairs = list(zip(owners, seats or owners, strict=True))
    places = sorted(set(pairs))
    placed = [t._replace(speaker=str(pair)) for t, pair in zip(turns, pairs, strict=True)]
    samples = max(each.start + len(each.speech) for each in turns) + sample_rate
    speakers, rows = torch.tensor(places).T
    heard = hear(placed, list(map(str, places)), rirs[rows], noise(samples), snr_db, sample_rate)
    dry, early = (torch.zeros(len(names), samples).index_add(0, speakers, x) for x in heard[1:])
    sentences = [
        Sentence(start / sample_rate, (start + len(speech)) / sample_rate, name, text)
        for name, start, speech, text in turns
        if text
    ]
    labels = reference_segments(turns, sample_rate), sentences or None
    scene = Scene(Item("simulated", None), heard.mixture, sample_rate, early, *labels)
    return SimulatedMeeting(scene, list(names), dry)
