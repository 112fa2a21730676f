"""From an array recording to enhanced speech."""

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.acoustics.stft import check_n_fft, n_fft_like
from torch_rtf.checks import check_integer, check_number, check_reference, check_sample_rate
from torch_rtf.enhancement import tracking
from torch_rtf.enhancement.filters import Filters
from torch_rtf.enhancement.noise import Intervals, frames_within
from torch_rtf.enhancement.statistics import covariance_over, found_noise
from torch_rtf.manifold.rtf_manifold import RTFManifold
from torch_rtf.recordings.batches import as_items, check_channels, in_groups
from torch_rtf.recordings.blocks import HOPS_PER_FRAME, Block, BlockSTFT
from torch_rtf.recordings.channel_selection import ChannelSelection
from torch_rtf.recordings.recording import InMemory, Recording
from torch_rtf.recordings.screening import Screened, screened


class Enhancer(nn.Module):
    """Noise covariance, GEVD and MVDR (Sofer et al., 2021, eq. 4-6 and 19), on waveforms.

    Args:
        sample_rate: In Hz.
        reference_channel: The microphone whose speech is estimated. ``"auto"`` takes, for each
            recording, the one with the best signal-to-noise ratio, or the manifold's if it works.
        manifold: Steers by the room's learned RTFs. It may have another sample rate.
        window: Seconds of speech statistics behind each filter, so that the talker may move.
            ``None`` gives one filter for the whole recording.
        n_fft: Samples in a frame, a multiple of 4. The default is about 128 ms.
    """

    def __init__(
        self,
        sample_rate: int,
        *,
        reference_channel: int | Literal["auto"] = "auto",
        manifold: RTFManifold | None = None,
        window: float | None = 2.0,
        n_fft: int | None = None,
    ) -> None:
        super().__init__()
        self.sample_rate = check_sample_rate(sample_rate)
        if reference_channel != "auto":
            reference_channel = check_integer(
                'reference_channel, unless "auto",', reference_channel, 0
            )
        self.reference_channel = reference_channel
        self.window = None if window is None else check_number("window", window, 0.25, 60)
        self.manifold = manifold
        if manifold is None:
            self.n_fft = check_n_fft(n_fft, self.sample_rate)
        elif isinstance(manifold, RTFManifold):
            self.n_fft = n_fft_like(manifold.n_fft, manifold.sample_rate, self.sample_rate, n_fft)
        else:
            raise TypeError("manifold must be an RTFManifold. Open a file with RTFManifold.load.")

    def forward(
        self, waveform: Tensor, *, noise: Intervals | None = None, lengths: Tensor | None = None
    ) -> Tensor:
        """The speech at the reference microphone, with less noise.

        Args:
            waveform: ``(..., channel, sample)``. NaN or infinity is an error. In a batch that also
                has good items, it is a warning, and the bad items come out as NaN.
            noise: ``(start, end)`` in seconds, or a list of those, where every item holds noise
                alone. By default the noise is found from the recording.
            lengths: ``(...)``, the valid samples. The output is zero after them.

        Returns:
            ``(..., sample)``, aligned with the waveform. Gradients pass through the covariances and
            filters. The found noise mask and the judgement of movement are constants to them.
        """
        items, outputs = as_items(waveform), []
        for group in screened(self._groups(waveform, lengths), self.sample_rate):
            padding = items.new_zeros(
                len(group.is_broken), items.shape[-1] - group.recording.samples
            )
            outputs.append(torch.cat([*self._stretches(group, noise), padding], -1))
        output = torch.cat(outputs) if outputs else items[:, 0]
        return output.reshape(*waveform.shape[:-2], items.shape[-1]).to(waveform.dtype)

    def reference_of(self, waveform: Tensor, *, lengths: Tensor | None = None) -> Tensor:
        """The channel whose speech :meth:`forward` estimates.

        Args:
            waveform: ``(..., channel, sample)``. NaN is treated as in :meth:`forward`.
            lengths: ``(...)``, the valid samples.

        Returns:
            ``(...)``, counted from 0.
        """
        groups = screened(self._groups(waveform, lengths), self.sample_rate)
        none = waveform.new_zeros(0, dtype=torch.int64)
        references = torch.cat([none, *(self._reference(each.selection) for each in groups)])
        return references.reshape(waveform.shape[:-2])

    def stream(
        self, recording: Recording | Tensor, *, noise: Intervals | None = None
    ) -> tuple[Tensor, Iterator[Tensor]]:
        """:meth:`forward`'s output a stretch at a time, in bounded memory.

        Args:
            recording: Items that are read in pieces, such as open audio files, or a
                ``(..., channel, sample)`` waveform. NaN is treated as in :meth:`forward`.
            noise: As in :meth:`forward`.

        Returns:
            The ``(item,)`` references, and consecutive ``(item, sample)`` stretches. A waveform's
            have its batch axes in place of the items.
        """
        if isinstance(recording, Tensor):
            batch, dtype = recording.shape[:-2], recording.dtype
            references, parts = self.stream(InMemory(as_items(recording)), noise=noise)
            return references.reshape(batch), (p.reshape(*batch, -1).to(dtype) for p in parts)
        (group,) = screened([recording], self.sample_rate)
        check_channels(group.selection.quality.shape[-1])
        return self._reference(group.selection), self._stretches(group, noise)

    @staticmethod
    def _groups(waveform: Tensor, lengths: Tensor | None) -> list[Recording]:
        return list(map(InMemory, in_groups(as_items(waveform), lengths, waveform.shape[:-2])))

    def _stretches(self, group: Screened, noise: Intervals | None) -> Iterator[Tensor]:
        recording, selection, is_broken = group
        parts = self._enhance(recording, selection, self._spans(noise, recording.samples))
        if not is_broken.any():
            return parts
        return (each.masked_fill(is_broken[:, None], torch.nan) for each in parts)

    def _spans(self, noise: Intervals | None, samples: int) -> list[range] | None:
        return (
            None if noise is None else frames_within(noise, samples, self.sample_rate, self.n_fft)
        )

    def _reference(self, found: ChannelSelection) -> Tensor:
        channels = found.quality.shape[-1]
        if self.manifold is not None:
            self.manifold.check_signal("The recording", found.level, channels)
        if self.reference_channel == "auto":
            return found.best(None if self.manifold is None else self.manifold.reference_channel)
        channel = check_reference(self.reference_channel, channels)
        return torch.full_like(found.level, channel, dtype=torch.int64)

    def _enhance(
        self, recording: Recording, found: ChannelSelection, spans: list[range] | None
    ) -> Iterator[Tensor]:
        hop, reference = self.n_fft // HOPS_PER_FRAME, self._reference(found)
        subblock, context = 1, 0
        if self.window is not None:
            subblock = max(1, round(self.window * self.sample_rate / hop / (2 * tracking.REACH)))
            context = tracking.REACH
        stft = BlockSTFT(recording, self.sample_rate, self.n_fft, subblock, context, found.level)
        psd_n = None if spans is None else covariance_over(stft, spans)
        if self.window is None:
            psd_x = covariance_over(stft, [range(stft.frames)])
            psd_n = found_noise(stft) if psd_n is None else psd_n
            weights = Filters(psd_n[:, None], reference, self.manifold).design(psd_x[:, None])[:, 0]

        def beam(block: Block) -> Tensor:
            specgram = stft.specgram(block)
            if self.window is None:
                return kernels.beamform(specgram[..., block.core_slice], weights)
            local = found_noise(stft, block) if psd_n is None else psd_n
            filters = Filters(local[:, None], reference, self.manifold)
            return tracking.track(specgram, filters, subblock, block.core_slice, stft.speech_bins)

        return stft.synthesise(map(beam, stft.blocks))

    def extra_repr(self) -> str:
        names = "sample_rate", "reference_channel", "window", "n_fft"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
