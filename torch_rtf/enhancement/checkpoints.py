"""Training checkpoints: plain values and tensors in torch's archive, with nothing unpickled."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from torch_rtf.files import AnyPath, written_whole

#: What ``train`` calls it in its folder.
CHECKPOINT = "checkpoint.pt"


def checkpoint_path(file_or_folder: AnyPath) -> Path:
    """The file itself, or the one that ``train`` keeps in a folder."""
    path = Path(file_or_folder)
    return path / CHECKPOINT if path.is_dir() else path


def write_checkpoint(path: Path, contents: dict[str, Any]) -> None:
    """Whole or not at all."""
    # Through memory, since torch reports a full disk as a failed assertion.
    torch.save(contents, archive := io.BytesIO())
    with written_whole(path) as scratch:
        scratch.write_bytes(archive.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The contents, on the CPU. ``"model"`` is a ``state_dict``."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Name a checkpoint of torch-rtf train.")
    remedy = "Copy it again, or train anew in another folder."
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty. {remedy}")
    with path.open("rb") as file:
        try:
            # torch.load skips the checksums, and would take a changed weight as it is.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            contents = torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # a damaged archive can raise nearly anything
            raise ValueError(f"{path} is damaged, or is not a checkpoint. {remedy}") from error
    if not isinstance(contents, dict) or not isinstance(contents.get("model"), dict):
        raise ValueError(f"{path} is another program's checkpoint. Name one of torch-rtf train.")
    return contents
