"""A picture that compares settings."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_MOST_DOTS = 300


def draw_scores(
    labels: Sequence[str], panels: Mapping[str, Sequence[tuple[float, float, np.ndarray]]]
) -> Figure:
    """A panel for each title, with every setting's mean, its margin and its recordings' values."""
    figure = Figure((11, 1.1 + 0.38 * len(labels)), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, estimates) in zip(row, panels.items(), strict=True):
        for line, (mean, margin, values) in enumerate(estimates):
            dots = values[:: len(values) // _MOST_DOTS + 1]
            jitter = np.linspace(-0.25, 0.25, len(dots) + 2)[1:-1]
            axes.scatter(dots, line + jitter, 8, f"C{line % 10}", alpha=0.45, linewidths=0)
            axes.errorbar(mean, line, xerr=margin, fmt="o", color="black", ms=4, capsize=3)
        if title.startswith("Δ"):
            axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_title(title, fontsize=10)
    shown = [each if len(each) <= 60 else f"…{each[-59:]}" for each in labels]
    row[0].set_yticks(range(len(labels)), shown, parse_math=False)
    row[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure
