"""The experiments on measured rooms, as data sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch_rtf.checks import check_choice
from torch_rtf.evaluation.datasets import Item, from_manifest
from torch_rtf.experiments import measured_enhancement, measured_meetings
from torch_rtf.experiments.measured import Split, data_set
from torch_rtf.files import AnyPath

_EXPERIMENTS = {"enhancement": measured_enhancement, "meetings": measured_meetings}


def items_of(
    name: str,
    data: AnyPath | None,
    split: Mapping[str, Any],
    size: str = "full",
    scenes: int | None = None,
) -> list[Item]:
    """An experiment's recordings, which are written to the cache the first time.

    Args:
        name: ``"enhancement"`` or ``"meetings"``.
        data: The folder of responses, speech and noise.
        split: The other fields of a ``Split``, as in ``conf/evaluate/split``.
        size: ``"full"``, or ``"quick"`` for one scene of each condition.
        scenes: Their number, in place of ``size``.
    """
    experiment = _EXPERIMENTS[check_choice("experiment", name, _EXPERIMENTS)]
    if data is None:
        raise ValueError(f"experiment={name} needs measured rooms. Name their folder as data=DIR.")
    material, count = Split(Path(str(data)).resolve(), **split), scenes or experiment.SCENES[size]
    return from_manifest(data_set(name, material, count, experiment.write_scene))
