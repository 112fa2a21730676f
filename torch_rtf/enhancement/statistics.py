"""Masks and covariances over the blocks of a recording."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.enhancement.noise import find_noise
from torch_rtf.numerics import real_dtype, trace
from torch_rtf.recordings.blocks import HOPS_PER_FRAME, Block, BlockSTFT

# Found noise holds a little speech. With about as many microphones as frames, MVDR can fit that
# speech and cancel it, unless the covariance is loaded.
_LOADING_AT_FEW_FRAMES = 2e-3


def _marks(frames: range, spans: Sequence[range]) -> Tensor:
    """``(time,)`` on the CPU: whether each frame lies in one of the spans."""
    marks = torch.zeros(len(frames), dtype=torch.bool, device="cpu")
    for span in spans:
        marks[max(span.start - frames.start, 0) : max(span.stop - frames.start, 0)] = True
    return marks


def _sums(parts: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Σ w x xᴴ and Σ w over pairs of a specgram and its mask."""
    running: list[Tensor] = []
    for specgram, mask in parts:
        mask = mask.to(specgram.device, real_dtype(specgram)).expand_as(specgram[:, 0])
        (sums,), (total,) = kernels.outer_sums(specgram, [mask])
        running = [running[0] + sums, running[1] + total] if running else [sums, total]
    return running[0], running[1]


def covariance_over(stft: BlockSTFT, spans: Sequence[range]) -> Tensor:
    """``(item, freq, channel, channel)``, over these frames of the recording."""

    def parts() -> Iterator[tuple[Tensor, Tensor]]:
        for block in stft.blocks:
            marks = _marks(block.core, spans)
            if len(marked := marks.nonzero()):
                used = slice(int(marked[0]), int(marked[-1]) + 1)
                yield stft.specgram(block)[..., block.core_slice][..., used], marks[used]

    return weighted_mean(*_sums(parts()))


def _with_noise_mask(stft: BlockSTFT, block: Block, frames: slice) -> tuple[Tensor, Tensor]:
    """Padding and digital silence are quiet, but they are not the noise."""
    specgram = stft.specgram(block)
    whole = range(HOPS_PER_FRAME - 1, stft.recording.samples // stft.hop)
    probes = specgram[:, :, :: max(1, specgram.shape[2] // 4)]
    is_live = (probes != 0).any((1, 2)) & _marks(block.with_context, [whole]).to(specgram.device)
    mask = find_noise(specgram, is_live.unsqueeze(1), stft.speech_bins)
    return specgram[..., frames], mask[..., frames]


def found_noise(stft: BlockSTFT, block: Block | None = None) -> Tensor:
    """The covariance of the noise that is found around one block, or in the whole recording."""
    if block is None:
        sums, total = _sums(_with_noise_mask(stft, each, each.core_slice) for each in stft.blocks)
    else:
        sums, total = _sums([_with_noise_mask(stft, block, slice(None))])
    channels = sums.shape[-1]
    loading = _LOADING_AT_FEW_FRAMES * (channels / total.clamp(min=channels)).square()
    return weighted_mean(
        sums
        + torch.diag_embed((loading * trace(sums) / channels)[..., None].expand(sums.shape[:-1])),
        total,
    )
