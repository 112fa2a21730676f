"""From masks to a beamformed signal in one layer."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from torch_rtf import kernels
from torch_rtf.beamforming import wpd
from torch_rtf.beamforming.batching import conform, signal_and_lengths
from torch_rtf.beamforming.covariance import weighted_mean
from torch_rtf.beamforming.estimator import RTFEstimator
from torch_rtf.beamforming.gev import gev_filters
from torch_rtf.beamforming.lcmv import lcmv_weights
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.beamforming.reference import (
    SoftReference,
    best_reference,
    mixed_reference,
    pass_references,
)
from torch_rtf.beamforming.souden import souden_filters
from torch_rtf.beamforming.wiener import wiener_filters
from torch_rtf.checks import batch_shape, check_choice, check_integer, check_number, check_reference
from torch_rtf.numerics import (
    DEFAULT_LOADING,
    channel_power,
    is_negligible,
    real_dtype,
    trace,
    zero_padding,
)

_STEERED = ("mvdr", "lcmv", "wpd")
BEAMFORMERS = (*_STEERED, "souden", "gev", "wiener")


class MaskBeamformer(nn.Module):
    """Covariances from a speech and a noise mask, then an RTF, then MVDR or another beamformer.

    Args:
        reference_channel: The microphone whose speech is estimated. It passes through in bins that
            are silent or where either mask is empty. ``"snr"`` takes each item's best, and a
            ``SoftReference`` learns a mix.
        estimator: Gives the steering vector for ``"mvdr"``, ``"lcmv"`` and ``"wpd"``. The default
            is GEVD.
        beamformer: ``"mvdr"``, ``"souden"``, ``"gev"``, ``"wiener"``, ``"lcmv"`` or ``"wpd"``.
            LCMV nulls the other speakers along the masks' speaker axis.
        loading: Added to the noise covariance's diagonal, relative to its mean.
        noise_weight: μ of the Wiener filter.
        taps: Past frames of WPD.
        delay: How far back the latest of them lies.
    """

    def __init__(
        self,
        reference_channel: int | Literal["snr"] | SoftReference = 0,
        *,
        estimator: RTFEstimator | None = None,
        beamformer: str = "mvdr",
        loading: float = DEFAULT_LOADING,
        noise_weight: float = 1.0,
        taps: int = 5,
        delay: int = 3,
    ) -> None:
        super().__init__()
        if not isinstance(reference_channel, SoftReference) and reference_channel != "snr":
            reference_channel = check_integer(
                'reference_channel, unless "snr",', reference_channel, 0
            )
        self.reference_channel = reference_channel
        self.beamformer = check_choice("beamformer", beamformer, BEAMFORMERS)
        if estimator is not None and beamformer not in _STEERED:
            raise ValueError(f"The {beamformer} beamformer uses no RTF. Leave the estimator out.")
        self.estimator = estimator
        self.loading = check_number("loading", loading, 0)
        self.noise_weight = check_number("noise_weight", noise_weight, 0)
        self.taps = check_integer("taps", taps, 1, 100)
        self.delay = check_integer("delay", delay, 1, 100)

    def forward(
        self,
        specgram: Tensor,
        mask_s: Tensor,
        mask_n: Tensor,
        *,
        lengths: Tensor | None = None,
        reference_vector: Tensor | None = None,
    ) -> Tensor:
        """Beamform.

        Args:
            specgram: ``(..., channel, freq, time)``
            mask_s: ``(..., freq, time)``, not negative, large where there is speech.
            mask_n: The same for the noise.
            lengths: ``(...)``, the valid frames. The output is zero after them.
            reference_vector: ``(..., channel)``, a mix of microphones to use as the reference.

        Returns:
            ``(..., freq, time)``
        """
        batch = batch_shape(
            specgram=specgram,
            mask_s=mask_s,
            mask_n=mask_n,
            lengths=lengths,
            reference_vector=reference_vector,
            optional=("lengths", "reference_vector"),
        )
        signal, lengths = signal_and_lengths(batch, specgram, lengths)
        real = real_dtype(signal)
        masks = [conform(mask_s, batch, real), conform(mask_n, batch, real)]
        sums, totals = kernels.outer_sums(signal, masks, lengths)
        steer: Callable[[Tensor, Tensor], Tensor] | None = None
        if self.beamformer == "lcmv" and len(batch) > signal.ndim - 3:
            steer = self._null_the_others
        if self.beamformer == "wpd":
            present = zero_padding(signal, lengths)
            signal, power = wpd.with_past(present, self.taps, self.delay), channel_power(present)
            speakers = [1] * (len(batch) + 2 - power.ndim)
            power = power.reshape(*power.shape[:-2], *speakers, *power.shape[-2:]) * zero_padding(
                masks[0], lengths
            )
            steer = partial(self._over_the_past, signal, power, lengths)
        weights = self.weights(sums, totals, reference_vector, steer)
        return kernels.beamform(signal, conform(weights, batch, signal.dtype), lengths)

    def _over_the_past(
        self, stacked: Tensor, power: Tensor, lengths: Tensor | None, steering: Tensor, _: Tensor
    ) -> Tensor:
        return wpd.wpd_weights(stacked, steering, power, lengths, self.loading)

    def _null_the_others(self, steering: Tensor, psd_n: Tensor) -> Tensor:
        return lcmv_weights(steering, psd_n, loading=self.loading)

    def _filters(
        self, psd_s: Tensor, psd_n: Tensor, steer: Callable[[Tensor, Tensor], Tensor] | None
    ) -> Tensor:
        if self.beamformer == "souden":
            return souden_filters(psd_s, psd_n, self.loading)
        if self.beamformer == "gev":
            return gev_filters(psd_s, psd_n, self.loading)
        if self.beamformer == "wiener":
            return wiener_filters(psd_s, psd_n, self.noise_weight, self.loading)
        is_empty = is_negligible(trace(psd_s)) | is_negligible(trace(psd_n))
        if self.estimator is None:
            steering = kernels.principal_eigenpair(psd_s, psd_n, self.loading).steering
        else:
            steering = self.estimator(psd_s, psd_n).steering.to(psd_s.dtype)
        steering = steering.masked_fill(is_empty.unsqueeze(-1), 0)
        beam = (
            steer(steering, psd_n)
            if steer
            else mvdr_weights_rtf(steering, psd_n, loading=self.loading)
        )
        return pass_references(beam.unsqueeze(-1) * steering.conj().unsqueeze(-2), is_empty)

    def weights(
        self,
        sums: list[Tensor],
        totals: list[Tensor],
        shares: Tensor | None = None,
        steer: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> Tensor:
        """From Σ w x xᴴ and Σ w of the speech and the noise."""
        reference, channels = self.reference_channel, sums[0].shape[-1]
        if shares is None and isinstance(reference, int):
            check_reference(reference, channels)
            if self.estimator is None and self.beamformer == "mvdr":
                # These weights do not depend on either covariance's scale, so the sums will do.
                return kernels.principal_eigenpair(
                    sums[0], sums[1], self.loading, reference, totals
                ).weights
        psd_s, psd_n = weighted_mean(sums[0], totals[0]), weighted_mean(sums[1], totals[1])
        filters = self._filters(psd_s, psd_n, steer)
        if shares is None:
            if isinstance(reference, int):
                return filters[..., reference]
            shares = (
                best_reference(filters, psd_s, psd_n) if isinstance(reference, str) else reference()
            )
            if shares.shape[-1] != channels:
                raise ValueError(
                    f"The reference mixes {shares.shape[-1]} channels, but there are {channels}."
                )
        return mixed_reference(
            filters, shares.to(torch.promote_types(totals[0].dtype, torch.float32))
        )

    def extra_repr(self) -> str:
        plain = (
            "" if isinstance(self.reference_channel, nn.Module) else f"{self.reference_channel!r}, "
        )
        return f"{plain}beamformer={self.beamformer!r}, loading={self.loading}"
