"""An exported program run again with no complex tensor and none of our primitives."""

from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.fx.node import map_aggregate

from torch_rtf.export.pairs import COMPLEX_OPS, Pair
from torch_rtf.export.primitives import PRIMITIVES

aten = torch.ops.aten

# ONNX has an operator for each of these, whose parts would fix the length or be slower.
_KEPT_WHOLE = "lstm", "gru", "rnn_tanh", "rnn_relu", "scaled_dot_product_attention"


class UnsupportedError(ValueError):
    """A part of the model has no form in ONNX."""


def _is_complex(node: fx.Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, Tensor) and value.is_complex()


def _unsupported(node: fx.Node) -> UnsupportedError:
    path, kind = [("", "model"), *node.meta.get("nn_module_stack", {}).values()][-1]
    return UnsupportedError(
        f"{path or 'The model'} ({kind.rpartition('.')[2]}) uses {node.target} on complex tensors, "
        "which has no form in ONNX. Write that step with .real and .imag, or leave it outside."
    )


class _Interpreter(fx.Interpreter):
    def run_node(self, node: fx.Node) -> Any:
        if not isinstance(op := node.target, torch._ops.OpOverload):
            value = super().run_node(node)
            return Pair.of(value) if isinstance(value, Tensor) and value.is_complex() else value
        arguments, options = self.fetch_args_kwargs_from_env(node)
        name = op.overloadpacket.__name__
        if name == "_assert_tensor_metadata":
            return None
        if op.namespace == "torch_rtf" or any(map(_is_complex, [node, *node.all_input_nodes])):
            table = PRIMITIVES if op.namespace == "torch_rtf" else COMPLEX_OPS
            try:
                if name in table:
                    return table[name](*arguments, **options)
            except NotImplementedError:
                pass
            raise _unsupported(node)
        # The parts of a complex tensor no longer lie in memory as they did.
        return (aten.reshape if op is aten.view.default else op)(*arguments, **options)


class RealProgram(nn.Module):
    """Takes and gives each complex tensor as ``torch.view_as_real`` lays it out."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        table = {
            op: parts
            for op, parts in torch.export.default_decompositions().items()
            if isinstance(op, torch._ops.OpOverload)
            and op.has_kernel_for_dispatch_key(composite)
            and op.overloadpacket.__name__ not in _KEPT_WHOLE
        }
        self.program = program.run_decompositions(table).module(check_guards=False)

    def forward(self, *inputs: Tensor) -> Any:
        places = self.program.graph.find_nodes(op="placeholder")
        values = [
            Pair(*each.unbind(-1)) if _is_complex(place) else each
            for place, each in zip(places, inputs, strict=True)
        ]
        interpreter = _Interpreter(self.program)
        interpreter.extra_traceback = False
        outputs = interpreter.run(*values, enable_io_processing=False)
        return map_aggregate(outputs, lambda x: x.interleaved() if isinstance(x, Pair) else x)
