"""The cACG mixture's E-step. Frequency is the arrays' last axis."""

import math
from typing import Any

from torch_rtf.kernels.cpu import strips
from torch_rtf.kernels.cpu.blocks import FRAMES, first_bin, load_rows, store_row, store_rows
from torch_rtf.kernels.cpu.lanes import where
from torch_rtf.kernels.cpu.launch import Loop, helper, inlined
from torch_rtf.kernels.cpu.memory import read, scratch, write, zero
from torch_rtf.kernels.cpu.strips import GROUPS

# The rows of the block that holds what is common to all sources.
_EVIDENCE, _LEAST, _HEARD, _SCALE = range(4)


@helper
def _load_model(
    packed: Any, priors: Any, matrices: Any, by_bin: Any, item: int, first: int, groups: int
) -> None:
    for group in range(groups):
        freq = first_bin(by_bin[None], first + group)
        strips.pack_forms(packed[group], matrices, item, freq)
        for source in range(by_bin.shape[1]):
            priors[group, source] = read(by_bin, (item, source, freq))


@inlined
def _expect(
    forms: Any, by_frame: Any, by_bin: Any, rank: int, limits: Any, joint: Any, common: Any
) -> None:
    """Fills ``joint`` and ``common``, and overwrites the forms with their reciprocals."""
    epsilon, least_root = limits
    for frame in range(FRAMES):
        common[_HEARD, frame] = where(forms[0, frame] == 0, 0, zero(forms) + 1)
        common[_LEAST, frame] = forms[0, frame]
        common[_EVIDENCE, frame] = zero(forms)
    for source in range(forms.shape[0]):
        for frame in range(FRAMES):
            form, least = forms[source, frame], common[_LEAST, frame]
            least = where(form < least, form, least)
            common[_LEAST, frame] = where(least < epsilon, epsilon, least)
            forms[source, frame] = 1 / where(form < epsilon, epsilon, form)
    for source in range(forms.shape[0]):
        for frame in range(FRAMES):
            root = common[_LEAST, frame] * forms[source, frame]
            root = where(root < least_root, least_root, root)
            value, exponent = by_frame[source, frame] * by_bin[source], rank
            while exponent > 1:
                if exponent & 1:
                    value *= root
                root, exponent = root * root, exponent >> 1
            joint[source, frame] = value * root
            common[_EVIDENCE, frame] += value * root


@Loop
def statistics(
    start: int,
    stop: int,
    z: Any,
    matrices: Any,
    by_frame: Any,
    by_bin: Any,
    ranks: Any,
    bounds: Any,
    own: Any,
    sums: Any,
    frame_totals: Any,
    bin_totals: Any,
) -> None:
    channels, length, sources = z.shape[1], z.shape[2], by_bin.shape[1]
    x, products = scratch(z, (channels, FRAMES)), scratch(own, (channels**2, FRAMES))
    packed = scratch(own, (GROUPS, sources, channels**2))
    scatter = scratch(own, (GROUPS, sources, channels**2))
    priors, in_bin = scratch(own, (GROUPS, sources)), scratch(own, (GROUPS, sources))
    forms, joint = scratch(own, (sources, FRAMES)), scratch(own, (sources, FRAMES))
    weights, in_frame = scratch(own, (sources, FRAMES)), scratch(own, (sources, FRAMES))
    common = scratch(own, (4, FRAMES))
    for unit in range(start, stop):
        item, first, groups = strips.strip_of(z, unit)
        _load_model(packed, priors, matrices, by_bin, item, first, groups)
        rank = int(ranks[item])
        limits = bounds[0], math.exp(bounds[1] / rank)
        for begin in range(0, length, FRAMES):
            frames = min(FRAMES, length - begin)
            strips.spread_frames(weights, by_frame, item, begin, frames)
            for group in range(groups):
                load_rows(x, (z,), (item, begin, frames, first_bin(z, first + group)))
                strips.pack_products(x, products)
                strips.multiply(packed[group], products, forms)
                _expect(forms, weights, priors[group], rank, limits, joint, common)
                for frame in range(FRAMES):
                    common[_SCALE, frame] = common[_HEARD, frame] / common[_EVIDENCE, frame]
                is_own = read(own, (first + group, 0), True)
                for source in range(sources):
                    count = zero(own)
                    for frame in range(FRAMES):
                        posterior = joint[source, frame] * common[_SCALE, frame]
                        count += posterior
                        in_frame[source, frame] += posterior * is_own
                        forms[source, frame] *= posterior
                    in_bin[group, source] += count
                strips.add_products(scatter[group], products, forms)
            strips.flush_frames(in_frame, frame_totals, unit, begin, frames)
        for group in range(groups):
            freq = first_bin(z, first + group)
            strips.flush_matrices(scatter[group], sums, item, freq)
            for source in range(sources):
                write(bin_totals, (item, source, freq), in_bin[group, source])
                in_bin[group, source] = zero(own)


@Loop
def posteriors(
    start: int,
    stop: int,
    z: Any,
    matrices: Any,
    by_frame: Any,
    by_bin: Any,
    ranks: Any,
    bounds: Any,
    masks: Any,
    evidence: Any,
    least: Any,
) -> None:
    channels, length, sources = z.shape[1], z.shape[2], by_bin.shape[1]
    x, products = scratch(z, (channels, FRAMES)), scratch(masks, (channels**2, FRAMES))
    packed = scratch(masks, (GROUPS, sources, channels**2))
    priors, weights = scratch(masks, (GROUPS, sources)), scratch(masks, (sources, FRAMES))
    forms, joint = scratch(masks, (sources, FRAMES)), scratch(masks, (sources, FRAMES))
    common = scratch(masks, (4, FRAMES))
    for unit in range(start, stop):
        item, first, groups = strips.strip_of(z, unit)
        _load_model(packed, priors, matrices, by_bin, item, first, groups)
        rank = int(ranks[item])
        limits = bounds[0], math.exp(bounds[1] / rank)
        for begin in range(0, length, FRAMES):
            frames = min(FRAMES, length - begin)
            strips.spread_frames(weights, by_frame, item, begin, frames)
            for group in range(groups):
                place = item, begin, frames, first_bin(z, first + group)
                load_rows(x, (z,), place)
                strips.pack_products(x, products)
                strips.multiply(packed[group], products, forms)
                _expect(forms, weights, priors[group], rank, limits, joint, common)
                for source in range(sources):
                    for frame in range(FRAMES):
                        joint[source, frame] = joint[source, frame] / common[_EVIDENCE, frame]
                store_rows(joint, (masks,), place)
                store_row(common, _EVIDENCE, evidence, 0, place)
                store_row(common, _LEAST, least, 0, place)
