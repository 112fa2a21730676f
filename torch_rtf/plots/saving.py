"""Saving figures."""

from pathlib import Path
from typing import TYPE_CHECKING

from torch_rtf.files import written_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_picture(target: Path, figure: "Figure") -> None:
    with written_whole(target) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
