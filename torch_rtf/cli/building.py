"""Objects that several commands build from their options."""

import torch

from torch_rtf.cli.jobs import Options
from torch_rtf.pipelines.enhancer import Enhancer


def device_from(options: Options) -> torch.device:
    name = options["device"]
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).cpu().new_zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise ValueError(f"device={name} cannot be used: {cause}. Try device=cpu.") from None


def enhancer_from(options: Options, sample_rate: int) -> Enhancer:
    return Enhancer(
        sample_rate, **{key: options[key] for key in ("reference_channel", "window", "n_fft")}
    )
