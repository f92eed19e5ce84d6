"""The Python interface. Each function does what the command of the same name does, and raises InputError for input
that cannot be used. A task's options (`validation`, `topics`, `emax`...) and settings are keyword arguments.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.baseline import Answer
from firstrun.cluster import Dismissed, is_leader
from firstrun.config import Settings
from firstrun.datasets.scores import Scores
from firstrun.engine.signals import stoppable
from firstrun.errors import Fault, FileError, InputError, some
from firstrun.io.files import existing_folder, nothing_here
from firstrun.io.terminal import note
from firstrun.tasks import Task, find
from firstrun.writing import Destination

if TYPE_CHECKING:
    from torch import nn

    from firstrun.report.comparison import Comparison
    from firstrun.settling import Request

PathLike = str | os.PathLike[str]
_ONLY_TRAINING = frozenset({"epochs", "lr", "logger"})


def read_run(task: str, run: PathLike) -> Any:
    """A run's answers, as plain dicts and lists keyed by frame, query, topic or gallery."""
    return find(task).benchmark.runs().read(Path(run))


def check(task: str, run: PathLike, data: PathLike | None = None, **options: Any) -> list[Fault]:
    """Everything for which the organisers would refuse the run; an empty list if they would accept it."""
    named = find(task)
    faults = named.benchmark.runs().check(
        Path(run), Path(data) if data else None, **named.only_options("check", options)
    )
    return sorted(faults, key=lambda fault: (fault.path != Path(run), fault.line or 0))


def score(task: str, run: PathLike | Mapping[Any, Any], truth: PathLike, **options: Any) -> Scores:
    """The official score of a run file, or of answers in the form that `read_run` gives."""
    named, answers = find(task), run if isinstance(run, Mapping) else Path(run)
    return named.benchmark.scoring().score_files(answers, Path(truth), **named.only_options("score", options))


def items(task: str, data: PathLike, **options: Any) -> list[Any]:
    """What each row stands for in `write_run`, and in a DataModule's predictions."""
    named = find(task)
    known = {key: value for key, value in named.only_options("write-run", options).items() if key == "labels"}
    return list(named.benchmark.records().items(data_folder(named, Path(data)), **known))


def _paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given or ()]


def data_folder(task: Task, folder: Path) -> Path:
    if not folder.exists():
        raise nothing_here(folder, "data", task.benchmark.records().SOURCE)
    return existing_folder(folder)


def refuse_inside(out: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise FileError(
                out, f"lies inside the data folder {folder}, which is never written to; choose another --out"
            )


@contextmanager
def _long_work() -> Iterator[None]:
    with stoppable():
        try:
            yield
        except Dismissed:
            # This process repeats the user's script only to share the work. It must not run the rest of it.
            raise SystemExit(0) from None


def train(
    task: str, data: PathLike | Sequence[PathLike], out: PathLike, config: PathLike | None = None, **values: Any
) -> dict[str, Any]:
    """Trains, or resumes, the model in the folder `out`, and returns its validation figures."""
    from firstrun.engine.folder import AlreadyTrained, ModelFolder, read_description
    from firstrun.settling import Request

    named = find(task)
    options, overrides = named.split("train", values)
    request = Request.of(named, config, overrides)
    settings = request.fresh(read_description(Path(out), named.name))
    request.warn_of_idle(settings)
    folders = [data_folder(named, folder) for folder in _paths(data)]
    if len(folders) != 1 and not (folders and named.baseline.several_folders):
        raise InputError(f"{named.name} trains on one data folder, not {len(folders)}")
    refuse_inside(Path(out), [*folders, *_paths(options.get("validation"))])
    folder = ModelFolder(Path(out), named.name, settings, request.preset, list(request.own))
    with _long_work(), folder.held():
        try:
            source = folders if named.baseline.several_folders else folders[0]
            model = named.baseline.pipeline().train(source, folder, settings, **options)
        except AlreadyTrained:
            if not is_leader():
                raise Dismissed from None
            note(f"{out} holds this training, finished")
            return folder.earlier["validation"]
        from firstrun.engine.checkpoints import save_model

        save_model(folder.path, named.name, folder.lasting_settings, model)
        folder.finish(model.get("validation", {}))
    return model.get("validation", {})


def _model_at(place: Path, request: "Request") -> tuple[Any, Settings]:
    from firstrun.engine.checkpoints import load_model

    adopts = request.task.baseline.adopts
    if adopts and (adopted := adopts().adopt(place, request.fresh(), request.own)):
        request.warn_of_idle(adopted[1], _ONLY_TRAINING)
        return adopted
    stored = load_model(place, request.task.name)
    return stored.model, request.inherited(place, stored.settings)


def predict(
    task: str,
    data: PathLike,
    out: PathLike | None = None,
    checkpoint: PathLike | Sequence[PathLike] | None = None,
    config: PathLike | None = None,
    team: str = "firstrun",
    run: int = 1,
    **values: Any,
) -> list[Path]:
    """Writes the run into the folder `out`, and returns its run files, the headline one first."""
    from firstrun.settling import Request

    named, places = find(task), _paths(checkpoint)
    options, overrides = named.split("predict", values)
    request = Request.of(named, config, overrides)
    if out is None and ("query" not in options or "detect" in options):
        raise InputError("name a folder for the run with --out")
    if named.baseline.needs_training and not places:
        raise InputError(f"{named.name} needs a model: run `firstrun train {named.name}`, then add --checkpoint MODEL")
    data_folder(named, Path(data))
    destination = None
    if out is not None:
        refuse_inside(Path(out), [Path(data)])
        destination = Destination(named, Path(out), team, run)
    with _long_work():
        models = [_model_at(place, request) for place in places]
        settings = models[0][1] if models else request.fresh()
        request.warn_of_idle(settings, frozenset() if models else _ONLY_TRAINING)
        prediction = named.baseline.pipeline().predict(Path(data), models, settings, **options)
        if prediction.answer:
            print(prediction.answer)
        if destination is None:
            return []
        if prediction.pretrained:
            note("This run used external data: pretrained weights. Say so when you submit it.")
        record = {
            "pretrained": prediction.pretrained,
            "external_data": prediction.pretrained,
            "own_prompts": prediction.own_prompts,
            "seed": settings.seed,
            "settings": asdict(settings),
            "without_effect": sorted(settings.idle()),
            "options": {name: str(value) for name, value in options.items()},
            "checkpoints": [
                {"path": str(place), "settings": asdict(own), "validation": model.get("validation", {})}
                for place, (model, own) in zip(places, models, strict=True)
            ],
            "data": {"path": str(Path(data).resolve()), "fingerprint": prediction.fingerprint},
        }
        return destination.write(prediction, record)


def write_run(
    task: str,
    probabilities: Any,
    data: PathLike,
    out: PathLike,
    classes: Sequence[str] | None = None,
    team: str = "firstrun",
    run: int = 1,
    **options: Any,
) -> list[Path]:
    """Writes the official files for your own model's probabilities (offsets for SEM), the headline one first.

    `probabilities` is an array, a tensor, a .npy file or a CSV, with a row for each of `items(task, data)`.
    """
    import numpy as np

    from firstrun.io.arrays import as_table, column_names

    named, rows = find(task), items(task, data, **options)
    values, header = as_table(probabilities)
    refuse_inside(Path(out), [Path(data)])
    destination = Destination(named, Path(out), team, run)
    if len(values) != len(rows):
        raise InputError(f"got {len(values)} rows, but {data} has {len(rows)} items: {some(rows, 3)}")
    wrong = np.isinf(values) if named.baseline.writes_offsets else ~((values >= 0) & (values <= 1.01))
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        wanted = (
            "an offset" if named.baseline.writes_offsets else "a probability; apply a softmax or a sigmoid to logits"
        )
        raise InputError(f"row {row + 1} ({rows[row]}) holds {values[row, column]:g}, which is not {wanted}")
    names = column_names(classes, header)
    prediction = named.baseline.pipeline().write_run(
        values, Path(data), names, **named.only_options("write-run", options)
    )
    prediction.method = f"The answers of the user's own model, written by firstrun. {prediction.method}"
    return destination.write(prediction, {"data": {"path": str(Path(data).resolve())}})


def _stored(model: PathLike, overrides: Mapping[str, Any]) -> tuple[Task, dict[str, Any], Settings]:
    from firstrun.engine.checkpoints import load_model
    from firstrun.settling import Request

    stored = load_model(Path(model))
    task = find(stored.task)
    return task, stored.model, Request.of(task, None, overrides).inherited(Path(model), stored.settings)


def load(model: PathLike, **settings: Any) -> "nn.Module":
    """A trained model as a module to call, in eval mode, on images as the family's DataModule gives them."""
    task, stored, own = _stored(model, settings)
    return task.baseline.pipeline().load(stored, own)


def identify(model: PathLike, files: Sequence[PathLike], **settings: Any) -> list[Answer]:
    """The species of some photos of one plant, or the room and objects of one frame, best first."""
    task, stored, own = _stored(model, settings)
    if task.baseline.identifies is None:
        raise FileError(Path(model), f"is a model of {task.name}; `identify` takes a plant or a robot2014 model")
    with _long_work():
        return task.baseline.identifies().identify(stored, own, _paths(files))


def compare(
    task: str,
    runs: PathLike | Sequence[PathLike],
    truth: PathLike,
    *,
    group_by: str | None = None,
    baseline: str | None = None,
    metrics: Sequence[str] = (),
    published: bool = True,
    **options: Any,
) -> "Comparison":
    """Ranks run files, or folders of them. The result has `rows`, and `text(format)` for a table."""
    from firstrun.report.comparison import compare_scores
    from firstrun.report.page import runs_in

    named = find(task)
    paths = [path for place in _paths(runs) for path in runs_in(named, place)]
    scored = [(path, score(task, path, truth, **options)) for path in paths]
    return compare_scores(named.benchmark, scored, group_by, baseline, metrics, published)
