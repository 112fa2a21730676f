"""Saving figures."""

from pathlib import Path
from typing import TYPE_CHECKING

from torch_rtf.files import AnyPath, written_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_picture(target: AnyPath, figure: "Figure") -> None:
    """Save a figure as a PNG file, whole or not at all."""
    with written_whole(Path(target)) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
