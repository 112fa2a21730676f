"""What the diarizer's tests share."""

import pytest
import torch

pytest.importorskip("pyroomacoustics")
pytest.importorskip("pyannote.metrics")

from tests.meeting.scene import RATE
from torch_rtf import Diarizer, SpatialDictionary
from torch_rtf.experiments import meetings
from torch_rtf.experiments.corpus import by_speaker, utterances_in
from torch_rtf.experiments.mixing import generator_for
from torch_rtf.io import read_audio
from torch_rtf.metrics import diarization_errors

MODES = pytest.mark.parametrize("mode", ["offline", "online"])


def diarizer(mode="offline", array=None, **options):
    dictionary = None if array is None else SpatialDictionary.from_geometry(array, RATE)
    return Diarizer(dictionary, **{"sample_rate": RATE, "mode": mode, "voices": None} | options)


def der(reference, found):
    score = diarization_errors(found.segments, reference=reference, seconds=300)
    return score.error / score.speech


def measured(data, pattern, talkers, seconds, noise=None, snr_db=20, swap_after=None):
    """Real voices at the first seats that match. ``noise`` maps a length to (channel, sample)."""
    generator = generator_for("diarizer", pattern)
    rirs = [read_audio(path)[0].T for path in sorted(data.glob(pattern))[:talkers]]
    rirs = torch.nn.utils.rnn.pad_sequence(rirs, batch_first=True).mT
    voices = by_speaker(utterances_in(data / "librispeech" / "untranscribed"))
    cast = meetings.cast(voices, talkers, generator)
    cast = {
        n: [u._replace(span=(s, s + 4)) for u in own for s in (0, 4)] for n, own in cast.items()
    }
    turns = meetings.random_turns(cast, seconds, RATE, generator)
    seats = [list(cast).index(each.speaker) for each in turns]
    if swap_after:
        seats = [1 - s if n >= swap_after and s < 2 else s for n, s in enumerate(seats)]
    noise = noise or (lambda length: torch.randn(rirs.shape[1], length, generator=generator))
    scene = meetings.simulate(turns, list(cast), rirs, noise, snr_db, RATE, seats).scene
    return scene.waveform, scene.segments
