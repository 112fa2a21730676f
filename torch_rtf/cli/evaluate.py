"""``torch-rtf evaluate``. Every option is checked before any work starts."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from torch_rtf.acoustics.resampling import resample
from torch_rtf.checks import check_choice, check_integer, check_number, check_reference
from torch_rtf.cli.arguments import Request
from torch_rtf.cli.building import corpus_from, device_from, instantiated, microphones_from
from torch_rtf.cli.jobs import Options
from torch_rtf.evaluation.page import save_examples, write_report
from torch_rtf.evaluation.runs import Run, open_run
from torch_rtf.experiments import ito, mirage, sofer
from torch_rtf.experiments.corpus import read_mono
from torch_rtf.experiments.mixing import Noise, around_the_walls, generator_for
from torch_rtf.experiments.rooms import Room
from torch_rtf.io.responses import read_responses
from torch_rtf.io.rttm import read_rttm

_QUICK_GRID, _QUICK_SCENES = (12, 10, 5), 8
#: Meetings, and seconds in each.
_MEETINGS = {"quick": (1, 20), "full": (10, 120)}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) and value else [value]


def _noise(options: Options) -> Noise:
    own = options["noise"]
    recording = None if own["file"] is None else read_mono(Path(str(own["file"])), sofer.RATE)
    return Noise(
        check_integer("noise.sources", own["sources"], 1, 100),
        check_number("noise.floor_db", own["floor_db"], -200, 40),
        recording,
        check_number("noise.lowest_hz", own["lowest_hz"], 0, 4000) / (sofer.RATE / 2),
    )


def _reference(options: Options, channels: int) -> int:
    asked = options["array"]["reference_channel"]
    return channels // 2 if asked is None else check_reference(asked, channels)


def regions_from(options: Options, sources: int) -> dict[str, Callable[[], sofer.Region]]:
    """Each is made only when its turn comes, and only if scenes are left to do."""
    room, seed = options["room"], options["seed"]
    training = check_number("room.training", room.get("training", 0.8), 0)
    if room["responses"] is not None:
        found = read_responses(
            path := Path(str(room["responses"])), sample_rate=room.get("sample_rate")
        )
        each = [resample(rir, found.sample_rate, sofer.RATE) for rir in found.signals]
        rirs = torch.nn.utils.rnn.pad_sequence([rir.T for rir in each], batch_first=True).mT
        order = torch.randperm(len(rirs), generator=generator_for(seed, "noise"))
        noisy, kept = order[:sources], order[sources:]
        positions = None if found.positions is None else found.positions[kept]
        region = sofer.Region(
            path.name,
            rirs[kept],
            rirs[noisy],
            positions,
            _reference(options, rirs.shape[1]),
            training,
            seed,
        )
        return {region.name: lambda: region}
    microphones = microphones_from(options["array"]["geometry"]).float() + torch.tensor(
        mirage.ARRAY_CENTRE
    )
    grid = mirage.grid(_QUICK_GRID if options["size"] == "quick" else mirage.GRID_SHAPE)
    reference = _reference(options, len(microphones))
    noisy = torch.tensor(mirage.NOISE_POSITIONS[:sources])
    if sources > len(noisy):
        noisy = around_the_walls(room["size"], sources, generator_for("walls"))

    def simulated(name: str, shoebox: Room) -> sofer.Region:
        rirs = shoebox.cached(microphones, torch.cat([grid, noisy]))
        return sofer.Region(
            name, rirs[: len(grid)], rirs[len(grid) :], grid, reference, training, seed
        )

    rooms = {
        f"T60 {1000 * r.t60:.0f} ms": r
        for r in (Room(room["size"], t60) for t60 in _listed(room["t60"]))
    }
    return {name: partial(simulated, name, each) for name, each in rooms.items()}


def sofer_protocol(options: Options) -> sofer.Protocol:
    own, device = dict(options["estimator"]), device_from(options)
    methods = (
        [check_choice("estimator.methods", m, sofer.METHODS) for m in _listed(own.pop("methods"))]
        if "methods" in own
        else []
    )
    estimators: dict[str, Any] = {sofer.METHODS[each]: each for each in methods}
    if own:
        name = str(own.pop("name", str(own.get("_target_")).rpartition(".")[2]))
        estimators[name] = instantiated("estimator", own, device)
    return sofer.Protocol(
        corpus_from(options["corpus"]["path"]),
        _noise(options),
        [check_number("snr", each, -100, 100) for each in _listed(options["snr"])],
        estimators,
        instantiated("beamformer", options["beamformer"], device),
        [
            check_choice("metrics.names", each, sofer.METRICS)
            for each in _listed(options["metrics"]["names"])
        ],
        check_choice("metrics.stoi", options["metrics"].get("stoi", "torch"), ("torch", "pystoi"))
        == "pystoi",
        device,
    )


def _sofer(options: Options) -> Callable[[Run], Iterator[int]]:
    protocol = sofer_protocol(options)
    regions = regions_from(options, protocol.noise.sources)

    def work(run: Run) -> Iterator[int]:
        for name, make in regions.items():
            region = make()
            count = options["scenes"] or (
                _QUICK_SCENES if options["size"] == "quick" else sofer.TAKES * len(region.test)
            )
            scenes = [f"{name}/{index}" for index in range(count)]
            for batch in run.batches(scenes, options["batch_size"]):
                for index, rows in zip(batch, protocol.rows(region, batch), strict=True):
                    run.save(scenes[index], rows)
                yield len(batch)
        if not options["shard"]:
            save_examples(run.folder, protocol.examples(region), sofer.RATE)

    return work


def _ito(options: Options) -> Callable[[Run], Iterator[int]]:
    room, (count, seconds) = options["room"], _MEETINGS[options["size"]]
    metrics = [
        check_choice("metrics.names", each, ito.METRICS)
        for each in _listed(options["metrics"]["names"])
    ]
    if not all(
        map(find_spec, ("pyannote", "jiwer", "transformers")[: 3 if "wer" in metrics else 1])
    ):
        raise ValueError("Scoring meetings needs more: pip install 'torch_rtf[meeting-scores]'")
    if room["responses"] is not None:
        raise ValueError("ito2017 simulates its room. Leave room.responses out.")
    protocol = ito.Protocol(
        Room(room["size"], room["t60"]),
        microphones_from(options["array"]["geometry"]).float(),
        corpus_from(options["corpus"]["path"]),
        _noise(options),
        check_number("snr", options["snr"], -100, 100),
        seconds,
        read_rttm(Path(str(room["turns"]))) if room.get("turns") else None,
        [
            check_choice("dictionary.designs", each, ito.DESIGNS)
            for each in _listed(options["dictionary"]["designs"])
        ],
        metrics,
        options["metrics"].get("recogniser", "openai/whisper-base"),
        options["seed"],
        device_from(options),
    )

    def work(run: Run) -> Iterator[int]:
        scenes = [
            f"T60 {1000 * protocol.room.t60:.0f} ms/{index}"
            for index in range(options["scenes"] or count)
        ]
        for (index,) in run.batches(scenes, 1):
            rows, examples = protocol.run(index)
            if not index:
                save_examples(run.folder, examples, ito.RATE)
            run.save(scenes[index], rows)
            yield 1

    return work


def prepare(options: Options) -> Callable[[Run], Iterator[int]]:
    """Checks the options. The work that it returns counts the scenes as it finishes them."""
    check_choice("size", options["size"], _MEETINGS)
    check_integer("shard", options["shard"], 0, check_integer("shards", options["shards"], 1) - 1)
    check_integer("seed", options["seed"], 0)
    check_integer("batch_size", options["batch_size"], 1)
    if options["scenes"] is not None:
        check_integer("scenes", options["scenes"], 1)
    experiments = {"sofer2021": _sofer, "ito2017": _ito}
    return experiments[check_choice("experiment", options["experiment"], experiments)](options)


def run(request: Request, options: Options) -> int:
    work, folder = prepare(options), Path(request.output)
    with open_run(folder, options) as job, tqdm(unit=" scenes", disable=None, leave=False) as bar:
        for done in work(job):
            bar.update(done)
    if not request.multirun:
        print(write_report(folder, folder))
    print(f"{len(job.finished)} scenes are in {folder}")
    return 0
