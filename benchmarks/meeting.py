"""The meeting separator on rooms and speakers that it was not tuned on."""

import sys
from collections import defaultdict

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from benchmarks import measured, meeting_scenes
from benchmarks.measure import print_table
from benchmarks.measured import RATE
from benchmarks.meeting_scenes import ARRAYS, CONDITIONS, Scene, dictionary_for
from torch_rtf import STFT, MeetingSeparator, SpatialDictionary
from torch_rtf.acoustics.geometry import preset
from torch_rtf.acoustics.position_tables import read_table
from torch_rtf.acoustics.propagation import steering_vectors, unit_vectors
from torch_rtf.diarization.segments import Segment
from torch_rtf.experiments import meeting_scores as scores
from torch_rtf.experiments.meetings import reference_segments
from torch_rtf.meeting.plan import runs

MODES = ("online", "offline")
MEETINGS, EIGENMIKE_MEETINGS = 9, 6


def srp_phat(scene: Scene, array: str) -> list[Segment]:
    """The strongest direction wherever the level is up, given the number of speakers."""
    specgram = STFT(1024)(scene.heard.mixture)[:, 13:256]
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
    for _ in scene.names:
        seats.append(counts.argmax())
        counts[(seats[-1] + np.arange(-2, 3)) % 36] = -1
    nearest = np.abs((best[:, None] - seats + 18) % 36 - 18).argmin(1)
    return [
        Segment(a * 0.016, b * 0.016, str(s))
        for s in range(len(seats))
        for a, b in runs(is_voice & (nearest == s))
    ]


def separated(
    scene: Scene, array: str, mode: str, device: torch.device
) -> tuple[scores.Diarization, torch.Tensor, list[float]]:
    """The diarization's score, a track for each true speaker, and the gains in overlap."""
    mixture, reference = scene.heard.mixture, reference_segments(scene.turns, RATE)
    found = MeetingSeparator(dictionary_for(array), mode=mode).to(device)(mixture.to(device))
    score = scores.score_diarization(reference, found.segments, mixture.shape[-1] / RATE)
    tracks = scores.matched_tracks(
        found.tracks.cpu(), [s.name for s in found.speakers], scene.names, score.names
    )
    gates = [
        scores.gate(found.segments, score.names.get(n), mixture.shape[-1], RATE)
        for n in scene.names
    ]
    gains = scores.overlap_gains(
        tracks, torch.stack(gates) * mixture[0], scene.heard.early, reference, scene.names, RATE
    )
    return score, tracks, gains


def _der(found: list[scores.Diarization]) -> str:
    return (
        f"{100 * sum(s.error for s in found) / sum(s.speech for s in found):.1f}" if found else ""
    )


def diarization(device: torch.device) -> None:
    def row(label: str, cases: list[tuple[str, str, int]]) -> list[object]:
        found, gains = defaultdict(list), defaultdict(list)
        for array, condition, seed in cases:
            seconds = 45 if array == "eigenmike" else 75
            scene = meeting_scenes.scene(array, condition, seed, seconds=seconds)
            for mode in MODES:
                score, _, own = separated(scene, array, mode, device)
                found[mode].append(score)
                gains[mode] += own
            if array != "eigenmike":
                duration = scene.heard.mixture.shape[-1] / RATE
                found["srp"].append(
                    scores.score_diarization(
                        reference_segments(scene.turns, RATE), srp_phat(scene, array), duration
                    )
                )
        counts = " / ".join(str(sum(s.is_count_right for s in found[mode])) for mode in MODES)
        ratios = " / ".join(f"{np.nanmean(gains[mode]):.1f}" for mode in MODES)
        return [
            label,
            len(cases),
            " / ".join(_der(found[m]) for m in MODES),
            _der(found["srp"]),
            counts,
            ratios,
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
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2, int))
    seed = 4000
    while totals["distant microphone"][1] < 3000:
        array = ARRAYS[(seed := seed + 1) % 3]
        scene = meeting_scenes.scene(array, "babble", seed, seconds=120)
        tracks = {mode: separated(scene, array, mode, device)[1] for mode in MODES}
        tracks["distant microphone"] = scene.heard.mixture[0].expand_as(scene.heard.dry)
        for name, each in tracks.items():
            totals[name] += scores.word_errors(
                scene.turns, scene.names, each, RATE, "openai/whisper-base", device
            )
        print(f"Errors and words so far: {dict(totals)}", file=sys.stderr, flush=True)
    rates = {name: errors / words for name, (errors, words) in totals.items()}
    rows = (
        [n, totals[n][1], f"{r:.1%}", f"{1 - r / rates['distant microphone']:.0%}"]
        for n, r in rates.items()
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
