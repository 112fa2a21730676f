"""The ``torch-rtf`` command. Nothing heavy is imported until a command runs."""

import signal
import sys
import warnings
from collections.abc import Sequence

from torch_rtf.cli.arguments import parse
from torch_rtf.cli.errors import USER_ERRORS, report


def run(words: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    request = parse(words)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: report(message)
        try:
            from torch_rtf.cli.jobs import run_jobs

            return run_jobs(request)
        except USER_ERRORS as error:
            report(error)
            return 1
        except KeyboardInterrupt:
            report("Interrupted.")
            return 130


def main() -> None:
    # Unwind as on Ctrl-C, which removes unfinished outputs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
