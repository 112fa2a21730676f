"""Which places are one talker, as far as the sound's path tells."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from torch_rtf.diarization.config import DiarizationConfig
from torch_rtf.mixture import places


def by_movement(close: np.ndarray, handovers: np.ndarray, config: DiarizationConfig) -> np.ndarray:
    """``(place,)`` labels that join the places along a moving talker's path.

    A still talker's sound is no more like its last moments than like its place as a whole, and
    where another takes over, the two are as unlike as ever. A moving talker's is, and they are not.

    Args:
        close: ``(place, place)``, from :func:`places.closeness`.
        handovers: ``(3, place, place)``, as ``Heard`` has them.
        config: Its ``moving`` and ``shared`` are used.
    """
    products, pairs, count = handovers
    nearby = products / (pairs + 1)
    unsteady = nearby.diagonal() / close.diagonal().clip(config.shared)
    is_moving = np.sqrt(np.outer(unsteady, unsteady).clip(0)) > config.moving
    gain = places.cosines(nearby, config.shared) - places.cosines(close, config.shared)
    is_linked = is_moving & (count > 0) & (gain > config.moving - 1)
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
