"""Which places are one talker, as far as the sound's path tells."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.mixture import places

# The pairs of blocks across one handover.
_PAIRS = 3
# Places that are on together for this share of the busier one's time are two talkers.
_TOGETHER = 0.6


def by_movement(
    close: np.ndarray, handovers: np.ndarray, active: np.ndarray, config: DiarizationConfig
) -> np.ndarray:
    """``(place,)`` labels that join the places along a moving talker's path.

    A still talker's sound is no more like its last moments than like its place as a whole, and
    where another takes over, the two are as unlike as ever. A moving talker's is, and they are not.

    Args:
        close: ``(place, place)``, from :func:`places.closeness`.
        handovers: ``(3, place, place)``, as ``Heard`` has them.
        active: ``(place, time)``
        config: Its ``moving``, ``path`` and ``shared`` are used.
    """
    products, pairs, count = handovers
    nearby = products / (pairs + 1)
    unsteady = nearby.diagonal() / close.diagonal().clip(config.shared)
    is_moving = np.maximum(unsteady, unsteady[:, None]) > config.moving
    local = places.cosines(nearby, config.shared)
    gain = local - places.cosines(close, config.shared)
    # People who converse take over from each other many times, and a walker passes once.
    is_linked = is_moving & (count > 0) & (local + gain > config.path * count / (count + _PAIRS))
    together = active.astype(np.float32) @ active.T
    is_linked &= together < _TOGETHER * np.maximum(
        together.diagonal(), together.diagonal()[:, None]
    )
    return np.asarray(connected_components(is_linked, directed=False)[1])


def down_to(count: int, alike: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Labels for ``count`` groups by Ward's rule: the alike and the small are joined first."""
    labels = np.arange(len(sizes))
    while len(groups := np.unique(labels)) > count:
        members = (labels == groups[:, None]) * (sizes + 1e-9)
        totals = members.sum(1)
        means = members @ alike @ members.T / np.outer(totals, totals)
        distances = means.diagonal() + means.diagonal()[:, None] - 2 * means
        costs = distances / (1 / totals + 1 / totals[:, None]) + np.diag(
            np.full(len(groups), np.inf)
        )
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        labels[labels == groups[second]] = groups[first]
    return np.asarray(np.unique(labels, return_inverse=True)[1])
