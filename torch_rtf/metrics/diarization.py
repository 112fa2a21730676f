"""The diarization error rate, by pyannote.metrics."""

from collections.abc import Sequence
from typing import NamedTuple

from torch_rtf.diarization.segments import Segment

_LEAST_SECONDS = 3


class DiarizationErrors(NamedTuple):
    error: float  #: seconds missed, falsely found or confused, overlap included
    speech: float  #: seconds in the reference
    names: dict[str, str]  #: from the reference's speakers to the matching ones that were found
    #: Talkers with under 3 s of speech are left out, found or not. Any stray speaker counts.
    is_count_right: bool


def diarization_errors(
    segments: Sequence[Segment],
    *,
    reference: Sequence[Segment],
    seconds: float,
    collar: float = 0.5,
) -> DiarizationErrors:
    """The parts of the diarization error rate (DER). Needs the ``meeting-scores`` extra.

    Args:
        segments: ``(start, end, speaker)``, as they were found.
        reference: The true ones.
        seconds: The recording's length, all of which is scored.
        collar: Seconds that are forgiven around each true boundary, half on either side.

    Returns:
        The errors, of which DER is ``error / speech``.
    """
    from pyannote import core
    from pyannote.metrics.diarization import DiarizationErrorRate

    annotations = core.Annotation(), core.Annotation()
    for annotation, turns in zip(annotations, (reference, segments), strict=True):
        for track, (start, end, speaker) in enumerate(turns):
            annotation[core.Segment(start, end), track] = speaker
    metric, whole = DiarizationErrorRate(collar=collar), core.Timeline([core.Segment(0, seconds)])
    parts = metric(*annotations, uem=whole, detailed=True)
    names = {true: own for own, true in metric.optimal_mapping(*annotations, uem=whole).items()}
    brief = {name for name, time in annotations[0].chart() if time < _LEAST_SECONDS}
    counted = set(annotations[1].labels()) - {names.get(name) for name in brief}
    is_count_right = len(counted) == len(annotations[0].labels()) - len(brief)
    error = parts["missed detection"] + parts["false alarm"] + parts["confusion"]
    return DiarizationErrors(error, parts["total"], names, is_count_right)
