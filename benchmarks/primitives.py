"""Each kernel beside its torch definition, and beside a plain copy of as many bytes."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.layers import HOP, N_FFT, recording
from benchmarks.measure import milliseconds, print_table, race
from torch_rtf import STFT
from torch_rtf.kernels import definitions, ops

#: Clips of 4 s, and microphones.
SIZES = {"cpu": [(8, 2), (8, 8), (2, 32), (1, 64)], "cuda": [(1, 8), (64, 2), (64, 8), (64, 16)]}


def _bytes(values: object) -> int:
    if isinstance(values, list | tuple):
        return sum(map(_bytes, values))
    return values.nbytes if isinstance(values, Tensor) else 0


def _calls(clips: int, channels: int, device: torch.device) -> dict[str, tuple[object, ...]]:
    waveform, *masks = recording(clips, channels, 4, device)
    signal = STFT(N_FFT, HOP)(waveform)
    psd_s, psd_n, *totals = ops.outer_sums(signal, masks, None)
    weights = ops.principal_eigenpair(psd_s, psd_n, [], 1e-5, 0)[-1]
    return {
        "outer_sums": (signal, masks, None),
        "quadratic_forms": (signal, [psd_s, psd_n], totals, None, False),
        "blended_filter": (signal, [psd_s, psd_n], masks, None),
        "beamform": (signal, weights, None, True),
        "correlate": (signal, ops.beamform(signal, weights, None, True), None),
        "hermitian_solve": (psd_n, weights.unsqueeze(-1)),
        "principal_eigenpair": (psd_s, psd_n, [], 1e-5, 0),
    }


def primitives(device: torch.device) -> None:
    source, target = torch.ones(2, 1 << 26, device=device)
    bandwidth = 2 * source.nbytes / race({"copy": partial(target.copy_, source)})["copy"]

    def rows() -> Iterator[list[object]]:
        for clips, channels in SIZES[device.type]:
            for name, arguments in _calls(clips, channels, device).items():
                ours = partial(getattr(ops, name), *arguments)
                times = race(
                    {"ours": ours, "torch": partial(getattr(definitions, name), *arguments)}
                )
                share = (_bytes(arguments) + _bytes(ours())) / times["ours"] / bandwidth
                ratio = times["torch"] / times["ours"]
                size = f"{clips} × {channels}"
                yield [size, name, milliseconds(times["ours"]), f"{ratio:.1f}×", f"{share:.0%}"]

    header = ["clips × mics", "kernel", "ms", "against its definition", "of copy bandwidth"]
    print_table(f"Kernels (a copy moves {bandwidth / 1e9:.0f} GB/s)", header, rows())
