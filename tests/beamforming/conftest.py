import pytest

from torch_rtf import GEVD, MaskBeamformer

ROUTES = {
    "fused": lambda reference=0: MaskBeamformer(reference),
    "estimator": lambda reference=0: MaskBeamformer(reference, estimator=GEVD(reference)),
    "souden": lambda reference=0: MaskBeamformer(reference, beamformer="souden"),
    "gev": lambda reference=0: MaskBeamformer(reference, beamformer="gev"),
}


@pytest.fixture(params=ROUTES)
def beamformer(request, backend):
    """Builds a layer from masks to output, for each route through the library."""
    return ROUTES[request.param]
