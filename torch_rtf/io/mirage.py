"""The MIRaGe database as it lies on disk (Čmejla et al., 2021): recordings, not responses."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from torch_rtf.checks import check_integer
from torch_rtf.io.reading import natural_order, pick_channels, read_audio

_NAME = re.compile(r"(Chirp|WN)_t60-(\d+)_x-(\d+)_y-(\d+)_z-(\d+)\.flac")
_CHANNELS = 5
#: Counted from 1 across the six arrays.
_INVERTED_MICROPHONES = (1, 13, 16, 19, 28, 30)
_RESPONSE_SECONDS, _LEAD_SECONDS = 0.7, 0.02
# Relative to the input's mean power. It keeps bands that were never played from blowing up.
_REGULARISATION = 1e-6


def find_grid(folder: Path, array: int, t60: int | None) -> Path | None:
    """One array's folder of grid recordings at or below ``folder``, if this is a MIRaGe tree."""
    name = f"{check_integer('mirage_array', array, 1, 6):02}"
    if folder.absolute().parent.name == "Grid" and any(folder.glob("*_t60-*_x-*.flac")):
        return folder.absolute()
    grids = [folder] * (folder.name == "Grid") + [
        g for depth in range(3) for g in folder.glob("*/" * depth + "Grid")
    ]
    grids = [
        each.absolute()
        for each in grids
        if re.fullmatch(r"(Chirp|WN)_\d+", each.absolute().parent.name)
    ]
    if not grids:
        return None
    times = sorted({int(each.parent.name.split("_")[1]) for each in grids})
    if t60 not in times and (t60 is not None or len(times) > 1):
        raise ValueError(
            f"{folder} holds T60s of {times} ms. Pick one, as in mirage_t60={times[0]}."
        )
    # Chirp sorts before WN, and gives the cleaner responses.
    return min(each for each in grids if each.parent.name.endswith(f"_{t60 or times[0]}")) / name


def read_grid(
    folder: Path, channels: list[int] | None
) -> tuple[Iterator[Tensor], int, list[Path], Tensor]:
    """Responses with their polarity mended, the sample rate, the files, and positions in metres."""
    named = {
        p: m
        for p in sorted(folder.glob("*.flac"), key=natural_order)
        if (m := _NAME.fullmatch(p.name))
    }
    if not named:
        raise ValueError(f"{folder} holds no MIRaGe recordings. Pick another with mirage_array=.")
    kind, t60 = next(iter(named.values())).groups()[:2]
    played, rate = read_audio(folder.parent / f"{kind}_t60-{t60}_Grid_input_sound.flac")
    picked = pick_channels(channels, _CHANNELS, str(folder))
    numbers = [_CHANNELS * (int(folder.name) - 1) + channel + 1 for channel in picked]
    signs = torch.tensor([[-1.0 if each in _INVERTED_MICROPHONES else 1.0] for each in numbers])

    def responses() -> Iterator[Tensor]:
        inverses: dict[int, Tensor] = {}
        start = None
        for path in named:
            heard, own_rate = read_audio(path, channels=picked)
            if own_rate != rate:
                raise ValueError(
                    f"{path} is at {own_rate} Hz, but the input sound is at {rate} Hz."
                )
            size = 1 << (max(heard.shape[-1], played.shape[-1]) + rate).bit_length()
            if size not in inverses:
                spectrum = torch.fft.rfft(played[0], size)
                power = spectrum.abs().square()
                inverses[size] = spectrum.conj() / (power + _REGULARISATION * power.mean())
            whole = torch.fft.irfft(torch.fft.rfft(heard, size) * inverses[size], size)
            if start is None:
                # The playback latency cancels in an RTF, so one cut serves every position.
                start = int(whole.abs().sum(0).argmax()) - int(_LEAD_SECONDS * rate)
            yield signs * whole.roll(-start, -1)[:, : int(_RESPONSE_SECONDS * rate)]

    positions = torch.tensor([[int(mm) for mm in each.groups()[2:]] for each in named.values()])
    return responses(), rate, list(named), positions / 1000
