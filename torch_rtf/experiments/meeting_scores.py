"""Scoring a meeting's diarization, tracks and transcript. Needs the ``meeting-scores`` extra."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.diarization.segments import Segment
from torch_rtf.experiments.meetings import Turn
from torch_rtf.metrics import si_sdr

# pyannote's collar is the whole width: 0.25 s on either side of a boundary.
_COLLAR = 0.5
_LEAST_SECONDS = 3
_ASR_RATE, _ASR_BATCH = 16_000, 8


class Diarization(NamedTuple):
    error: float  #: seconds missed, falsely found or confused, overlap included
    speech: float  #: seconds in the reference
    names: dict[str, str]  #: from the reference's speakers to the matching ones that were found
    #: Talkers with under 3 s of speech are left out, found or not. Any stray speaker counts.
    is_count_right: bool


def score_diarization(
    reference: Sequence[Segment], found: Sequence[Segment], seconds: float
) -> Diarization:
    from pyannote import core
    from pyannote.metrics.diarization import DiarizationErrorRate

    annotations = core.Annotation(), core.Annotation()
    for annotation, segments in zip(annotations, (reference, found), strict=True):
        for track, (start, end, speaker) in enumerate(segments):
            annotation[core.Segment(start, end), track] = speaker
    metric, whole = DiarizationErrorRate(collar=_COLLAR), core.Timeline([core.Segment(0, seconds)])
    parts = metric(*annotations, uem=whole, detailed=True)
    names = {true: own for own, true in metric.optimal_mapping(*annotations, uem=whole).items()}
    brief = {name for name, time in annotations[0].chart() if time < _LEAST_SECONDS}
    counted = set(annotations[1].labels()) - {names.get(name) for name in brief}
    is_count_right = len(counted) == len(annotations[0].labels()) - len(brief)
    error = parts["diarization error rate"] * parts["total"]
    return Diarization(error, parts["total"], names, is_count_right)


def gate(
    segments: Sequence[Segment], speaker: str | None, samples: int, sample_rate: int
) -> Tensor:
    flags = torch.zeros(samples, dtype=torch.bool)
    for start, end, name in segments:
        flags[int(start * sample_rate) : int(end * sample_rate)] |= name == speaker
    return flags


def overlap_gains(
    tracks: Tensor,
    gated: Tensor,
    early: Tensor,
    reference: Sequence[Segment],
    names: Sequence[str],
    sample_rate: int,
) -> list[float]:
    """SI-SDR over the gated microphone, for each speaker who overlaps others for half a second."""
    speaks = torch.stack([gate(reference, name, early.shape[-1], sample_rate) for name in names])
    gains = []
    for row, during in enumerate(speaks & (speaks.sum(0) > 1)):
        if during.sum() > sample_rate / 2:
            pair = torch.stack([tracks[row, during], gated[row, during]])
            gains.append(float(-si_sdr(pair, reference=early[row, during][None]).diff()))
    return gains


@cache
def _whisper(name: str, device: torch.device) -> tuple[Any, Any]:
    from transformers import AutoProcessor, WhisperForConditionalGeneration, logging

    logging.set_verbosity_error()
    model: Any = WhisperForConditionalGeneration.from_pretrained(name)
    return AutoProcessor.from_pretrained(name), model.to(device).eval()


def word_errors(
    turns: Sequence[Turn],
    names: Sequence[str],
    tracks: Tensor,
    sample_rate: int,
    model: str,
    device: torch.device,
) -> tuple[int, int]:
    """Errors and reference words, from each turn's own interval of its speaker's track."""
    import jiwer

    processor, whisper = _whisper(model, device)

    def words(text: str) -> str:
        return re.sub(r"\s+", " ", processor.tokenizer.normalize(text.lower())).strip()

    turns = sorted((each for each in turns if words(each.text)), key=lambda each: len(each.speech))
    errors = total = 0
    for first in range(0, len(turns), _ASR_BATCH):
        batch = turns[first : first + _ASR_BATCH]
        clips = [
            tracks[names.index(t.speaker), t.start : t.start + len(t.speech)].cpu() for t in batch
        ]
        clips = [
            resample(each / each.abs().max().clamp(min=1e-9) / 2, sample_rate, _ASR_RATE)
            for each in clips
        ]
        features = processor(
            [each.numpy() for each in clips], sampling_rate=_ASR_RATE, return_tensors="pt"
        )
        # Whisper can loop on noise. No one speaks six tokens a second.
        most = 10 + 6 * len(clips[-1]) // _ASR_RATE
        with torch.inference_mode():
            tokens = whisper.generate(
                features.input_features.to(device),
                language="en",
                task="transcribe",
                max_new_tokens=most,
            )
        heard = [words(each) for each in processor.batch_decode(tokens, skip_special_tokens=True)]
        counts = jiwer.process_words([words(each.text) for each in batch], heard)
        errors += counts.substitutions + counts.deletions + counts.insertions
        total += counts.substitutions + counts.deletions + counts.hits
    return errors, total


def matched_tracks(
    tracks: Tensor, found: Sequence[str], names: Sequence[str], mapping: dict[str, str]
) -> Tensor:
    """One row for each true speaker: silence where none was found."""
    silence = tracks.new_zeros(tracks.shape[-1])
    return torch.stack(
        [tracks[found.index(mapping[n])] if n in mapping else silence for n in names]
    )
