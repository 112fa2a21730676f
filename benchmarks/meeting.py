"""The meeting separator on rooms and speakers that it was not tuned on."""

from collections import defaultdict

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from benchmarks import measured, meeting_scenes
from benchmarks.measure import print_table
from benchmarks.measured import RATE
from benchmarks.meeting_scenes import ARRAYS, CONDITIONS, dictionary_for
from torch_rtf import STFT, MeetingSeparator, SpatialDictionary
from torch_rtf.acoustics.geometry import preset
from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.acoustics.propagation import steering_vectors, unit_vectors
from torch_rtf.diarization.frames import runs
from torch_rtf.diarization.segments import Segment
from torch_rtf.evaluation import Output, Scene, Scorer, Whisper
from torch_rtf.evaluation.summaries import estimate
from torch_rtf.experiments.meetings import SimulatedMeeting
from torch_rtf.metrics import diarization_errors, si_sdr

MODES = ("online", "offline")
MEETINGS, EIGENMIKE_MEETINGS = 9, 6


def srp_phat(scene: Scene, array: str) -> list[Segment]:
    """The strongest direction wherever the level is up, given the number of speakers."""
    specgram = STFT(1024)(scene.waveform)[:, 13:256]
    directions = unit_vectors(torch.arange(36) * 10.0, torch.full((36,), 20.0))
    steering = steering_vectors(preset(array), directions, torch.arange(13, 256) * (RATE / 1024))
    response = (
        torch.einsum("kfc,cft->kft", steering.conj(), specgram.sgn()).abs().square().mean(1).numpy()
    )
    response = uniform_filter1d(response, 21, 1)
    best = (response - np.quantile(response, 0.2, 1, keepdims=True)).argmax(0)
    level = uniform_filter1d(specgram[0].abs().square().mean(0).numpy(), 21)
    is_voice = level > 1.2 * np.quantile(level, 0.05)
    counts, seats = np.bincount(best[is_voice], minlength=36), []
    for _ in scene.references:
        seats.append(counts.argmax())
        counts[(seats[-1] + np.arange(-2, 3)) % 36] = -1
    nearest = np.abs((best[:, None] - seats + 18) % 36 - 18).argmin(1)
    return [
        Segment(a * 0.016, b * 0.016, str(s))
        for s in range(len(seats))
        for a, b in runs(is_voice & (nearest == s))
    ]


def separated(scene: Scene, array: str, mode: str, device: torch.device) -> Output:
    separator = MeetingSeparator(dictionary_for(array), mode=mode).to(device)
    return Output.of(separator(scene.waveform.to(device)))


def overlap_gains(meeting: SimulatedMeeting, output: Output) -> list[float]:
    """SI-SDR over the gated microphone, for each speaker who overlaps others for half a second."""
    scene, samples = meeting.scene, meeting.dry.shape[-1]

    def gate(segments: list[Segment], speaker: str | None) -> torch.Tensor:
        flags = torch.zeros(samples, dtype=torch.bool)
        for start, end, name in segments:
            flags[int(start * RATE) : int(end * RATE)] |= name == speaker
        return flags

    errors = diarization_errors(output.segments, reference=scene.segments, seconds=samples / RATE)
    speaks, gains = torch.stack([gate(scene.segments, name) for name in meeting.names]), []
    for name, early, during in zip(
        meeting.names, scene.references, speaks & (speaks.sum(0) > 1), strict=True
    ):
        if (found := errors.names.get(name)) and during.sum() > RATE / 2:
            pair = torch.stack(
                [gate(output.segments, found) * scene.waveform[0], output.by_speaker()[found].cpu()]
            )
            gains.append(float(si_sdr(pair[:, during], reference=early[None, during]).diff()))
    return gains


def _pooled(rows: list[dict], metric: str) -> float:
    return estimate({(0, str(n), None): row for n, row in enumerate(rows)}, metric).mean


def diarization(device: torch.device) -> None:
    scorer = Scorer(["der", "count"])

    def row(label: str, cases: list[tuple[str, str, int]]) -> list[object]:
        rows, gains = defaultdict(list), defaultdict(list)
        for array, condition, seed in cases:
            seconds = 45 if array == "eigenmike" else 75
            scene = (meeting := meeting_scenes.scene(array, condition, seed, seconds=seconds)).scene
            for mode in MODES:
                rows[mode] += scorer([scene], [output := separated(scene, array, mode, device)])
                gains[mode] += overlap_gains(meeting, output)
            if array != "eigenmike":
                rows["srp"] += scorer([scene], [Output(scene.waveform[:0], srp_phat(scene, array))])
        return [
            label,
            len(cases),
            " / ".join(f"{_pooled(rows[mode], 'der'):.1f}" for mode in MODES),
            f"{_pooled(rows['srp'], 'der'):.1f}" * bool(rows["srp"]),
            " / ".join(str(sum(each["count"] > 0 for each in rows[mode])) for mode in MODES),
            " / ".join(f"{np.nanmean(gains[mode]):.1f}" for mode in MODES),
        ]

    groups = {
        array: [(array, "babble", 3000 + 100 * n + i) for i in range(MEETINGS)]
        for n, array in enumerate(ARRAYS[:3])
    }
    groups["eigenmike"] = [("eigenmike", "babble", 3400 + i) for i in range(EIGENMIKE_MEETINGS)]
    for n, condition in enumerate(CONDITIONS[1:]):
        # Every array meets every number of talkers.
        groups[condition] = [
            (ARRAYS[i // 3], condition, 3500 + 100 * n + i) for i in range(MEETINGS)
        ]
    header = ["", "meetings", "DER %", "SRP-PHAT", "right count", "SI-SDR gain in overlap, dB"]
    print_table("Meetings, online / offline", header, (row(*each) for each in groups.items()))


def transcription(device: torch.device) -> None:
    scorer, scored = Scorer(["wer"], Whisper(device=device)), defaultdict(list)
    seed = words = 0
    while words < 3000:
        array = ARRAYS[(4000 + (seed := seed + 1)) % 3]
        scene = meeting_scenes.scene(array, "babble", 4000 + seed, seconds=120).scene
        outputs = {mode: separated(scene, array, mode, device) for mode in MODES}
        for name, output in ({"distant microphone": Output(scene.waveform[:1])} | outputs).items():
            scored[name] += scorer([scene], [output])
        words += scored["offline"][-1]["wer_weight"]
    rates = {name: _pooled(own, "wer") for name, own in scored.items()}
    rows = (
        [name, words, f"{rate:.1f}", f"{1 - rate / rates['distant microphone']:.0%}"]
        for name, rate in rates.items()
    )
    print_table(
        "WER of whisper-base, pooled over three arrays", ["", "words", "WER", "lower by"], rows
    )


def real_recordings(device: torch.device) -> None:
    def row(path: measured.Path) -> list[object]:
        dictionary = SpatialDictionary.from_geometry(
            read_table(path.parent / "mics.csv").positions, RATE
        ).to(device)
        found = (
            MeetingSeparator(dictionary, mode=m)(measured.audio(path).to(device)).speakers
            for m in MODES
        )
        return [
            path.stem,
            *(", ".join(f"{a:.0f}" for a in sorted(s.azimuth for s in each)) for each in found),
        ]

    paths = [
        *sorted(measured.data_folder().glob("respeaker/*.flac")),
        measured.data_folder() / "av163/array1.flac",
    ]
    print_table("Azimuths found in real recordings", ["clip", *MODES], map(row, paths))
