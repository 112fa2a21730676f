"""Places that are learned as they are heard.

A mixture would give a stranger's bins to the nearest known place. So online each frame's scatter
is fitted as a blend of the places' scatters, which shows how much of it is left. Frames that are
left over gather in place 0, the newcomer, which soon forgets them unless they come from one new
place.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from torch_rtf import kernels
from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.mixture import places
from torch_rtf.mixture.hearing import speech_score
from torch_rtf.mixture.place_graph import MOST_PLACES
from torch_rtf.mixture.salience import Features
from torch_rtf.numerics import matmul, scale, trace

X = dict(keep=0.7, gate=0.15, v=0, tal=1.0, ridge=0.02, mem=300.0, fold=0.75, oth=1.0, sm=3)
# In blocks: the whitener's memory, and how often it is renewed.
_WHITENER_MEMORY, _RENEWAL = 150, 6
_SWEEPS, _RAMP = 4, 0.25


class Tracker(NamedTuple):
    channels: Tensor  #: ``(channel,)``, those of the recording that the rest covers
    blocks: Tensor  #: how many have been heard
    whitener: Tensor  #: ``(freq, channel, channel, 2)``
    heard: Tensor  #: ``(freq, channel, channel, 2)``, the scatter of all directions
    scatter: Tensor  #: ``(2, place, freq, channel, channel, 2)``
    #: ``(2, place)``: the evidence that each has learned from, times its voicing and by itself
    tallies: Tensor
    owners: Tensor  #: ``(place,)``, each one's speaker, or -1

    @classmethod
    def start(cls, channels: list[int], bins: int, like: Tensor) -> "Tracker":
        """With only the newcomer, who is empty."""
        zeros = like.new_zeros(2, 1, bins, len(channels), len(channels), 2)
        whitener = _real(places.whitener_of(torch.view_as_complex(zeros[0, 0])))
        numbers = np.array(channels), np.array(0), np.zeros((2, 1)), np.array([-1])
        used, blocks, tallies, owners = map(torch.from_numpy, numbers)
        return cls(used, blocks, whitener, zeros[0, 0].clone(), zeros, tallies, owners)

    def rewhitened(self, channels: list[int]) -> "Tracker":
        """With a whitener that fits what has been heard, over these of its channels."""
        rows = [self.channels.tolist().index(each) for each in channels]
        whitener, heard, scatter = map(torch.view_as_complex, self[2:5])
        root = places.root_of(whitener)[:, rows]
        renewed = places.whitener_of(matmul(matmul(root, heard), root.mH))
        change = matmul(renewed, root)
        old = torch.cat([heard[None], scatter.flatten(0, 1)])
        new = _congruent(change, old)
        new = _real(scale(new, (trace(old) / trace(new)).nan_to_num(0, 0)))
        used, moved = torch.tensor(channels, device="cpu"), new[1:].unflatten(0, (2, -1))
        return Tracker(used, self.blocks, _real(renewed), new[0].clone(), moved, *self[5:])

    def closeness(self) -> np.ndarray:
        """``(place, place)``"""
        return places.closeness(torch.view_as_complex(self.scatter))

    def only(self, kept: list[int]) -> "Tracker":
        """These places, in this order."""
        return Tracker(*self[:4], self.scatter[:, kept], self.tallies[:, kept], self.owners[kept])


def _real(matrices: Tensor) -> Tensor:
    return torch.view_as_real(matrices.contiguous())


def _congruent(change: Tensor, scatter: Tensor) -> Tensor:
    """A S Aᴴ for ``(place, freq, channel, channel)``, in two products for each bin."""
    count = len(scatter)
    for _ in range(2):
        rows = matmul(scatter.transpose(0, 1).flatten(1, 2), change.mH)
        scatter = rows.unflatten(1, (count, -1)).transpose(0, 1).mH
    return scatter.resolve_conj()


def _shares(z: Tensor, weights: np.ndarray, scatter: Tensor, prior: float) -> np.ndarray:
    """Non-negative least squares: ``(weighting, place, time)`` from ``(weighting, time, freq)``."""
    count, bins, channels = scatter.shape[:3]
    shares = np.zeros((count, *weights.shape[:2]), np.float32)
    if not count:
        return shares.swapaxes(0, 1)
    means = scale(scatter, 1 / (trace(scatter) + prior))
    (forms,) = kernels.quadratic_forms(z, [means], [trace(means) / -channels])
    vectors = places.embedded(means)[0].view(count, bins, -1).transpose(0, 1).numpy(force=True)
    overlaps = (vectors @ vectors.swapaxes(1, 2)).reshape(bins, -1) * (1 - 1 / channels)
    overlaps[:, :: count + 1] += X["ridge"]
    fits = np.einsum("ktf,wtf->kwt", forms.mT.numpy(force=True), weights)
    gram = np.moveaxis(weights @ overlaps, -1, 0)
    fits, gram = (uniform_filter1d(each, int(X["sm"])) for each in (fits, gram))
    gram = gram.reshape(count, *shares.shape)
    for place in [*range(count)] * _SWEEPS:
        pull = (fits[place] - (gram[place] * shares).sum(0)) / (gram[place, place] + 1e-6)
        shares[place] = np.maximum(shares[place] + pull, 0)
    return shares.swapaxes(0, 1)


def _learned(
    z: Tensor, salience: Tensor, gates: np.ndarray, voiced: np.ndarray, tracker: Tracker
) -> Tracker:
    """Each place learns from the frames that its ``(place, time)`` gates let through."""
    _, heard, scatter = map(torch.view_as_complex, tracker[2:5])
    learners = np.flatnonzero(gates.any(1)).tolist()
    weights = salience.new_tensor(gates[learners])[..., None] * salience.T
    sums = places.scatter_of(z, torch.cat([torch.ones_like(salience.T)[None], weights]).mT)
    evidence = gates * salience.mean(0).numpy(force=True)
    kept = np.exp(-evidence.sum(1) / X["mem"])
    kept[0] = X["keep"]
    scatter = scale(scatter, salience.new_tensor(kept).expand(2, -1))
    scatter[int(tracker.blocks) % 2, learners] += sums[1:]
    tallies = tracker.tallies.numpy() * kept + [(evidence * voiced).sum(1), evidence.sum(1)]
    heard = sums[0].add(heard, alpha=1 - 1 / _WHITENER_MEMORY)
    learned = _real(heard), _real(scatter), torch.from_numpy(tallies)
    return Tracker(tracker.channels, tracker.blocks + 1, tracker.whitener, *learned, tracker.owners)


def _settled(tracker: Tracker, config: DiarizationConfig) -> Tracker:
    """The newcomer becomes the last place, or joins a known one, if that is clear by now."""
    halves = trace(torch.view_as_complex(tracker.scatter[:, 0])).mean(1)
    if 2 * float(halves.prod().sqrt()) < config.newcomer:
        return tracker
    close = tracker.closeness()
    alike, known = places.cosines(close, config.shared), list(range(len(close)))
    if X["v"]:
        print(
            f"{int(tracker.blocks) * 0.192:.1f} f {close[0, 0]:.2f} {alike[0, 1:].round(2)} {tracker.owners.numpy()} {tracker.tallies[:, 0].numpy()}"
        )
    if close[0, 0] < config.focus:
        return tracker
    if len(known) == 1 or places.explained(alike, range(1))[0] < config.same_place:
        tracker = tracker.only([*known, 0])
    elif alike[0, nearest := 1 + int(alike[0, 1:].argmax())] > X["fold"]:
        tracker = tracker.only(known)
        tracker.scatter[:, nearest] += tracker.scatter[:, 0]
    else:
        return tracker
    tracker.scatter[:, 0], tracker.tallies[:, 0] = 0, 0
    return tracker


def is_speech(tracker: Tracker, config: DiarizationConfig) -> np.ndarray:
    """``(place,)``: whether each has proved to be a talker's. The newcomer never has."""
    voiced, heard = tracker.tallies.numpy()
    scores = speech_score(voiced, heard + X["tal"], tracker.closeness().diagonal())
    return np.append(False, scores[1:] > config.speech)


def track(
    features: Features, tracker: Tracker, config: DiarizationConfig
) -> tuple[np.ndarray, Tracker]:
    """A block's ``(place, time)`` evidence, and the places after it."""
    if len(tracker.owners) > MOST_PLACES:
        least = 1 + int(tracker.tallies[0, 1:].argmin())
        tracker = tracker.only([each for each in range(len(tracker.owners)) if each != least])
    if (blocks := int(tracker.blocks)) and (blocks < _RENEWAL or blocks % _RENEWAL == 0):
        tracker = tracker.rewhitened(tracker.channels.tolist())
    z = places.whitened(features.directions, torch.view_as_complex(tracker.whitener))
    weights = np.zeros((2, *features.salience.T.shape), np.float32)
    weights[0] = features.salience.T.numpy(force=True)
    weights[1, :, : len(features.voicing)] = features.voicing.T.numpy(force=True)
    level, voicing = weights[0].mean(1), weights[1].sum(1)
    known = torch.view_as_complex(tracker.scatter[:, 1:].sum(0))
    shares, voice = _shares(z, weights, known, config.prior)

    total = shares.sum(0)
    margins = np.vstack(
        [config.explained - total, shares - X["oth"] * (total - shares) - config.explained]
    )
    gates = (0.5 + margins / _RAMP).clip(0, 1) * (level / X["gate"]).clip(0, 1) ** 2
    voiced = np.vstack([1 - voice.sum(0), voice]).clip(0, 1) * voicing
    count, tracker = len(gates), _learned(z, features.salience, gates, voiced, tracker)
    if gates[0] @ level > config.on * len(level):
        tracker = _settled(tracker, config)
    if len(tracker.owners) > count:
        shares = np.vstack([shares * (1 - gates[0]), gates[0]])
    return np.vstack([0 * level, shares.clip(0, 1) * level]).astype(np.float32), tracker
