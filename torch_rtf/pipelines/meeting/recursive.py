"""Causal separation, a block at a time, from statistics that fade."""

import numpy as np
import torch
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.beamforming import wpe
from torch_rtf.beamforming.gevd import rtf_gevd
from torch_rtf.beamforming.mvdr import mvdr_weights_rtf
from torch_rtf.kernels.loading import load_diagonal, scale, trace
from torch_rtf.mixture import densities
from torch_rtf.mixture.em import fit_mixture
from torch_rtf.pipelines.meeting.beams import DELAY, TAPS, speaker_beams, with_noise
from torch_rtf.pipelines.meeting.evidence import State
from torch_rtf.pipelines.meeting.plan import Plan

_FORGETTING = 0.9995
_WPE_EVERY = 96
_PRIOR_FRAMES = 2.0
_EM_STEPS = 2
_PAPER_EM_STEPS = 10
_NOISE_BLEND = 0.8
# A bin this far above the noise's mean power is unlikely to be noise.
_LOUD = 4
_WIENER_SHARE = 0.25


def _dereverberated(block: Tensor, state: State) -> Tensor:
    """Through the filter of earlier frames, which is solved again now and then."""
    reach = TAPS + DELAY - 1
    frames = [
        state.get("wpe_frames", torch.zeros_like(block[..., :1].mT).expand(-1, reach, -1)),
        block.mT,
    ]
    heard = state["wpe_frames"] = torch.cat(frames, 1)
    output = block
    if "wpe_filter" in state:
        past = wpe.past_frames(heard[:, -block.shape[-1] - reach :].mT, TAPS, DELAY)[..., reach:]
        output = block - kernels.beamform(past, state["wpe_filter"].mT)
    power = wpe.channel_power(output).mT
    power = state["wpe_power"] = torch.cat([state.get("wpe_power", power[:0]), power])
    if len(power) >= _WPE_EVERY:
        past = wpe.past_frames(heard.mT, TAPS, DELAY)[..., reach:]
        sums = wpe.correlations(past, heard[:, reach:].mT, wpe.inverse_of(power.T))
        for name, new in zip(
            ("wpe_auto", "wpe_cross", "wpe_count"),
            (*sums, power.new_tensor(len(power))),
            strict=True,
        ):
            state[name] = (
                new.add(state[name], alpha=_FORGETTING ** len(power)) if name in state else new
            )
        # Early on there are too few frames for so many predictors.
        loading = 0.1 * (past.shape[0] / float(state["wpe_count"])) ** 3
        filters = wpe.prediction_filter(state["wpe_auto"], state["wpe_cross"], loading)
        state["wpe_filter"], state["wpe_frames"], state["wpe_power"] = (
            filters.mT.contiguous(),
            heard[:, -reach:],
            power[:0],
        )
    return output


def _updated(state: State, name: str, classes: list[int], sums: Tensor, frames: Tensor) -> Tensor:
    """Adds to these classes' sums, each of which fades only while its class is heard."""
    keys = [f"{name}_{each}" for each in classes]
    fading = (_FORGETTING**frames).tolist()
    for key, new, kept in zip(keys, sums, fading, strict=True):
        state[key] = new.add(state[key], alpha=kept) if key in state else new.clone()
    return torch.stack([state[key] for key in keys])


def _without_loud_noise(masks: Tensor, block: Tensor, state: State) -> Tensor:
    """Hands bins far above the noise's level to the speakers, or the noise would learn them."""
    if "power_0" not in state:
        return masks
    level = _LOUD * trace(state["power_0"]) / state["frames_0"]
    doubt = (level[:, None] / wpe.channel_power(block)).nan_to_num(1).clamp(1e-4, 1)
    masks = torch.cat([masks[:1].mT * doubt.T, masks[1:].mT]).mT
    return masks / masks.sum(0)


def _widened(beams: Tensor, talking: list[int], speakers: int) -> Tensor:
    every = beams.new_zeros(speakers, *beams.mT.shape[1:])
    every[talking] = beams.mT
    return every.mT


class Recursive:
    """WPE, a cACG mixture that adapts to each speaker, and Souden beams."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._starts: dict[int, Tensor] = {}

    def _covariance(self, state: State, entry: int, seat: int | None) -> Tensor:
        """What a class has learned, under a weak prior from the dictionary."""
        key = -1 if seat is None else seat
        if key not in self._starts:
            self._starts[key] = self._plan.covariances([] if seat is None else [seat])[-1]
        prior = self._starts[key]
        if f"scatter_{entry}" in state:
            return state[f"scatter_{entry}"].add(prior, alpha=_PRIOR_FRAMES / prior.shape[-1])
        # A newcomer who knew nothing of the real noise field would lose every bin to the noise.
        if seat is not None and "scatter_0" in state:
            return torch.lerp(prior, load_diagonal(state["scatter_0"], 0).matrices, _NOISE_BLEND)
        return prior

    def __call__(
        self, block: Tensor, active: np.ndarray, seats: list[int], reference: int, state: State
    ) -> Tensor:
        """``(channel, freq, time)`` to ``(speaker, freq, time)``."""
        block, talking = _dereverberated(block, state), np.flatnonzero(active.any(0)).tolist()
        classes, allowed = (
            [0, *(each + 1 for each in talking)],
            with_noise(active[:, talking], block),
        )
        starts = [
            self._covariance(state, each, seats[each - 1] if each else None) for each in classes
        ]
        z, frames = densities.directions_of(block), allowed.sum(-1).float()
        mixture, forms = fit_mixture(
            z, densities.cacg(torch.stack(starts)), _EM_STEPS, adapt=False, allowed=allowed
        )
        masks = (
            _without_loud_noise(mixture.posteriors, block, state) if talking else mixture.posteriors
        )
        _updated(
            state, "scatter", classes, densities.scatter_sums(z, masks, forms, "cacg")[0], frames
        )
        sums = _updated(state, "power", classes, kernels.outer_sums(block, [masks])[0][0], frames)
        psds = scale(sums, 1 / _updated(state, "frames", classes, frames, frames))
        return _widened(
            speaker_beams(block, psds, masks, active[:, talking], reference, _WIENER_SHARE),
            talking,
            len(seats),
        )


class PaperChain:
    """The paper's: masks from the fixed dictionary, GEVD against everything else, and MVDR."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        roots = plan.dictionary.complex_roots().detach()
        self._components = plan.dictionary.components_of(roots[:, : plan.bins])

    def __call__(
        self, block: Tensor, active: np.ndarray, seats: list[int], reference: int, state: State
    ) -> Tensor:
        talking = np.flatnonzero(active.any(0)).tolist()
        total = kernels.outer_sums(block, [torch.ones_like(block[0].real)])[0][0][None]
        everything = _updated(state, "power", [0], total, total.real.new_tensor([len(active)]))
        if not talking:
            return block.new_zeros(len(seats), *block.shape[1:])
        known = self._components.offsets.shape[1]
        z = densities.directions_of(block[:, :known])
        mixture = fit_mixture(z, self._components, _PAPER_EM_STEPS, adapt=False)[0]
        posteriors = torch.cat(
            [mixture.posteriors, mixture.weights[:, None].expand(-1, block.shape[1] - known, -1)], 1
        )
        seating = self._plan.seating
        zones = torch.from_numpy(seating.zones(seating.at(seats))[:, talking]).to(posteriors)
        gates = with_noise(active[:, talking], block)[1:]
        masks = torch.einsum("ks,kft->sft", zones, posteriors[1:]) * gates[:, None]
        (own, rest), _ = kernels.outer_sums(block, [masks, 1 - masks])
        classes, frames = [each + 1 for each in talking], gates.sum(-1).float()
        own, rest = (
            _updated(state, "power", classes, own, frames),
            _updated(state, "rest", classes, rest, frames),
        )
        # A trace of the whole meeting keeps a newcomer's first few frames from being singular.
        rest = rest + 1e-3 * everything
        weights = mvdr_weights_rtf(rtf_gevd(own, rest, reference), rest, reference)
        return _widened(kernels.beamform(block, weights) * gates[:, None], talking, len(seats))
