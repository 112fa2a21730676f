"""Who is who across silences and seat changes.

Voices are compared by the cosine distance between their pieces, over the usual one within a
voice. This ratio is near 1 for one voice, whichever embedding is used.
"""

from collections.abc import Sequence

import numpy as np

from torch_rtf.diarization.turns import Turn
from torch_rtf.diarization.voice_prints import Prints

# How far the limit on the ratio moves with what the places say, and with a single piece's doubt.
_LEEWAY, _DOUBT = 0.15, 0.12
# An embedding that hardly varies within a turn would make any difference look huge.
_LEAST_SPREAD, _ENOUGH_TURNS = 0.02, 4
# Two who speak at once for this share of the quieter one's time are not one person.
_TOGETHER = 0.15


def _is_joined(before: Turn, turn: Turn, gap: int) -> bool:
    shorter = min(before.stop - before.first, turn.stop - turn.first)
    return turn.first - before.stop < gap and shorter < 2 * gap


def stays_of(turns: Sequence[Turn], gap: int) -> tuple[list[Turn], list[int]]:
    """Sorted turns, the short ones joined over pauses under ``gap`` frames; and each one's stay."""
    stays: list[Turn] = []
    latest: dict[int, int] = {}
    indices = []
    for turn in turns:
        index = latest.get(turn.talker)
        if index is None or not _is_joined(stays[index], turn, gap):
            index = latest[turn.talker] = len(stays)
            stays.append(turn)
        stays[index] = stays[index]._replace(stop=turn.stop)
        indices.append(index)
    return stays, indices


def _usual_distance(talkers: np.ndarray, prints: Prints) -> float:
    """Between pieces of one voice. Most turns at a place are by whoever had the one before."""
    distances = [prints.spread]
    for talker in np.unique(talkers):
        own = (talkers == talker) & (prints.counts > 0)
        means = prints.sums[own] / prints.counts[own, None]
        distances += (1 - (means[1:] * means[:-1]).sum(1)).tolist()
    # With few turns, one change of seats could be the median.
    across = np.median(distances) if len(distances) > _ENOUGH_TURNS else 0
    return max(prints.spread, float(across), _LEAST_SPREAD)


def _occupants(
    own: np.ndarray, stays: Sequence[Turn], prints: Prints, limit: float
) -> list[np.ndarray]:
    """One place's stays, cut wherever the voice changes by a cosine distance over ``limit``."""
    sums, counts = prints.sums[own].cumsum(0), prints.counts[own].cumsum()
    before, after = counts[:-1], counts[-1] - counts[:-1]
    if not len(cuts := np.flatnonzero(before * after)):
        return [own]
    left, right = sums[cuts] / before[cuts, None], (sums[-1] - sums[cuts]) / after[cuts, None]
    gains = ((left - right) ** 2).sum(1) * (before * after)[cuts]
    # Stays without a print leave several cuts equal. People move in the longest pause.
    pauses = [stays[own[cut + 1]].first - stays[own[cut]].stop for cut in cuts]
    best = np.lexsort([pauses, gains.round(6)])[-1]
    if 1 - left[best] @ right[best] < limit:
        return [own]
    parts = np.split(own, [cuts[best] + 1])
    return [each for part in parts for each in _occupants(part, stays, prints, limit)]


def _together(stays: Sequence[Turn], groups: list[np.ndarray]) -> np.ndarray:
    """``(group, group)`` frames in which both speak."""
    labels, overlaps = np.zeros(len(stays), int), np.zeros((len(groups), len(groups)))
    for label, group in enumerate(groups):
        labels[group] = label
    firsts, stops, _ = np.array(stays).T
    for label, (first, stop, _) in zip(labels, stays, strict=True):
        np.add.at(
            overlaps[label], labels, (np.minimum(stops, stop) - np.maximum(firsts, first)).clip(0)
        )
    return overlaps


def by_voice(stays: Sequence[Turn], prints: Prints, same: float, wanted: int | None) -> np.ndarray:
    """``(stay,)`` speakers. Where the voices leave doubt, each place is one speaker.

    Args:
        stays: Sorted.
        prints: Of the stays, with a known spread.
        same: The ratio under which two voices are one.
        wanted: The number of speakers, if it is known.
    """
    talkers = np.array([stay.talker for stay in stays])
    usual = _usual_distance(talkers, prints)
    groups = [
        each
        for talker in np.unique(talkers)
        for each in _occupants(np.flatnonzero(talkers == talker), stays, prints, same * usual)
    ]
    overlaps = _together(stays, groups)
    sums, counts = (np.stack([each[group].sum(0) for group in groups]) for each in prints)
    seats = np.stack([talkers[group[0]] == np.unique(talkers) for group in groups]).astype(float)
    spans = (min, np.array([g[0] for g in groups])), (max, np.array([g[-1] for g in groups]))
    members = np.eye(len(groups))
    while len(members) > (wanted or 1):
        own, pieces, at = members @ sums, members @ counts, members @ seats
        pairs = np.outer(pieces, pieces)
        ratios = np.where(pairs > 0, (1 - own @ own.T / pairs.clip(1)) / usual, same**2)
        doubt = _DOUBT / np.sqrt(np.minimum(pieces, pieces[:, None]).clip(1))
        shared = members @ overlaps @ members.T
        is_apart = shared > _TOGETHER * np.minimum(shared.diagonal(), shared.diagonal()[:, None])
        # Someone who moves leaves one place for another, and does not alternate between them.
        first, last = (np.array([pick(ends[each > 0]) for each in members]) for pick, ends in spans)
        alternate = (first[:, None] < last) & (first < last[:, None])
        is_part = ((at > 0) & (at < seats.sum(0))).any(1)
        limits = np.where(is_part | is_part[:, None], same + _LEEWAY, same - doubt)
        limits = np.where(alternate, same - _LEEWAY - doubt, limits)
        limits = np.where(at @ at.T > 0, same + 2 * _LEEWAY + doubt, limits)
        is_refused = is_apart | (ratios > limits)
        costs = ratios + 1e3 * is_refused + 1e3 * is_apart + np.diag(np.full(len(own), np.inf))
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        if is_refused[first, second] and not wanted:
            break
        members[first] += members[second]
        members = np.delete(members, second, 0)
    labels = np.zeros(len(stays), int)
    for group, label in zip(groups, members.argmax(0), strict=True):
        labels[group] = label
    return labels
