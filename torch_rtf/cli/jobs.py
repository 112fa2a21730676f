"""Composing a command's options with Hydra, and running it once or as a sweep."""

import copy
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, cast
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torch_rtf.cli.arguments import Request, config_package

Options = dict[str, Any]


def _run(request: Request, config: DictConfig) -> int:
    """Hydra's containers stop here: commands get plain lists and dictionaries."""
    if request.config_dir and str(request.config_dir) not in sys.path:
        # The modules that the user's configs name may lie beside them.
        sys.path.append(str(request.config_dir))
    options = cast(Options, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    return import_module(f"torch_rtf.cli.{request.command.replace('-', '_')}").run(request, options)


def _quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def _sweep(request: Request) -> int:
    def job(config: DictConfig) -> None:
        own = copy.copy(request)
        own.output = f"{Path(request.output, str(HydraConfig.get().job.num))}/"
        if _run(own, config):
            raise ValueError(f"The job in {own.output} did not finish.")

    request.output = str(Path(request.output).absolute())
    if "${" in request.output:
        raise ValueError(f"Hydra cannot sweep into {request.output}. Name a folder without '${{'.")
    folder = _quoted(request.output)
    settings = (
        f"hydra.sweep.dir={folder}",
        "hydra/job_logging=none",
        f"hydra.job.name={request.command}",
    )
    # Hydra's launchers are reached only through hydra.main, which reads the process's arguments.
    with (
        patch.object(sys, "argv", ["torch-rtf", "-m", *settings, *request.overrides]),
        patch.dict("os.environ", HYDRA_FULL_ERROR="1"),
    ):
        hydra.main(f"pkg://{config_package(request.command)}", request.command, "1.3")(job)()
    return 0


def run_jobs(request: Request) -> int:
    if request.config_dir:
        if not request.config_dir.is_dir():
            raise FileNotFoundError(f"{request.config_dir} is not a folder of configs.")
        request.config_dir = request.config_dir.absolute()
        request.overrides.append(f"hydra.searchpath=[{_quoted(f'file://{request.config_dir}')}]")
    try:
        if request.multirun:
            return _sweep(request)
        with hydra.initialize_config_module(config_package(request.command), version_base="1.3"):
            config = hydra.compose(request.command, request.overrides)
        return _run(request, config)
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        hint = (
            "Add -m to sweep"
            if cause.startswith("Ambiguous")
            else f"See torch-rtf {request.command} --help"
        )
        raise ValueError(f"Bad option: {cause}. {hint}.") from None
