"""``torch-rtf fit-dictionary``"""

from torch import Tensor

from torch_rtf.acoustics.resampling import resample
from torch_rtf.checks import check_choice, check_flag
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import calibration_from, device_from, model_target
from torch_rtf.cli.errors import about
from torch_rtf.cli.jobs import Options
from torch_rtf.io.reading import read_audio
from torch_rtf.io.responses import ResponseSet
from torch_rtf.mixture.dictionary import SpatialDictionary

_RESPONSE_SECONDS = 0.1


def _are_responses(found: ResponseSet, options: Options) -> bool:
    """A response has most of its energy just after its peak, and a recording does not."""
    if check_choice("signals", options["signals"], ("auto", "responses", "recordings")) != "auto":
        return options["signals"] == "responses"
    if isinstance(found.signals, Tensor) or "_t60-" in found.files[0].name:
        return True
    energy = read_audio(found.files[0], channels=options["channels"])[0].square().sum(0)
    peak, reach = int(energy.argmax()), int(_RESPONSE_SECONDS * found.sample_rate)
    return bool(energy[max(0, peak - reach // 10) : peak + reach].sum() > 0.6 * energy.sum())


def run(request: Request, options: Options) -> int:
    found, noise = calibration_from(request, options), None
    target = model_target(request, found, "dictionary")
    if request.noise:
        waveform, rate = read_audio(request.noise, channels=options["channels"])
        noise = resample(waveform.to(device_from(options)), rate, found.sample_rate)
    with about(request.inputs[0]):
        dictionary = SpatialDictionary.from_recordings(
            found.signals,
            found.sample_rate,
            positions=found.positions,
            noise=noise,
            are_responses=_are_responses(found, options),
            exact=check_flag("exact", options["exact"]),
            n_fft=options["n_fft"],
            density=options["density"],
        )
    dictionary.save(target)
    print(f"{target} ({dictionary.extra_repr()})")
    return 0
