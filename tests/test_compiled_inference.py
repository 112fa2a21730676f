"""Layers leave eager mode for inference: compiled at free sizes, and as exported programs."""

import subprocess
import sys

import pytest
import torch

from tests.layers import CASES, flat
from tests.signals import error, mixture
from torch_rtf import MaskBeamformer

# Tracing is slow, and these reach no kernel that the layers' main cases do not.
VARIANTS = "EVD", "with an estimator", "with a manifold", "full EM", "RTFManifold.locate", "stoi"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in CASES if name not in VARIANTS])
def test_compiles_with_dynamic_sizes_where_nothing_needs_a_gradient(name):
    """It is the tracer that can refuse. The main layer goes on through the slower AOT pass."""
    layer, make_inputs = CASES[name]()
    torch.compiler.reset()
    backend = "aot_eager" if name == "MaskBeamformer" else "eager"
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    inputs = make_inputs(31)
    assert error(flat(compiled(*inputs)), flat(layer(*inputs))) < 2e-3


@pytest.mark.parametrize("imports", ["torch_rtf, torch", "torch, torch_rtf"])
def test_an_exported_program_loads_after_a_bare_import(imports, tmp_path):
    layer, inputs = MaskBeamformer(), mixture(2)
    torch.export.save(torch.export.export(layer, inputs), tmp_path / "layer.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    script = f"""import {imports}
torch.save(torch.export.load("layer.pt2").module()(*torch.load("inputs.pt")), "beam.pt")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert error(torch.load(tmp_path / "beam.pt"), layer(*inputs)) < 1e-6
