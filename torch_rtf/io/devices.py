"""Files from separate devices as one recording, on the first one's clock."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import torch
from torch import Tensor

from torch_rtf.files import AnyPath
from torch_rtf.io.reading import AudioFiles, pick_channels
from torch_rtf.recordings.alignment import align_devices


class DeviceFiles:
    """Like :class:`AudioFiles`, for files that may start at other times and drift apart.

    Each file's offset and drift are found from the sound, and named in a warning. Files that share
    a clock are left as they are. A file is silence where it did not record.

    Args:
        paths: A file for each device, whose channels go side by side in this order.
        channels: The ones to read, counted from 0 across the files. The default is all.
        device: Where :meth:`read` puts its result.
    """

    def __init__(
        self,
        paths: Sequence[AnyPath],
        *,
        channels: Sequence[int] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if not paths:
            raise ValueError("paths is empty. Name an audio file for each device.")
        with ExitStack() as stack:
            first, *others = files = [stack.enter_context(AudioFiles(path)) for path in paths]
            self.paths, self._device = [each.paths[0] for each in files], device
            self.name = f"{first.name} to {self.paths[-1].name}" if others else first.name
            self.sample_rate, self.present = first.sample_rate, sum(f.present for f in files)
            self.channels = pick_channels(channels, self.present, self.name)
            if odd := [each for each in others if each.sample_rate != first.sample_rate]:
                raise ValueError(
                    f"{odd[0].name} is at {odd[0].sample_rate} Hz, but {first.name} at "
                    f"{first.sample_rate} Hz. Resample them to the same rate."
                )
            self._aligned = align_devices(files, self.sample_rate, [each.name for each in files])
            self.samples = self._aligned.samples
            notices = self._aligned.notices
            if not notices and (short := [f.name for f in files if f.samples < self.samples]):
                notices = [f"Padded {', '.join(short)} with silence, to {self.samples} samples."]
            for notice in notices:
                warnings.warn(notice, stacklevel=2)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def read(self, start: int, stop: int) -> Tensor:
        """``(1, channel, sample)`` float32, from sample ``start`` up to ``stop``."""
        return self._aligned.read(start, stop)[:, self.channels].to(self._device)
