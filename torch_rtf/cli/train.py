"""``torch-rtf train``, or ``torchrun --nproc-per-node 2 -m torch_rtf train``"""

import os
from pathlib import Path

import torch

from torch_rtf.beamforming.mask_beamformer import MaskBeamformer
from torch_rtf.checks import check_integer, check_number
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import corpus_from, device_from, microphones_from
from torch_rtf.cli.jobs import Options
from torch_rtf.experiments.clips import RATE, Clips, random_room
from torch_rtf.experiments.corpus import by_speaker, read_mono
from torch_rtf.experiments.training import FrontEnd, train
from torch_rtf.manifold.rtf_manifold import RTFManifold

_VALIDATION_ROOMS = 3


def run(request: Request, options: Options) -> int:
    for key, least in {
        "steps": 1,
        "batch_size": 1,
        "rooms": 1,
        "workers": 0,
        "checkpoint_every": 1,
        "seed": 0,
    }.items():
        check_integer(key, options[key], least)
    check_number("learning_rate", options["learning_rate"], 0)
    seconds = check_number("seconds", options["seconds"], 0.5, 60)
    trouble = check_number("trouble", options["trouble"], 0, 1)
    device = device_from(options)
    seed = options["seed"]
    microphones = microphones_from(options["array"]).float()
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    manifold = RTFManifold.load(request.manifold) if request.manifold else None
    if manifold and (manifold.sample_rate, manifold.channels) != (RATE, len(microphones)):
        raise ValueError(
            f"{request.manifold} must be at {RATE} Hz, "
            f"with the array's {len(microphones)} channels."
        )
    voices = list(by_speaker(corpus_from(options["corpus"])).values())
    if len(voices) < 2:
        raise ValueError("The corpus needs two speakers or more, named as in SPEAKER-take.wav.")
    recording = None if options["noise"] is None else read_mono(Path(str(options["noise"])), RATE)

    torch.manual_seed(seed)
    model = FrontEnd(
        MaskBeamformer(estimator=manifold, beamformer=options["beamformer"]),
        manifold.n_fft if manifold else 512,
    )
    rooms = [
        random_room(microphones, seed, index)
        for index in range(_VALIDATION_ROOMS + options["rooms"])
    ]
    unseen = max(1, len(voices) // 5)
    held_out = Clips(
        [u for own in voices[:unseen] for u in own],
        rooms[:_VALIDATION_ROOMS],
        recording,
        2 * seconds,
        seed + 1,
    )
    clips = Clips(
        [u for own in voices[unseen:] for u in own],
        rooms[_VALIDATION_ROOMS:],
        recording,
        seconds,
        seed,
        trouble,
    )
    for progress in train(model, clips, held_out, Path(request.output), options, device):
        print(
            f"step {progress['step']}: {progress['si_sdr_gain']:+.1f} dB SI-SDR on unseen "
            f"speakers and rooms; largest gradient norm {progress['largest_gradient']:.3g}",
            flush=True,
        )
    return 0
