"""Every public module and command on a small input, a usual one, and ten times that."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import torch_rtf
from benchmarks.commands import RATE, command, meeting_of_eight, write_repeated
from benchmarks.measure import Job, milliseconds, peak_bytes, print_table, race, seconds
from torch_rtf import functional as F
from torch_rtf import metrics
from torch_rtf.acoustics.geometry import preset

#: Seconds of six microphones, training positions, and scenes or steps.
SECONDS, POSITIONS, SCENES = (1, 9, 90), (30, 350, 3500), (1, 8, 80)


def _responses(positions: int) -> torch.Tensor:
    """A smooth family, as from a region of a room."""
    places, taps = torch.rand(positions, 1, 1, 3), torch.randn(6, 700, 3)
    return (3 * (places * taps).sum(-1)).cos() * torch.exp(-torch.arange(700) / 150)


def _on_audio(waveform: torch.Tensor, manifold: torch_rtf.RTFManifold) -> dict[str, Job]:
    stft, samples = torch_rtf.STFT(1024), waveform.shape[-1]
    specgram = stft(waveform)
    mask = torch.rand(specgram.shape[1:], device=waveform.device)
    masked = specgram, mask, 1 - mask
    # A covariance for each second.
    psds = [F.psd(*(each[None] for each in (specgram, m))) for m in masked[1:]]
    batched = [each.repeat(samples // RATE, 1, 1, 1) for each in psds]
    rtf = F.rtf_gevd(*batched)
    cube = torch_rtf.SpatialDictionary.from_geometry(preset("cube")[:6], RATE)
    dictionary, pair = cube.to(waveform.device), {"reference": waveform[0]}
    online = torch_rtf.MeetingSeparator(dictionary, mode="online")
    return {
        "STFT": partial(stft, waveform),
        "STFT.inverse": partial(stft.inverse, specgram, samples),
        "PSD": partial(torch_rtf.PSD(), specgram, mask),
        "GEVD": partial(torch_rtf.GEVD(), *batched),
        "MVDR": partial(torch_rtf.MVDR(), specgram, rtf[0], psds[1][0]),
        "SoudenMVDR": partial(torch_rtf.SoudenMVDR(), specgram, psds[0][0], psds[1][0]),
        "MaskBeamformer": partial(torch_rtf.MaskBeamformer(), *masked),
        "CausalMaskBeamformer": partial(torch_rtf.CausalMaskBeamformer(), *masked),
        "WPE": partial(torch_rtf.WPE(), specgram),
        "RTFManifold": partial(manifold, *batched),
        "RTFManifold.project": partial(manifold.project, rtf),
        "SpatialDictionary": partial(dictionary, specgram),
        "WatsonMixtureEM": partial(torch_rtf.WatsonMixtureEM(dictionary), specgram),
        "Enhancer": partial(torch_rtf.Enhancer(RATE), waveform),
        "MeetingSeparator": partial(torch_rtf.MeetingSeparator(dictionary), waveform),
        "MeetingSeparator, online": partial(online, waveform),
        "metrics.stoi": partial(metrics.stoi, waveform[1], sample_rate=RATE, **pair),
        "metrics.si_sdr": partial(metrics.si_sdr, waveform[1], **pair),
        "metrics.snr": partial(metrics.snr, waveform[1], noise=waveform[0]),
    }


def _on_positions(rirs: torch.Tensor) -> dict[str, Job]:
    points = rirs[:, 0]
    extension = torch_rtf.NystromExtension.fit(points, epsilon=1, rank=16)
    return {
        "HeatKernelGraph": partial(torch_rtf.HeatKernelGraph(), points),
        "NystromExtension.fit": partial(torch_rtf.NystromExtension.fit, points),
        "NystromExtension": partial(extension, points[:30]),
        "RTFManifold.from_rirs": partial(torch_rtf.RTFManifold.from_rirs, rirs, RATE),
        "SpatialDictionary.from_rirs": partial(torch_rtf.SpatialDictionary.from_rirs, rirs, RATE),
    }


def _print(title: str, sizes: tuple[int, ...], cells: list[dict[str, tuple[float, float]]]) -> None:
    """``cells`` holds each size's seconds and megabytes by name."""
    header = [title, *(f"{size}: ms" for size in sizes), *(f"{size}: MB" for size in sizes[1:])]
    rows = (
        [
            f"`{name}`",
            *(milliseconds(each[name][0]) for each in cells),
            *(f"{each[name][1]:.0f}" for each in cells[1:]),
        ]
        for name in cells[0]
    )
    print_table(f"By {title}", header, rows)


@torch.no_grad()
def modules(device: torch.device) -> None:
    def measured(job: Job) -> tuple[float, float]:
        megabytes, first = peak_bytes(job, device) / 2**20, seconds(job)
        return first if first > 0.1 else race({"ours": job})["ours"], megabytes

    mixture = meeting_of_eight()[:6].repeat(1, 2).to(device)
    manifold = torch_rtf.RTFManifold.from_rirs(_responses(350).to(device), RATE, n_fft=1024)
    groups: dict[str, tuple[tuple[int, ...], Callable[[int], dict[str, Job]]]] = {
        "seconds": (SECONDS, lambda n: _on_audio(mixture[:, : n * RATE], manifold)),
        "positions": (POSITIONS, lambda n: _on_positions(_responses(n).to(device))),
    }
    for title, (sizes, jobs) in groups.items():
        _print(
            title, sizes, [{name: measured(job) for name, job in jobs(n).items()} for n in sizes]
        )


def commands(device: torch.device) -> None:
    """Whole processes, so each includes the import of torch."""
    mixture = meeting_of_eight()
    with TemporaryDirectory() as name:
        audio, room, out = (Path(name, each) for each in ("in.wav", "room.npz", "out"))

        def run(*words: object) -> tuple[float, float]:
            shutil.rmtree(out, ignore_errors=True)
            return command(*words, "-o", f"{out}/", f"device={device}", TORCH_RTF_CACHE=name)

        def on_audio(size: int) -> dict[str, tuple[float, float]]:
            write_repeated(audio, mixture, size)
            meeting = "meeting", audio, "--array", "cube"
            return {
                "enhance": run("enhance", audio),
                "meeting": run(*meeting),
                "meeting mode=online": run(*meeting, "mode=online"),
            }

        def on_positions(size: int) -> dict[str, tuple[float, float]]:
            np.savez(room, rir=_responses(size), fs=RATE)
            return {each: run(each, room) for each in ("fit-manifold", "fit-dictionary")}

        def on_scenes(size: int) -> dict[str, tuple[float, float]]:
            np.savez(room, rir=_responses(100), fs=RATE)
            return {
                "evaluate": run(
                    "evaluate", "room=measured", f"room.responses={room}", f"scenes={size}"
                ),
                "report": command("report", out),
                "train": run("train", "rooms=1", f"steps={size}"),
            }

        groups = {
            "seconds": ((2, 40, 400), on_audio),
            "positions": (POSITIONS, on_positions),
            "scenes or steps": (SCENES, on_scenes),
        }
        for title, (sizes, measure) in groups.items():
            _print(title, sizes, list(map(measure, sizes)))
        _print("run", (1,), [{"demo": run("demo")}])
