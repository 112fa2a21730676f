"""``torch-rtf demo``"""

from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import device_from, enhancer_from
from torch_rtf.cli.jobs import Options
from torch_rtf.experiments.demo import RATE, write_demo


def run(request: Request, options: Options) -> int:
    settings = {key: options[key] for key in ("snr", "t60", "seed", "overwrite")}
    enhancer, device = enhancer_from(options, RATE), device_from(options)
    scores = write_demo(request.output, enhancer, device=device, **settings)
    print("Synthetic speech and two noise sources in a simulated room, heard by 6 microphones:")
    for name, score in scores.items():
        print(f"  {name:9} STOI {score['stoi']:.3f}   SI-SDR {score['si_sdr']:5.1f} dB")
    print(f"The audio, sonograms and scores are in {request.output}")
    return 0
