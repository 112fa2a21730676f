"""A meeting's outputs for recognition: a clip for each turn, and a transcript by speaker."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from torch import Tensor

from torch_rtf.diarization.segments import Segment
from torch_rtf.files import check_folder, write_text, written_whole
from torch_rtf.io.manifests import Sentence, as_seglst
from torch_rtf.io.meetings import MeetingSummary
from torch_rtf.io.reading import AudioFiles
from torch_rtf.io.summaries import earlier_outputs, note_output
from torch_rtf.io.writing import audio_writer, not_ours

# In seconds: a speaker's segments are recognised together across such a pause, with such a margin.
_PAUSE, _MARGIN = 1.0, 0.2
_CLIPS_AT_ONCE = 32


def utterances(segments: Iterable[Segment]) -> list[Segment]:
    """Each speaker's segments joined across short pauses, with a margin, in order of time."""
    joined: dict[str, list[Segment]] = defaultdict(list)
    for start, end, name in sorted(segments):
        if (own := joined[name]) and start - own[-1].end < _PAUSE - _MARGIN:
            own[-1] = own[-1]._replace(end=max(own[-1].end, end + _MARGIN))
        else:
            own.append(Segment(max(0, start - _MARGIN), end + _MARGIN, name))
    return sorted(each for own in joined.values() for each in own)


def _clips(summary: MeetingSummary, turns: list[Segment]) -> Iterator[tuple[Segment, Tensor, int]]:
    """Each turn that has samples, with its ``(sample,)`` of its speaker's track, and their rate."""
    for turn in turns:
        with AudioFiles(summary.rttm.with_suffix(f".{turn.speaker}.wav")) as track:
            rate = track.sample_rate
            start, stop = (min(round(each * rate), track.samples) for each in turn[:2])
            if start < stop:
                yield (
                    turn._replace(end=min(turn.end, stop / rate)),
                    track.read(start, stop)[0, 0],
                    rate,
                )


def _claimer(summary: MeetingSummary, *, overwrite: bool) -> Callable[[Path], Path]:
    """Passes a path on if it is free or an earlier run's."""
    earlier = earlier_outputs(summary.rttm.parent, summary.rttm.stem, overwrite=False)

    def claim(path: Path) -> Path:
        if path.exists() and not (overwrite or path in earlier):
            raise not_ours(path)
        return path

    return claim


def write_clips(summary: MeetingSummary, *, overwrite: bool = False) -> Path:
    """Cut each turn from its speaker's track, and list them for Lhotse. Needs the ``lhotse`` extra.

    The clips are ``STEM/STEM-SPEAKER-START_END.flac`` with times in hundredths of a second, as
    ``gss enhance`` names them. The manifest has a cut with one supervision for each.

    Args:
        summary: From :func:`write_meeting`, whose next run of this stem removes these files.
        overwrite: Also replace files that are not an earlier run's.

    Returns:
        The manifest, ``STEM.cuts.jsonl``.
    """
    from lhotse import Recording, SupervisionSegment

    stem, claim, cuts = summary.rttm.stem, _claimer(summary, overwrite=overwrite), {}
    folder = check_folder(summary.rttm.parent / stem)
    manifest = claim(summary.rttm.with_suffix(".cuts.jsonl"))
    for (start, end, speaker), clip, rate in _clips(summary, summary.segments):
        name = f"{stem}-{speaker}-{round(100 * start):06}_{round(100 * end):06}"
        if name in cuts:
            continue
        path = claim(folder / f"{name}.flac").absolute()
        with audio_writer(path, rate, samples=len(clip), is_result=True) as append:
            append(clip)
        cuts[name] = cut = Recording.from_file(path, name).to_cut()
        origin = {"session": stem, "session_start": round(start, 3)}
        cut.supervisions = [
            SupervisionSegment(name, name, 0, cut.duration, speaker=speaker, custom=origin)
        ]
    with written_whole(manifest) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(each.to_dict()) + "\n" for each in cuts.values())
    note_output(summary.rttm, manifest)
    return manifest


def write_transcript(
    summary: MeetingSummary,
    recogniser: Callable[[Sequence[Tensor], int], list[str]],
    *,
    overwrite: bool = False,
) -> Path:
    """Recognise each speaker's turns in their track, and write the words as meeteval's SegLST.

    Args:
        summary: From :func:`write_meeting`, whose next run of this stem removes the transcript
            unless it has been edited.
        recogniser: From ``(sample,)`` clips and their sample rate to the words in each, such as
            ``torch_rtf.evaluation.Whisper()``.
        overwrite: Also replace a file that is not an earlier run's.

    Returns:
        ``STEM.seglst.json``
    """
    target = _claimer(summary, overwrite=overwrite)(summary.rttm.with_suffix(".seglst.json"))
    pending, sentences = _clips(summary, utterances(summary.segments)), []
    while batch := list(islice(pending, _CLIPS_AT_ONCE)):
        turns, clips, rates = zip(*batch, strict=True)
        for (start, end, speaker), text in zip(turns, recogniser(clips, rates[0]), strict=True):
            sentences.append(Sentence(round(start, 3), round(end, 3), speaker, text))
    rows = as_seglst(sentences, summary.rttm.stem)
    write_text(target, json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
    note_output(summary.rttm, target)
    return target
