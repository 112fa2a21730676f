"""``torch-rtf demo``"""

import json
from pathlib import Path

import torch

from torch_rtf import metrics
from torch_rtf.checks import check_integer, check_number
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import device_from, enhancer_from
from torch_rtf.cli.jobs import Options
from torch_rtf.experiments.demo import RATE, noisy_room
from torch_rtf.files import write_text
from torch_rtf.io.writing import write_audio
from torch_rtf.plots.saving import write_picture
from torch_rtf.plots.sonograms import Sonogram, draw_sonograms


@torch.no_grad()
def run(request: Request, options: Options) -> int:
    folder = Path(request.output)
    enhancer = enhancer_from(options, RATE)
    device = device_from(options)
    speech, noise = noisy_room(
        check_number("snr", options["snr"], -60, 100),
        check_number("t60", options["t60"], 0.15, 1),
        check_integer("seed", options["seed"], 0),
    )
    mixture = speech + noise
    enhanced = enhancer(mixture.to(device)).cpu()
    reference = int(enhancer.reference_of(mixture.to(device)))
    signals = {"noisy": mixture[reference], "enhanced": enhanced, "clean": speech[reference]}
    scores = {
        name: {
            "stoi": float(
                metrics.stoi(signals[name], reference=signals["clean"], sample_rate=RATE)
            ),
            "si_sdr": float(metrics.si_sdr(signals[name], reference=signals["clean"])),
        }
        for name in ("noisy", "enhanced")
    }
    for name, signal in {"array": mixture, **signals}.items():
        write_audio(folder / f"{name}.wav", signal, RATE)
    sonograms = {name: Sonogram(len(each), RATE).add(each) for name, each in signals.items()}
    write_picture(folder / "sonograms.png", draw_sonograms(sonograms))
    write_text(folder / "scores.json", json.dumps(scores, indent=2) + "\n")

    print("Synthetic speech and two noise sources in a simulated room, heard by 6 microphones:")
    for name, score in scores.items():
        print(f"  {name:9} STOI {score['stoi']:.3f}   SI-SDR {score['si_sdr']:5.1f} dB")
    print(f"The audio, sonograms and scores are in {folder}")
    return 0
