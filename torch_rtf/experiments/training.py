"""A recipe: a small mask network, trained through the beamformer on SI-SDR."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader

from torch_rtf.acoustics.stft import STFT
from torch_rtf.experiments.clips import Batch, Clips, collate
from torch_rtf.files import written_whole
from torch_rtf.metrics import si_sdr
from torch_rtf.numerics import channel_power, zero_padding

_WIDTH = 128
_MOST_GRADIENT = 5.0
_VALIDATION_CLIPS = 48


class MaskNetwork(nn.Module):
    """About 200,000 parameters at 257 bins. It starts from equal masks, and ignores the gain."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(bins, _WIDTH, 1), nn.Conv1d(_WIDTH, 2 * bins, 1)
        self.middle = nn.ModuleList(
            nn.Conv1d(_WIDTH, _WIDTH, 3, padding=d, dilation=d) for d in (1, 4)
        )
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, specgram: Tensor, frames: Tensor) -> tuple[Tensor, ...]:
        power = zero_padding(channel_power(specgram), frames)
        mean = power.sum(-1, keepdim=True) / frames[:, None, None]
        hidden = self.first(((power / mean).nan_to_num(0) + 0.01).log()).relu()
        for layer in self.middle:
            hidden = hidden + layer(zero_padding(hidden, frames)).relu()
        return self.last(hidden).sigmoid().chunk(2, 1)


class FrontEnd(nn.Module):
    def __init__(self, beamformer: nn.Module, n_fft: int = 512) -> None:
        super().__init__()
        self.stft = STFT(n_fft)
        self.network = MaskNetwork(n_fft // 2 + 1)
        self.beamformer = beamformer

    def forward(self, mixture: Tensor, lengths: Tensor) -> Tensor:
        specgram, frames = self.stft(mixture), self.stft.frames(lengths)
        beam = self.beamformer(specgram, *self.network(specgram, frames), lengths=frames)
        return self.stft.inverse(beam, mixture.shape[-1], lengths=lengths)


def loss_of(output: Tensor, target: Tensor) -> Tensor:
    """Negative SI-SDR between -30 and 30 dB. A silent target teaches nothing."""
    size = target.norm(dim=-1, keepdim=True)
    unit = target / size.masked_fill(size == 0, 1)
    output = output / size.masked_fill(size == 0, torch.inf)
    wanted, total = (output * unit).sum(-1).square(), output.square().sum(-1)
    floor = 1e-3 * total + 1e-8
    return 10 * ((total - wanted + floor) / (wanted + floor)).log10().mean()


@torch.no_grad()
def validation_gain(model: FrontEnd, clips: Clips, device: torch.device) -> float:
    """The mean SI-SDR over that of the reference microphone, in dB."""
    gains = []
    for start in range(0, _VALIDATION_CLIPS, 8):
        mixture, target, lengths = (
            each.to(device) for each in collate([clips[start + i] for i in range(8)])
        )
        pair = torch.stack([mixture[:, 0], model(mixture, lengths)])
        gains.append(si_sdr(pair, reference=target[None]).diff(dim=0)[0])
    return float(torch.cat(gains).nanmean())


def _resume(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, settings: dict[str, Any]
) -> dict[str, Any]:
    if not path.exists():
        return {"step": 0, "largest_gradient": 0.0}
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        if changed := sorted(
            key for key in settings if saved["settings"].get(key) != settings[key]
        ):
            raise ValueError(f"it was trained with another {', '.join(changed)}")
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
    except Exception as error:  # a damaged archive can raise nearly anything
        raise ValueError(
            f"{path} cannot be resumed: {str(error).splitlines()[0]}. Name a new folder."
        ) from None
    return saved["progress"]


def train(
    model: FrontEnd,
    clips: Clips,
    held_out: Clips,
    folder: Path,
    options: dict[str, Any],
    device: torch.device,
) -> Iterator[dict[str, Any]]:
    """Yields the progress at each checkpoint, in the first process. Resumes from the last one."""
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    optimiser = torch.optim.Adam(model.to(device).parameters(), options["learning_rate"])
    settings = {
        k: v
        for k, v in options.items()
        if k not in ("steps", "workers", "device", "checkpoint_every")
    }
    progress = _resume(path := folder / "checkpoint.pt", model, optimiser, settings)
    wrapped: nn.Module = model
    if world > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        wrapped = nn.parallel.DistributedDataParallel(model)
    size, steps = options["batch_size"], range(progress["step"], options["steps"])
    batches = [
        list(range((step * world + rank) * size, (step * world + rank + 1) * size))
        for step in steps
    ]
    loader = DataLoader(
        clips, batch_sampler=batches, num_workers=options["workers"], collate_fn=collate
    )
    largest = torch.tensor(progress["largest_gradient"], device=device)
    for step, batch in enumerate(loader, start=steps.start + 1):
        mixture, target, lengths = Batch(*(each.to(device) for each in batch))
        optimiser.zero_grad()
        (loss := loss_of(wrapped(mixture, lengths), target)).backward()
        largest = torch.maximum(
            largest,
            nn.utils.clip_grad_norm_(model.parameters(), _MOST_GRADIENT, error_if_nonfinite=True),
        )
        optimiser.step()
        if not rank and (step % options["checkpoint_every"] == 0 or step == steps.stop):
            progress = {
                "step": step,
                "loss": loss.item(),
                "largest_gradient": float(largest),
                "si_sdr_gain": validation_gain(model, held_out, device),
            }
            with written_whole(path) as scratch:
                torch.save(
                    {
                        "model": model.state_dict(),
                        "optimiser": optimiser.state_dict(),
                        "settings": settings,
                        "progress": progress,
                    },
                    scratch,
                )
            with (folder / "log.jsonl").open("a", encoding="utf-8") as log:
                print(json.dumps(progress), file=log)
            yield progress
    if world > 1:
        distributed.destroy_process_group()
