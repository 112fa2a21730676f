"""Writing a model as an ONNX file."""

import copy
import inspect
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, _patches
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from torch_rtf.acoustics.stft import STFT
from torch_rtf.beamforming.covariance import PSD
from torch_rtf.beamforming.gevd import GEVD
from torch_rtf.beamforming.mask_beamformer import MaskBeamformer
from torch_rtf.beamforming.mvdr import MVDR
from torch_rtf.beamforming.reference import SoftReference
from torch_rtf.beamforming.souden import SoudenMVDR
from torch_rtf.enhancement.front_end import FrontEnd, MaskNetwork
from torch_rtf.export.lowering import RealProgram, UnsupportedError
from torch_rtf.files import AnyPath, written_whole

_LAYERS = STFT, PSD, GEVD, MVDR, SoudenMVDR, MaskBeamformer, SoftReference, FrontEnd, MaskNetwork


def _check_layers(model: nn.Module) -> None:
    for path, layer in model.named_modules():
        name = type(layer).__name__
        is_ours = any(each.__module__.startswith("torch_rtf.") for each in type(layer).__mro__)
        if isinstance(layer, MaskBeamformer) and not layer.method.is_causal:
            cause = "Use beamformer='mvdr' or 'souden'"
            name += f" with {layer.beamformer}"
        elif is_ours and not isinstance(layer, _LAYERS):
            cause = f"Of our layers, these do: {', '.join(each.__name__ for each in _LAYERS)}"
        else:
            continue
        raise UnsupportedError(f"{path or 'The model'} ({name}) does not export to ONNX. {cause}.")


def _free_axes(inputs: Sequence[Tensor]) -> torch.export.ShapesCollection:
    """The first and last axes, unless the model fixes them."""
    shapes = torch.export.ShapesCollection()
    for each in inputs:
        last = each.ndim - 1
        axes = {0, last} if each.ndim else set()
        shapes[each] = {axis: Dim.AUTO for axis in axes if each.shape[axis] > 1}
    return shapes


def _input_names(model: nn.Module, inputs: Sequence[Tensor]) -> list[str]:
    names = []
    for name, value in inspect.signature(model.forward).bind(*inputs).arguments.items():
        names += [f"{name}_{i}" for i in range(len(value))] if isinstance(value, tuple) else [name]
    return names


def to_onnx(model: nn.Module, example_inputs: Tensor | Sequence[Tensor], path: AnyPath) -> None:
    """Write a model for inference in standard ONNX operators, so that it runs without torch.

    The model may be a ``FrontEnd``, or any network around ``STFT``, ``PSD``, ``GEVD``, ``MVDR``,
    ``SoudenMVDR`` and ``MaskBeamformer`` with ``"mvdr"``, ``"souden"``, ``"gev"`` or ``"wiener"``.
    Each input's last axis, its samples or frames, stays free. So does its first, if that is a
    batch of two or more in the example. The number of channels is fixed.

    Args:
        model: It is copied, and exported in evaluation mode from the CPU.
        example_inputs: The tensors that ``model`` is called with. The file's inputs take the names
            of its arguments. A complex input or output gains a last axis of its two parts.
        path: The file to write, weights included.

    Raises:
        ValueError: If a layer or an operation has no form in ONNX, or the model fixes the length.
    """
    given = [example_inputs] if isinstance(example_inputs, Tensor) else example_inputs
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be an nn.Module, not {type(model).__name__}.")
    if not (isinstance(given, Sequence) and given and all(isinstance(x, Tensor) for x in given)):
        raise TypeError("example_inputs must be a tensor or a tuple of tensors.")
    _check_layers(model)
    if not find_spec("onnxscript"):
        raise ImportError("Exporting needs torch's ONNX exporter: pip install 'torch_rtf[onnx]'")
    inputs = tuple(each.detach().cpu().contiguous().clone() for each in given)
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),
        # As torch's own exporter does: without these, a recurrent layer fixes the length.
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        traced = torch.export.export(model, inputs, dynamic_shapes=_free_axes(inputs))
        _check_length_is_free(traced, inputs[0])
        lowered = RealProgram(traced)
        shapes = tuple(_free_axes([each])[each] for each in inputs)
        reals = tuple(torch.view_as_real(x).clone() if x.is_complex() else x for x in inputs)
        program = torch.export.export(lowered, reals, dynamic_shapes=(shapes,))
    outputs = len(program.graph_signature.user_outputs)
    exported = torch.onnx.export(
        program,
        input_names=_input_names(model, inputs),
        output_names=["output"] if outputs == 1 else [f"output_{i}" for i in range(outputs)],
        dynamo=True,
        verbose=False,
    )
    assert exported is not None
    # Each node's stack trace would double the file, and give away the author's folders.
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()
    with written_whole(Path(path)) as scratch:
        scratch.write_bytes(exported.model_proto.SerializeToString())


def _check_length_is_free(traced: torch.export.ExportedProgram, first: Tensor) -> None:
    name = traced.graph_signature.user_inputs[0]
    (place,) = traced.graph.find_nodes(op="placeholder", target=name)
    if first.ndim and is_concrete_int(place.meta["val"].shape[-1]):
        raise UnsupportedError(
            f"The model works only on inputs of the example's length, {first.shape[-1]}. Give a "
            "longer example, and take lengths from the input's shape, without int() or len()."
        )
