"""How many times faster than real time a Diarizer runs on a meeting, voices aside.

Usage: python -m benchmarks.diarization_speed MEETING.wav [GEOMETRY]
"""

import sys
import time

import torch

from torch_rtf import Diarizer, SpatialDictionary
from torch_rtf.io import read_audio


def main(path: str, geometry: str | None = None) -> None:
    waveform, rate = read_audio(path)
    seconds = waveform.shape[-1] / rate
    print(f"{len(waveform)} channels, {seconds:.0f} s, {torch.get_num_threads()} threads")
    dictionaries = {"no geometry": None}
    if geometry:
        dictionaries["geometry"] = SpatialDictionary.from_geometry(geometry, rate)
    for name, dictionary in dictionaries.items():
        for mode in "offline", "online":
            diarizer, times = Diarizer(dictionary, sample_rate=rate, mode=mode, voices=None), []
            for _ in range(3):
                start = time.perf_counter()
                diarizer(waveform)
                times.append(time.perf_counter() - start)
            print(f"{mode:8} {name:12} {seconds / min(times):.0f}x real time")


if __name__ == "__main__":
    main(*sys.argv[1:])
