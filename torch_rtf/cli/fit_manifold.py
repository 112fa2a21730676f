"""``torch-rtf fit-manifold``"""

from torch_rtf.checks import check_flag
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import calibration_from, model_target
from torch_rtf.cli.errors import about
from torch_rtf.cli.jobs import Options
from torch_rtf.files import check_target
from torch_rtf.io.fitting import fit_manifold
from torch_rtf.plots.saving import write_picture

_SETTINGS = "reference_channel", "n_fft", "epsilon", "rank", "joint"


def run(request: Request, options: Options) -> int:
    found = calibration_from(request, options)
    target = model_target(request, found, "manifold")
    if check_flag("plot", options["plot"]):
        check_target(target.with_suffix(".png"), found.files)
    with about(request.inputs[0]):
        manifold = fit_manifold(found, **{key: options[key] for key in _SETTINGS})
    manifold.save(target)
    if options["plot"]:
        from torch_rtf.plots.manifold import draw_manifold

        write_picture(target.with_suffix(".png"), draw_manifold(manifold))
    print(f"{target} ({manifold.extra_repr()}, epsilon={manifold.epsilon:g}, rank={manifold.rank})")
    return 0
