"""What manifolds and dictionaries share: each fits one array, sample rate and STFT."""

from typing import Any, ClassVar

from torch import Tensor, nn

from torch_rtf import storage
from torch_rtf.files import AnyPath


class ArrayModel(nn.Module):
    #: What errors and stored files call it.
    kind: ClassVar[str]

    def __init__(self, sample_rate: int, channels: int, bins: int) -> None:
        super().__init__()
        self.sample_rate, self.channels = sample_rate, channels
        self.n_fft = 2 * (bins - 1)
        self.hop_length = self.n_fft // 4

    def check_signal(
        self, name: str, signal: Tensor, channels: int, bins: int | None = None
    ) -> None:
        """Raises unless a signal with these sizes fits the model, and lies on its device."""
        if channels != self.channels:
            raise ValueError(
                f"{name} has {channels} channels, but the {self.kind} has {self.channels}."
            )
        if signal.device != (device := next(self.buffers()).device):
            raise ValueError(f"{name} is on {signal.device}, but the {self.kind} is on {device}.")
        if bins is not None and bins != self.n_fft // 2 + 1:
            raise ValueError(
                f"{name} has {bins} bins, but the {self.kind} has {self.n_fft // 2 + 1}. "
                f"Use an STFT with n_fft={self.n_fft} at {self.sample_rate} Hz."
            )

    def _save(self, path: AnyPath, *own_settings: str) -> None:
        names = "sample_rate", "n_fft", "hop_length", "channels", *own_settings
        settings: dict[str, Any] = {name: getattr(self, name) for name in names}
        storage.save(path, self.kind, self.state_dict(), **settings)
