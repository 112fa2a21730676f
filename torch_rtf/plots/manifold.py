"""A picture of what a manifold has learned."""

import torch
from matplotlib.figure import Figure

from torch_rtf.manifold.graph import HeatKernelGraph, spread_sample
from torch_rtf.manifold.rtf_manifold import RTFManifold

_MOST_POINTS = 2000
_MODES = 30


def draw_manifold(manifold: RTFManifold) -> Figure:
    """The graph's spectrum, and its first two diffusion coordinates coloured by position."""
    extension = manifold.projection.extension
    count = manifold.steering.shape[1]
    shown = spread_sample(count, _MOST_POINTS, manifold.steering.device)
    vectors = torch.view_as_complex(manifold.steering[:, shown]).permute(1, 2, 0)
    points = manifold.projection.features(vectors / vectors[..., manifold.reference_channel, None])[
        0
    ]
    rank = min(max(_MODES, extension.rank + 5), len(points) - 1)
    values, _, embedding = HeatKernelGraph(manifold.epsilon, rank)(points.nan_to_num())
    embedding = torch.nn.functional.pad(embedding, (0, 1)).numpy(force=True)

    colours = {"position's index": shown}
    if manifold.positions is not None:
        axes_in_use = zip("xyz", manifold.positions[shown].T, strict=True)
        colours = {f"{name} in m": each for name, each in axes_in_use if each.std() > 0} or colours
    figure = Figure((4 * (1 + len(colours)), 3.6), layout="constrained")
    spectrum, *maps = figure.subplots(1, 1 + len(colours))
    spectrum.semilogy(values.clamp(min=1e-8).numpy(force=True), ".-")
    spectrum.axvline(manifold.rank + 0.5, color="grey", linestyle="--")
    spectrum.set(
        title=f"Spectrum: ε = {manifold.epsilon:g}, rank {manifold.rank}",
        xlabel="index",
        ylabel="λ",
    )
    for axes, (label, colour) in zip(maps, colours.items(), strict=True):
        dots = axes.scatter(embedding[:, 0], embedding[:, 1], 9, colour.numpy(force=True))
        axes.set(title="Diffusion map", xlabel="λ₁ψ₁", ylabel="λ₂ψ₂", xticks=[], yticks=[])
        figure.colorbar(dots, label=label)
    return figure
