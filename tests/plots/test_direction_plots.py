import io

import pytest
import torch

from torch_rtf import plots


def test_panels_show_their_values_in_the_order_of_the_azimuths():
    azimuths, gains = torch.tensor([90.0, -90, 0]), torch.tensor([[1.0], [0.1], [0]]).expand(3, 4)
    figure = plots.draw_beam_pattern({"$a^$": gains, "b": 10 * gains}, azimuths, torch.arange(4.0))
    figure.savefig(io.BytesIO())
    shown = [axes.collections[0].get_array()[:, 0].tolist() for axes in figure.axes[:2]]
    assert shown == [pytest.approx([-20, -120, 0]), pytest.approx([0, -120, 20])]
    axes = plots.draw_directions(gains.clone().requires_grad_(), azimuths, 3.0).axes[0]
    assert axes.get_xlim() == (-0.5, 3.5) and axes.get_ylim() == (-135, 135)
    with pytest.raises(ValueError, match="one item of a batch"):
        plots.draw_directions(gains[None], azimuths, 3.0)


def test_every_exported_name_exists():
    assert all(callable(getattr(plots, name)) for name in plots.__all__)
