"""``torch-rtf report``"""

from torch_rtf.checks import check_flag
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.jobs import Options
from torch_rtf.evaluation import write_report


def run(request: Request, options: Options) -> int:
    audio = check_flag("audio", options["audio"])
    print(write_report(request.inputs[0], request.output, audio=audio))
    print(f"results.csv, results.md and report.html are in {request.output}")
    return 0
