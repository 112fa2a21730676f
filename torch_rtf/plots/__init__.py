"""Pictures. Each ``draw_`` function returns a Matplotlib figure, and opens no window.

Names are imported on first use, so that a command that draws nothing does not load Matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch_rtf.plots.directions import draw_beam_pattern as draw_beam_pattern
    from torch_rtf.plots.directions import draw_directions as draw_directions
    from torch_rtf.plots.manifold import draw_manifold as draw_manifold
    from torch_rtf.plots.sonograms import Sonogram as Sonogram
    from torch_rtf.plots.sonograms import draw_sonograms as draw_sonograms
    from torch_rtf.plots.timeline import draw_timeline as draw_timeline

_HOMES = {
    "draw_beam_pattern": "directions",
    "draw_directions": "directions",
    "draw_manifold": "manifold",
    "Sonogram": "sonograms",
    "draw_sonograms": "sonograms",
    "draw_timeline": "timeline",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
