"""Versioned model files: safetensors, with plain settings in the metadata. Nothing is unpickled."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_rtf.files import AnyPath, written_whole

FORMAT_VERSION = 1
# Each kind has its own version, so that an earlier release still reads what has not changed.
_LATER_VERSIONS = {"meeting state": 2}


def _checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> str:
    """safetensors notices a cut file, but not a changed byte."""
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save(path: AnyPath, kind: str, tensors: Mapping[str, Tensor], **settings: Any) -> None:
    """Each setting is stored as JSON under its own name."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    tensors = {name: each.detach().cpu().contiguous() for name, each in tensors.items()}
    metadata = {name: json.dumps(value) for name, value in settings.items()}
    metadata |= {"kind": kind, "format_version": str(_LATER_VERSIONS.get(kind, FORMAT_VERSION))}
    with written_whole(Path(path)) as scratch:
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, metadata | {"checksum": _checksum(tensors, metadata)})
        except SafetensorError as error:
            raise OSError(f"{path} could not be written ({error}).") from None
        scratch.chmod(mode)  # safetensors leaves it readable by its owner alone


def load(path: AnyPath, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the settings."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file. Name a saved {kind}.")
    try:
        with safe_open(path, "pt") as file:
            metadata, names = dict(file.metadata() or {}), file.keys()
            # Copied out of the mapped file, which may be overwritten while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is damaged, or is not a {kind} ({error}). Make it again."
        ) from None
    version = metadata.get("format_version", "")
    newest = _LATER_VERSIONS.get(metadata.get("kind", ""), FORMAT_VERSION)
    if version.isdecimal() and int(version) > newest:
        raise ValueError(
            f"{path} has format version {version}, but this release reads up to version "
            f"{newest}. Upgrade torch_rtf."
        )
    if metadata.get("kind") != kind:
        raise ValueError(
            f"{path} is not a {kind}: it holds a {metadata.get('kind', 'foreign model')}."
        )
    if metadata.pop("checksum", None) != _checksum(tensors, metadata):
        raise ValueError(f"{path} is damaged: its checksum does not match. Copy or make it again.")
    del metadata["kind"], metadata["format_version"]
    return tensors, {name: json.loads(value) for name, value in metadata.items()}
