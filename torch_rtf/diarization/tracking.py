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
from torch_rtf.mixture.hearing import liveliness, speech_score
from torch_rtf.mixture.place_graph import MOST_PLACES
from torch_rtf.mixture.salience import Features
from torch_rtf.numerics import matmul, scale, trace

# In blocks: the whitener's memory, and how often it is renewed.
_WHITENER_MEMORY, _RENEWAL = 150, 6
# What is left of the newcomer after a block, and a place's memory as evidence summed over frames.
_NEWCOMER_KEPT, _PLACE_MEMORY = 0.7, 300
# The fit is over so many frames, in so many sweeps of coordinate descent, and damped this much.
_FIT_FRAMES, _SWEEPS, _RIDGE = 3, 4, 0.02
# A frame teaches in full from this evidence on, and its gate opens over this range of shares.
_LOUD, _RAMP = 0.15, 0.25
# Every block that a new talker waits is lost, so this share of the offline score will do.
_EARLY = 0.75
# A place starts with this much evidence of being still, which is that of about two blocks.
_STILL = 500


class Tracker(NamedTuple):
    channels: Tensor  #: ``(channel,)``, those of the recording that the rest covers
    blocks: Tensor  #: how many have been heard
    whitener: Tensor  #: ``(freq, channel, channel, 2)``
    heard: Tensor  #: ``(freq, channel, channel, 2)``, the scatter of all directions
    latest: Tensor  #: the same of the last block's salient ones, if one place had most of them
    scatter: Tensor  #: ``(2, place, freq, channel, channel, 2)``
    #: ``(4, place)``: sums of each one's evidence times its voicing, and by itself; then of the
    #: closeness of each block that it led to the block before, and to the place.
    tallies: Tensor
    owners: Tensor  #: ``(place,)``, each one's speaker, or -1
    close: Tensor  #: ``(place, place)``, their closeness when it was last measured

    @classmethod
    def start(cls, channels: list[int], bins: int, like: Tensor) -> "Tracker":
        """With only the newcomer, who is empty."""
        zeros = like.new_zeros(2, 1, bins, len(channels), len(channels), 2)
        whitener = _real(places.whitener_of(torch.view_as_complex(zeros[0, 0])))
        numbers = (
            np.array(channels),
            np.array(0),
            np.zeros((4, 1)),
            np.array([-1]),
            np.zeros((1, 1)),
        )
        used, blocks, *rest = map(torch.from_numpy, numbers)
        return cls(used, blocks, whitener, zeros[0, 0].clone(), zeros[0, 0].clone(), zeros, *rest)

    def rewhitened(self, channels: list[int]) -> "Tracker":
        """With a whitener that fits what has been heard, over these of its channels."""
        rows = [self.channels.tolist().index(each) for each in channels]
        whitener, heard, latest, scatter = map(torch.view_as_complex, self[2:6])
        root = places.root_of(whitener)[:, rows]
        renewed = places.whitener_of(matmul(matmul(root, heard), root.mH))
        change = matmul(renewed, root)
        old = torch.cat([heard[None], latest[None], scatter.flatten(0, 1)])
        new = _congruent(change, old)
        new = _real(scale(new, (trace(old) / trace(new)).nan_to_num(0, 0)))
        used, moved = torch.tensor(channels, device="cpu"), new[2:].unflatten(0, (2, -1))
        return Tracker(used, self.blocks, _real(renewed), *new[:2].unbind(), moved, *self[6:])

    def measured(self) -> "Tracker":
        """With the closeness as it is now."""
        close = places.closeness(torch.view_as_complex(self.scatter))
        return self._replace(close=torch.from_numpy(close))

    def only(self, kept: list[int]) -> "Tracker":
        """These places, in this order."""
        own = self.scatter[:, kept], self.tallies[:, kept], self.owners[kept]
        return Tracker(*self[:5], *own, self.close[kept][:, kept])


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
    overlaps[:, :: count + 1] += _RIDGE
    fits = np.einsum("ktf,wtf->kwt", forms.mT.numpy(force=True), weights)
    gram = np.moveaxis(weights @ overlaps, -1, 0)
    fits, gram = (uniform_filter1d(each, _FIT_FRAMES) for each in (fits, gram))
    gram = gram.reshape(count, *shares.shape)
    for place in [*range(count)] * _SWEEPS:
        pull = (fits[place] - (gram[place] * shares).sum(0)) / (gram[place, place] + 1e-6)
        shares[place] = np.maximum(shares[place] + pull, 0)
    return shares.swapaxes(0, 1)


def _learned(
    z: Tensor, salience: Tensor, gates: np.ndarray, new: np.ndarray, tracker: Tracker
) -> Tracker:
    """Each place learns from the frames that its ``(place, time)`` gates let through."""
    _, heard, before, scatter = map(torch.view_as_complex, tracker[2:6])
    learners = np.flatnonzero(gates.any(1)).tolist()
    rows = np.vstack([np.ones_like(gates[0]), gates[learners]])
    weights = salience.new_tensor(rows)[..., None] * salience.T
    sums = places.scatter_of(z, torch.cat([torch.ones_like(weights[:1]), weights]).mT)
    level = salience.mean(0).numpy(force=True)
    kept = np.append(_NEWCOMER_KEPT, np.exp(-(gates[1:] @ level) / _PLACE_MEMORY))
    scatter = scale(scatter, salience.new_tensor(kept).expand(2, -1))
    scatter[int(tracker.blocks) % 2, learners] += sums[2:]
    tallies = tracker.tallies.numpy() * kept
    tallies[:2] += new
    latest, evidence = sums[1], np.append(0, new[1, 1:])
    if evidence.max() > level.sum() / 2:
        leader = int(evidence.argmax())
        others = torch.stack(
            [latest, before, torch.view_as_complex(tracker.scatter)[:, leader].sum(0)]
        )
        products, pairs = (
            matmul(each[1:], each[0]).numpy(force=True) for each in places.embedded(others)
        )
        tallies[2:, leader] += products / (pairs + 1) * pairs[0]
    else:
        latest = torch.zeros_like(latest)
    heard = sums[0].add(heard, alpha=1 - 1 / _WHITENER_MEMORY)
    learned = _real(heard), _real(latest), _real(scatter), torch.from_numpy(tallies)
    return Tracker(tracker.channels, tracker.blocks + 1, tracker.whitener, *learned, *tracker[7:])


def _settled(tracker: Tracker, config: DiarizationConfig) -> Tracker:
    """The newcomer becomes the last place, or joins a known one, if that is clear by now."""
    halves = trace(torch.view_as_complex(tracker.scatter[:, 0])).mean(1)
    if 2 * float(halves.prod().sqrt()) < config.newcomer:
        return tracker
    tracker = tracker.measured()
    close = tracker.close.numpy()
    alike, known = places.cosines(close, config.shared), list(range(len(close)))
    if close[0, 0] < config.focus:
        return tracker
    if len(known) == 1 or places.explained(alike, range(1))[0] < config.same_place:
        tracker = tracker.only([*known, 0])
    elif alike[0, nearest := 1 + int(alike[0, 1:].argmax())] > (1 + config.same_place) / 2:
        tracker = tracker.only(known)
        tracker.scatter[:, nearest] += tracker.scatter[:, 0]
    else:
        return tracker
    tracker.scatter[:, 0], tracker.tallies[:, 0] = 0, 0
    return tracker


def is_speech(tracker: Tracker, config: DiarizationConfig) -> np.ndarray:
    """``(place,)``: whether each has proved to be a talker's. The newcomer never has."""
    voiced, heard = tracker.tallies.numpy()[:2]
    scores = speech_score(voiced, heard + 1, tracker.close.numpy().diagonal())
    return np.append(False, scores[1:] > _EARLY * config.speech)


def is_moving(tracker: Tracker, config: DiarizationConfig) -> np.ndarray:
    """``(place,)``: whether its sound is clearly more like its last moment than like the place."""
    # A stranger who was taken for the place's talker looks a little like movement too.
    last, whole = tracker.tallies.numpy()[2:] + _STILL
    return np.asarray(last > config.moving**2 * whole)


def track(
    features: Features, tracker: Tracker, config: DiarizationConfig
) -> tuple[np.ndarray, Tracker]:
    """A block's ``(place, time)`` evidence, and the places after it."""
    if len(tracker.owners) > MOST_PLACES:
        least = 1 + int(tracker.tallies[0, 1:].argmin())
        tracker = tracker.only([each for each in range(len(tracker.owners)) if each != least])
    if (blocks := int(tracker.blocks)) and (blocks < _RENEWAL or blocks % _RENEWAL == 0):
        tracker = tracker.rewhitened(tracker.channels.tolist()).measured()
    z = places.whitened(features.directions, torch.view_as_complex(tracker.whitener))
    weights = np.zeros((2, *features.salience.T.shape), np.float32)
    weights[0] = features.salience.T.numpy(force=True)
    weights[1, :, : len(features.voicing)] = features.voicing.T.numpy(force=True)
    level, voicing = weights[0].mean(1), weights[1].sum(1)
    known = torch.view_as_complex(tracker.scatter[:, 1:].sum(0))
    shares, voice = _shares(z, weights, known, config.prior)

    total = shares.sum(0)
    margins = np.vstack([config.explained - total, 2 * shares - total - config.explained])
    gates = (0.5 + margins / _RAMP).clip(0, 1) * (level / _LOUD).clip(0, 1) ** 2
    # A known voice is never explained in full, and its remainder is no credit to the newcomer.
    voiced = np.vstack([1 - 1.5 * voice.sum(0), voice]).clip(0, 1) * voicing
    heard = np.vstack([gates[0], shares.clip(0, 1)]) * level
    credit = voiced.mean(1) * liveliness(heard.mean(1), (heard**2).mean(1))
    tallies = heard.sum(1) * [credit, np.ones_like(credit)]
    count, tracker = len(gates), _learned(z, features.salience, gates, tallies, tracker)
    if gates[0] @ level > config.on * len(level):
        tracker = _settled(tracker, config)
    if len(tracker.owners) > count:
        shares = np.vstack([shares * (1 - gates[0]), gates[0]])
    # A sharp onset has more of the direct sound, which talkers in line have in common.
    alike = places.cosines(tracker.close.numpy()[1:, 1:], config.shared).clip(0) - np.eye(
        len(shares)
    )
    shares = shares.clip(0, 1) - config.leakage * alike @ shares.clip(0, 1)
    return np.vstack([0 * level, shares.clip(0) * level]).astype(np.float32), tracker
