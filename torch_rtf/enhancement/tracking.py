"""Following a talker who moves, with filters from sliding windows.

A window sees less speech than the whole block, so its filter is noisier. It takes over only as
far as it lets the talker through better, which leaves a still talker with one steady filter.
"""

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import psd
from torch_rtf.enhancement.filters import Filters, beam_power
from torch_rtf.numerics import matmul

#: Sub-blocks on either side of a node that its window covers.
REACH = 2
# The whole block's share in each window. It steers through the talker's pauses.
_LONG_TERM_WEIGHT = 0.05
# Still talkers gain about 0.05 dB from a window's own filter, by overfitting; walking ones 1 to 3.
_GAIN_DB = (0.2, 0.6)
_PROBES = 32
# Bins count as speech above this ratio of the beam's power to its noise.
_SPEECH_RATIO = 3
# On the CPU, the windows' covariances are made a band at a time, so that they stay in cache.
_BAND_BYTES = {"cpu": 4 << 20}


def _as_subblocks(specgram: Tensor, subblock: int) -> Tensor:
    """``(item, subblock, channel, freq, frame)``"""
    return specgram.unflatten(-1, (-1, subblock)).movedim(-2, 1)


def _window_covariances(specgram: Tensor, subblock: int, nodes: range) -> Tensor:
    """Node ``n`` lies where subblock ``n`` begins."""
    subblocks = torch.view_as_real(psd(_as_subblocks(specgram, subblock)))
    count = subblocks.shape[1]
    centres = torch.arange(count, dtype=subblocks.dtype, device=subblocks.device) + 0.5
    distances = centres - torch.arange(nodes.start, nodes.stop, device=subblocks.device)[:, None]
    near = (REACH + 0.5 - distances.abs()).clamp(min=0)
    windows = near / near.sum(-1, True) * (1 - _LONG_TERM_WEIGHT) + _LONG_TERM_WEIGHT / count
    return torch.view_as_complex(
        matmul(windows, subblocks.flatten(2)).unflatten(2, subblocks.shape[2:])
    )


@torch.no_grad()
def _movement(psd_x: Tensor, overall: Tensor, filters: Filters, bins: slice) -> Tensor:
    """``(item, node)``, from 0 to 1: how far each window's filter should replace the steady one."""
    pair, steady = filters.solve(psd_x, bins), filters.solve(overall[:, :, bins], bins).vector
    local = pair.value * pair.gain
    steady = beam_power(steady, psd_x) / beam_power(steady, filters.psd_n[:, :, bins])
    speech = (1 - _SPEECH_RATIO / local).nan_to_num(0).clamp(0, 1)
    gains = (10 * (local / steady).log10()).nan_to_num(0, 0, 0)
    gain = (gains * speech).sum(-1) / (speech.sum(-1) + 1)
    return ((gain - _GAIN_DB[0]) / (_GAIN_DB[1] - _GAIN_DB[0])).clamp(0, 1)


def _window_filters(specgram: Tensor, filters: Filters, subblock: int, nodes: range) -> Tensor:
    items, channels, bins, _ = specgram.shape
    size = items * len(nodes) * channels**2 * specgram.element_size()
    width = 64 * max(1, _BAND_BYTES.get(specgram.device.type, 1 << 30) // size // 64)
    starts = range(0, bins - 1, bins if filters.manifold else width)
    bands = map(slice, starts, [*starts[1:], bins])
    parts = [
        filters.beams(_window_covariances(specgram[:, :, b], subblock, nodes), b) for b in bands
    ]
    return filters.spare_clean_speech(*(torch.cat(each, 2) for each in zip(*parts, strict=True)))


def _crossfade(specgram: Tensor, weights: Tensor, subblock: int) -> Tensor:
    """Each subblock fades from the filter at its start to the one at its end."""
    ends = torch.stack([weights[:, :-1], weights[:, 1:]], 2)
    beams = torch.view_as_real(kernels.beamform(_as_subblocks(specgram, subblock), ends).mT)
    fade = (torch.arange(subblock, dtype=beams.dtype, device=beams.device) + 0.5) / subblock
    beam = torch.lerp(beams[:, :, 0], beams[:, :, 1], fade[:, None, None])
    return torch.view_as_complex(beam).flatten(1, 2).mT


def track(
    specgram: Tensor, filters: Filters, subblock: int, core: slice, speech_bins: range
) -> Tensor:
    """The beam over the ``core`` frames of ``(item, channel, freq, time)``, in whole subblocks."""
    nodes = range(core.start // subblock, core.stop // subblock + 1)
    overall = psd(specgram).unsqueeze(1)
    probes = slice(speech_bins.start, speech_bins.stop, -(-len(speech_bins) // _PROBES))
    probed = _window_covariances(specgram[:, :, probes], subblock, nodes)
    movement = _movement(probed, overall, filters, probes)
    steady = filters.design(overall)
    if not movement.any():
        return kernels.beamform(specgram[..., core], steady[:, 0])
    local = _window_filters(specgram, filters, subblock, nodes)
    return _crossfade(
        specgram[..., core], steady + (local - steady) * movement[..., None, None], subblock
    )
