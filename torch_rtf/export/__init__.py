"""Taking a trained front-end out of the library."""

from torch_rtf.export.onnx_file import to_onnx

__all__ = ["to_onnx"]
