"""Training a front-end through its beamformer, on SI-SDR."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset

from torch_rtf.enhancement.checkpoints import CHECKPOINT, read_checkpoint, write_checkpoint
from torch_rtf.enhancement.front_end import FrontEnd as FrontEnd
from torch_rtf.enhancement.front_end import MaskNetwork as MaskNetwork
from torch_rtf.experiments.clips import Batch, collate
from torch_rtf.metrics import si_sdr

#: Gives a ``(channel, sample)`` mixture and its ``(sample,)`` target for every index from 0 on.
ClipSet = Dataset[tuple[Tensor, Tensor]]

_MOST_GRADIENT = 5.0
_VALIDATION_CLIPS = 48
# A run may be resumed with these changed.
_FREE_OPTIONS = "steps", "workers", "device", "checkpoint_every"


def loss_of(output: Tensor, target: Tensor) -> Tensor:
    """Negative SI-SDR between -30 and 30 dB. A silent target teaches nothing.

    Args:
        output: ``(..., sample)``, zero in any padding.
        target: The same.

    Returns:
        The mean over the clips, a scalar.
    """
    size = target.norm(dim=-1, keepdim=True)
    unit = target / size.masked_fill(size == 0, 1)
    output = output / size.masked_fill(size == 0, torch.inf)
    wanted, total = (output * unit).sum(-1).square(), output.square().sum(-1)
    floor = 1e-3 * total + 1e-8
    return 10 * ((total - wanted + floor) / (wanted + floor)).log10().mean()


@torch.no_grad()
def validation_gain(model: FrontEnd, clips: ClipSet, device: torch.device) -> float:
    """The mean SI-SDR over that of the reference microphone, in dB.

    Args:
        model: The front-end, already on the device.
        clips: The first 48 are scored, except those whose target is silent.
        device: Where the model is.

    Returns:
        The gain in dB.
    """
    gains = []
    for start in range(0, _VALIDATION_CLIPS, 8):
        mixture, target, lengths = (
            each.to(device) for each in collate([clips[start + i] for i in range(8)])
        )
        pair = torch.stack([mixture[:, 0], model(mixture, lengths)])
        gains.append(si_sdr(pair, reference=target[None]).diff(dim=0)[0])
    return float(torch.cat(gains).nanmean())


def _resume(
    path: Path, model: FrontEnd, optimiser: torch.optim.Optimizer, settings: dict[str, Any]
) -> dict[str, Any]:
    if not path.exists():
        return {"step": 0, "largest_gradient": 0.0}
    saved = read_checkpoint(path)
    try:
        changed = sorted(key for key in settings if saved["settings"].get(key) != settings[key])
        if not changed:
            model.load_state_dict(saved["model"])
            optimiser.load_state_dict(saved["optimiser"])
            return {key: saved["progress"][key] for key in ("step", "largest_gradient")}
        cause = f"it was trained with another {', '.join(changed)}"
    except (KeyError, AttributeError):
        cause = "it holds no state of training"
    except (RuntimeError, ValueError):
        cause = "it holds another model, as with another manifold or sample rate"
    raise ValueError(f"{path} cannot be resumed: {cause}. Name a new folder.")


class _Batches(Dataset[Batch | Exception]):
    """Each step's batch for one process. A bad file's error is handed over as a value, since a
    ``DataLoader`` would bury its message in the worker's traceback.
    """

    def __init__(self, clips: ClipSet, size: int, rank: int, world: int) -> None:
        self.clips, self.size, self.rank, self.world = clips, size, rank, world

    def __getitem__(self, step: int) -> Batch | Exception:
        first = (step * self.world + self.rank) * self.size
        try:
            return collate([self.clips[first + index] for index in range(self.size)])
        except (ValueError, OSError) as error:
            return error


def train(
    model: FrontEnd,
    clips: ClipSet,
    held_out: ClipSet,
    folder: Path,
    options: dict[str, Any],
    device: torch.device,
) -> Iterator[dict[str, Any]]:
    """Train with Adam as the result is iterated, from the folder's checkpoint if it has one.

    Args:
        model: Changed in place.
        clips: To train on. Each index is used once, by one of ``torchrun``'s processes.
        held_out: To validate on.
        folder: Takes ``checkpoint.pt`` and ``log.jsonl``.
        options: ``steps``, ``batch_size``, ``learning_rate``, ``workers``, ``checkpoint_every``
            and any other plain values, which are stored, and must match when it resumes.
        device: Where to train.

    Yields:
        At each checkpoint, in the first process: ``step``, ``loss``, ``largest_gradient`` (a norm)
        and ``si_sdr_gain`` (in dB, on ``held_out``).
    """
    rank, world = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    optimiser = torch.optim.Adam(model.to(device).parameters(), options["learning_rate"])
    settings = {key: value for key, value in options.items() if key not in _FREE_OPTIONS}
    progress = _resume(path := folder / CHECKPOINT, model, optimiser, settings)
    wrapped: nn.Module = model
    if world > 1:
        # NCCL refuses two processes on one GPU.
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        has_own_gpu = device.type == "cuda" and processes <= torch.cuda.device_count()
        distributed.init_process_group("nccl" if has_own_gpu else "gloo")
        wrapped = parallel = nn.parallel.DistributedDataParallel(model)
        # The only buffers are a manifold's, which are large and never change.
        parallel.broadcast_buffers = False
    steps = range(progress["step"], options["steps"])
    batches = _Batches(clips, options["batch_size"], rank, world)
    loader = DataLoader(batches, None, sampler=steps, num_workers=options["workers"])
    largest = torch.tensor(progress["largest_gradient"], device=device)
    for step, batch in enumerate(loader, start=steps.start + 1):
        if isinstance(batch, Exception):
            raise batch
        mixture, target, lengths = (each.to(device) for each in batch)
        optimiser.zero_grad()
        (loss := loss_of(wrapped(mixture, lengths), target)).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), _MOST_GRADIENT, error_if_nonfinite=True)
        largest = torch.maximum(largest, norm)
        optimiser.step()
        if not rank and (step % options["checkpoint_every"] == 0 or step == steps.stop):
            progress = {
                "step": step,
                "loss": loss.item(),
                "largest_gradient": float(largest),
                "si_sdr_gain": validation_gain(model, held_out, device),
            }
            state = {
                "optimiser": optimiser.state_dict(),
                "settings": settings,
                "progress": progress,
            }
            write_checkpoint(path, model.checkpoint() | state)
            with (folder / "log.jsonl").open("a", encoding="utf-8") as log:
                print(json.dumps(progress), file=log)
            yield progress
    if world > 1:
        distributed.destroy_process_group()
