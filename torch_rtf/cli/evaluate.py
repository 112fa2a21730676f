"""``torch-rtf evaluate``. Every option is checked before any work starts."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

from hydra.utils import get_object
from tqdm import tqdm

from torch_rtf import evaluation
from torch_rtf.checks import check_choice, check_flag, check_integer
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import device_from, instantiated
from torch_rtf.cli.errors import report
from torch_rtf.cli.jobs import Options
from torch_rtf.evaluation.evaluator import Evaluator
from torch_rtf.evaluation.runs import Run, open_run


def _scorer(options: Options) -> evaluation.Scorer:
    own, device = options["metrics"], device_from(options)
    names, model = own["names"], own.get("recogniser", "openai/whisper-base")
    is_own = isinstance(model, dict)
    return evaluation.Scorer(
        [names] if isinstance(names, str) else names,
        instantiated("recogniser", model, device) if is_own else evaluation.Whisper(model, device),
        own.get("collar", 0.5),
        check_choice("metrics.stoi", own.get("stoi", "torch"), ("torch", "pystoi")) == "pystoi",
        device,
    )


def _method(config: Options, scorer: evaluation.Scorer) -> evaluation.Method:
    """A target that takes a sample rate, and is given none, is built for each rate in the data."""
    try:
        takes = inspect.signature(get_object(config["_target_"])).parameters
    except (ImportError, KeyError) as error:
        raise ValueError(f"The method needs a _target_ that can be imported: {error}") from None
    config = config | ({"_partial_": True} if "lengths" in takes else {})
    if "sample_rate" in takes and config.get("sample_rate") is None:
        instantiated(
            "method", config | {"sample_rate": 16_000}, scorer.device
        )  # a trial, to fail early
        return evaluation.Batched(
            lambda rate: instantiated("method", config | {"sample_rate": rate}, scorer.device)
        )
    made = instantiated("method", config, scorer.device)
    return made if isinstance(made, evaluation.Method) else evaluation.Batched(lambda _: made)


def _items(request: Request, options: Options) -> list[evaluation.Item]:
    if options["experiment"] != "files":
        if request.manifest or request.inputs_folder:
            raise ValueError("An experiment has its own recordings. Leave experiment out.")
        from torch_rtf.experiments.catalogue import items_of

        return items_of(
            options["experiment"],
            options["data"],
            options["split"],
            options["size"],
            options["scenes"],
        )
    images = check_flag("images", options["images"])
    if request.manifest:
        return evaluation.from_manifest(request.manifest, images=images)[: options["scenes"]]
    if not request.inputs_folder:
        raise ValueError("Name the recordings with --inputs or --manifest.")
    folders = request.inputs_folder, request.references_folder
    return evaluation.from_folders(*folders, images=images)[: options["scenes"]]


def prepare(request: Request, options: Options) -> Callable[[Run], Iterator[int]]:
    """Checks the options. The work that it returns counts the scenes as it finishes them."""
    check_choice("size", options["size"], ("quick", "full"))
    check_integer("shard", options["shard"], 0, check_integer("shards", options["shards"], 1) - 1)
    for key, least in {"seed": 0, "batch_size": 1, "scenes": 1}.items():
        check_integer(
            key, least if options[key] is None and key == "scenes" else options[key], least
        )
    scorer, experiment = _scorer(options), options["experiment"]
    if experiment not in ("sofer2021", "ito2017"):
        config = dict(options["method"])
        name = (
            config.pop("name", None)
            or request.typed().get("method")
            or ("meeting" if experiment == "meetings" else "enhancer")
        )
        method, settings = (
            _method(config, scorer),
            {key: options[key] for key in ("batch_size", "channels", "max_delay")},
        )
        return Evaluator(_items(request, options), method, str(name), scorer, **settings)
    if "method" in options or request.manifest or request.inputs_folder:
        raise ValueError(
            f"{experiment} has its own scenes and methods. Try experiment=enhancement."
        )
    from torch_rtf.experiments import papers

    if experiment == "ito2017":
        return papers.ito2017(options, scorer)
    own = {key: value for key, value in options["estimator"].items() if key != "methods"}
    name = str(own.pop("name", str(own.get("_target_")).rpartition(".")[2]))
    estimators = {name: instantiated("estimator", own, scorer.device)} if own else {}
    beamformer = instantiated("beamformer", options["beamformer"], scorer.device)
    return papers.sofer2021(options, scorer, beamformer, estimators)


def run(request: Request, options: Options) -> int:
    work, folder = prepare(request, options), Path(request.output)
    named = {
        "inputs": request.inputs_folder,
        "references": request.references_folder,
        "manifest": request.manifest,
    }
    config = options | {key: str(path.resolve()) for key, path in named.items() if path}
    with (
        open_run(folder, config, request.typed()) as job,
        tqdm(unit=" scenes", disable=None, leave=False) as bar,
    ):
        for done in work(job):
            bar.update(done)
    for scene, cause in job.failures.items():
        report(f"{scene} was not scored: {cause}")
    if not request.multirun:
        print(evaluation.write_report(folder))
    print(
        f"{len(job.scenes) - len(job.failures)} of {len(job.scenes)} scenes are scored in {folder}"
    )
    return int(len(job.failures) == len(job.scenes) > 0 and not request.multirun)
