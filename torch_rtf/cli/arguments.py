"""Splitting a command line into paths, which are ordinary arguments, and Hydra overrides."""

import argparse
import os
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

_OVERRIDE = re.compile(r"[+~]{0,2}[A-Za-z_][\w.@/]*=")


class Request(argparse.Namespace):
    command: str
    inputs: list[Path]
    overrides: list[str]
    output: str  #: as typed, since a trailing slash means a folder
    multirun: bool

    def files_read(self) -> list[Path]:
        """Everything that the command line names as an input."""
        return [*self.inputs, *(each for each in vars(self).values() if isinstance(each, Path))]


def _options(config: str) -> str:
    """A config's own text, after that of the plain configs which it includes."""
    text = files("torch_rtf_conf").joinpath(f"{config}.yaml").read_text("utf-8")
    if included := re.match(r"defaults: \[(.*), _self_\]\n", text):
        return "".join(map(_options, included[1].split(", "))) + text[included.end() :]
    return text


def _parser(
    command: str, inputs: str, output: str, default: str | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"torch-rtf {command}",
        description=_SUMMARIES[command],
        epilog=f"options, given as key=value:\n{_options(command)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", metavar=f"{inputs} key=value".strip())
    parser.add_argument("-o", "--output", metavar=output, default=default, required=not default)
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="sweep key=a,b into numbered folders under -o"
    )
    return parser


def _demo() -> argparse.ArgumentParser:
    return _parser("demo", "", "DIR", "demo")


def _enhance() -> argparse.ArgumentParser:
    parser = _parser("enhance", "INPUT...", "FILE_OR_DIR")
    parser.add_argument(
        "--mic-files", action="store_true", help="the inputs are one recording's microphones"
    )
    parser.add_argument("--manifold", type=Path, metavar="FILE", help="made by fit-manifold")
    return parser


def _fit(command: str) -> argparse.ArgumentParser:
    parser = _parser(command, "SOURCE", "FILE")
    parser.add_argument(
        "--positions", type=Path, metavar="FILE", help="a table of each source's x, y and z"
    )
    return parser


_SUMMARIES = {
    "demo": "Simulate a noisy room, enhance it, and write the audio, sonograms and scores.",
    "enhance": "Enhance the speech in array recordings.",
    "fit-manifold": "Learn a room's RTFs from a folder of audio, an npz or SOFA file, or MIRaGe.",
}
_PARSERS = {"demo": _demo, "enhance": _enhance, "fit-manifold": lambda: _fit("fit-manifold")}


def parse(words: Sequence[str]) -> Request:
    top = argparse.ArgumentParser(
        "torch-rtf",
        description="Microphone-array speech processing.",
        epilog="commands:\n" + "".join(f"  {name:16}{text}\n" for name, text in _SUMMARIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("command", choices=_PARSERS, metavar="COMMAND", help="each has its own --help")
    request = top.parse_args(words[:1], Request())
    parser = _PARSERS[request.command]()
    parser.parse_intermixed_args(words[1:], request)
    # os.path.exists, unlike Path.exists, takes an override that is too long to be a file name.
    request.overrides = [w for w in request.words if _OVERRIDE.match(w) and not os.path.exists(w)]  # noqa: PTH110
    request.inputs = [Path(word) for word in request.words if word not in request.overrides]
    if request.command == "demo" and request.inputs:
        parser.error(f"{request.inputs[0]} is not of the form key=value")
    if request.command != "demo" and not request.inputs:
        taken = "".join(
            f" {each} is no file, so it counts as an option." for each in request.overrides
        )
        parser.error(f"name an input.{taken}")
    if request.command.startswith("fit-") and len(request.inputs) > 1:
        parser.error("name one source. For many audio files, name their folder.")
    return request
