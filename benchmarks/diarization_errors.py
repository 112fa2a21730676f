"""The Diarizer's error rate and count on the ``meetings`` experiment, by condition.

Usage: python -m benchmarks.diarization_errors DATA [test|tuning]
"""

import sys
from collections import defaultdict

import numpy as np

from benchmarks import measured
from torch_rtf import Diarizer, SpatialDictionary
from torch_rtf.evaluation import load
from torch_rtf.experiments.catalogue import items_of
from torch_rtf.experiments.measured_meetings import CONDITIONS
from torch_rtf.metrics import diarization_errors

# The mode, whether there is a geometry, and the voices.
SETTINGS = {
    "offline": ("offline", False, None),
    "offline, geometry": ("offline", True, None),
    "offline, voices": ("offline", False, "auto"),
    "online": ("online", False, None),
    "online, geometry": ("online", True, None),
}


def main(data: str, split: str = "test") -> None:
    items = items_of("meetings", data, measured.split(split))
    rows = defaultdict(list)
    for index, item in enumerate(items):
        scene, condition = load(item), CONDITIONS[index % len(CONDITIONS)]
        rate, seconds = scene.sample_rate, scene.waveform.shape[-1] / scene.sample_rate
        dictionary = SpatialDictionary.from_geometry(item.array, rate)
        for name, (mode, has_geometry, voices) in SETTINGS.items():
            given = dictionary if has_geometry else None
            found = Diarizer(given, sample_rate=rate, mode=mode, voices=voices)(scene.waveform)
            score = diarization_errors(found.segments, reference=scene.segments, seconds=seconds)
            for group in condition, "all", *["still"] * (condition != "seat change"):
                rows[name, group].append((score.error, score.speech, score.is_count_right))
    groups = *CONDITIONS, "still", "all"
    print("| DER %, right counts |", " | ".join(groups), "|\n|---" + "|---" * len(groups) + "|")
    for name in SETTINGS:
        sums = ((*np.sum(rows[name, group], 0), len(rows[name, group])) for group in groups)
        cells = (f"{100 * error / speech:.1f}, {right:.0f}/{n}" for error, speech, right, n in sums)
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
