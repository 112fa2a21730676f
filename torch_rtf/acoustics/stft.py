"""The short-time Fourier transform and its inverse, with a periodic Hann window."""

import math

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.checks import check_integer, check_tensor
from torch_rtf.kernels.fourier import hann, overlap_add
from torch_rtf.numerics import length_mask


def default_n_fft(sample_rate: int, seconds: float = 0.128) -> int:
    """The size of the form 2ⁿ or 3 · 2ⁿ that is nearest to a duration."""
    sizes = [base << power for base in (16, 24) for power in range(13)]
    return min(sizes, key=lambda size: abs(math.log(size / (seconds * sample_rate))))


def check_n_fft(n_fft: int | None, sample_rate: int, seconds: float = 0.128) -> int:
    """For the models and pipelines, whose hop is a quarter of a frame."""
    size = check_integer(
        "n_fft", default_n_fft(sample_rate, seconds) if n_fft is None else n_fft, 16, 1 << 16
    )
    if size % 4:
        raise ValueError(f"n_fft must be a multiple of 4, not {size}.")
    return size


def n_fft_like(
    model_n_fft: int, model_rate: int, sample_rate: int, asked: int | None = None
) -> int:
    """The size whose bins lie where a fitted model's do, so that it serves this sample rate."""
    size = check_n_fft(4 * round(model_n_fft * sample_rate / model_rate / 4), sample_rate)
    if asked not in (None, size):
        raise ValueError(
            f"n_fft is {asked}, but the model needs n_fft={size} at {sample_rate} Hz. Leave it out."
        )
    return size


def _before(lengths: Tensor, size: int, signal: Tensor, axes: int) -> Tensor:
    """Marks the first ``lengths`` of ``size`` steps, for a signal with ``axes`` axes of its own."""
    check_tensor("lengths", lengths)
    leading = signal.shape[: signal.ndim - axes]
    if len(leading) - lengths.ndim not in (0, 1) or any(
        count != 1 and count != items for count, items in zip(lengths.shape, leading, strict=False)
    ):
        raise ValueError(
            f"lengths has shape {tuple(lengths.shape)}, which does not match the batch axes of "
            f"{tuple(signal.shape)}. Give one length for each item, and unsqueeze any shared axis."
        )
    return length_mask(lengths, size, signal)


class STFT(nn.Module):
    """Equal to ``torch.stft`` with a Hann window, ``center=True`` and ``pad_mode="constant"``.

    Args:
        n_fft: Samples in a frame.
        hop_length: Samples between frames, at most half of ``n_fft``. The default is a quarter.
    """

    def __init__(self, n_fft: int, hop_length: int | None = None) -> None:
        super().__init__()
        self.n_fft = check_integer("n_fft", n_fft, 4)
        self.hop_length = check_integer(
            "hop_length", self.n_fft // 4 if hop_length is None else hop_length, 1
        )
        if self.hop_length > self.n_fft // 2:
            raise ValueError(
                f"Hann windows of {n_fft} samples do not overlap-add at hop_length={hop_length}, "
                f"so the signal could not be rebuilt. Use a hop of at most {self.n_fft // 2}."
            )

    def forward(self, waveform: Tensor, *, lengths: Tensor | None = None) -> Tensor:
        """``(..., sample)`` to ``(..., freq, time)``. Samples after ``lengths`` count as zeros."""
        check_tensor("waveform", waveform)
        waveform = waveform.to(torch.promote_types(waveform.dtype, torch.float32))
        if lengths is not None:
            waveform = waveform.where(_before(lengths, waveform.shape[-1], waveform, 1), 0)
        if waveform.shape[-1] == 0:
            raise ValueError(f"waveform has no samples: its shape is {tuple(waveform.shape)}.")
        return kernels.analyse(waveform, self.n_fft, self.hop_length, self.n_fft // 2)

    def frames(self, lengths: Tensor) -> Tensor:
        """The frames in signals of ``lengths`` samples. A plain ``int`` works too."""
        return (lengths - self.n_fft % 2) // self.hop_length + 1

    def inverse(
        self, specgram: Tensor, length: int | None = None, *, lengths: Tensor | None = None
    ) -> Tensor:
        """``(..., freq, time)`` to ``(..., length)``.

        With ``lengths``, in samples, each item equals its inverse alone, followed by zeros.
        """
        check_tensor("specgram", specgram, ("freq", "time"))
        bins, count = specgram.shape[-2:]
        if bins != self.n_fft // 2 + 1 or count == 0:
            raise ValueError(
                f"specgram (..., freq, time) is {tuple(specgram.shape)}, but n_fft={self.n_fft} "
                f"needs {self.n_fft // 2 + 1} bins and at least one frame."
            )
        shortest = (count - 1) * self.hop_length + self.n_fft % 2
        if length is None:
            length = shortest
        elif not 0 <= length < shortest + self.hop_length:
            raise ValueError(
                f"length is {length}, but {count} frames hold at most "
                f"{shortest + self.hop_length - 1} samples."
            )
        squares = hann(self.n_fft, specgram).square().expand(count, -1)
        if lengths is not None:
            check_tensor("lengths", lengths)
            is_valid = _before(self.frames(lengths), count, specgram, 2)
            specgram, squares = specgram.where(is_valid, 0), squares * is_valid.mT
        kept = slice(self.n_fft // 2, self.n_fft // 2 + length)
        total = kernels.synthesise(specgram, self.n_fft, self.hop_length)[..., kept]
        envelope = overlap_add(squares, self.hop_length)[..., kept]
        if lengths is not None:
            envelope = envelope.where(_before(lengths, length, total, 1), torch.inf)
        return total / envelope

    def extra_repr(self) -> str:
        return f"n_fft={self.n_fft}, hop_length={self.hop_length}"
