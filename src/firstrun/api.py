"""The Python interface. Each function does what the command of the same name does, and raises InputError for input
that cannot be used. A task's options (`validation`, `topics`, `emax`...) and settings are keyword arguments.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from firstrun.config import Settings, keys_in, presets, read_preset, typed
from firstrun.datasets.scores import Scores
from firstrun.errors import Fault, FileError, InputError, quoted
from firstrun.io.files import existing_folder, replacing
from firstrun.io.terminal import note, warn
from firstrun.tasks import Task, find

PathLike = str | os.PathLike[str]


def read_run(task: str, run: PathLike) -> Any:
    """A run's answers, as plain dicts and lists keyed by frame, query, topic or gallery."""
    return find(task).benchmark.runs().read(Path(run))


def check(task: str, run: PathLike, data: PathLike | None = None, **options: Any) -> list[Fault]:
    """Everything for which the organisers would refuse the run; an empty list if they would accept it."""
    found = find(task)
    faults = found.benchmark.runs().check(
        Path(run), Path(data) if data else None, **found.only_options("check", options)
    )
    return sorted(faults, key=lambda fault: (fault.path != Path(run), fault.line or 0))


def score(task: str, run: PathLike, truth: PathLike, **options: Any) -> Scores:
    found = find(task)
    return found.benchmark.scoring().score_files(Path(run), Path(truth), **found.only_options("score", options))


def _paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(path) for path in given or ()]


def refuse_inside(out: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise FileError(
                out, f"lies inside the data folder {folder}, which is never written to; choose another --out"
            )


def _preset(task: Task, config: PathLike | None) -> dict[str, Any]:
    values = read_preset(task.baseline.settings, task.name, "default")
    return values | read_preset(task.baseline.settings, task.name, os.fspath(config)) if config else values


def _warn_of_idle(task: Task, settings: Settings, config: PathLike | None, overrides: Mapping[str, Any]) -> None:
    """Of the keys that the user set, by hand or in a file of their own."""
    own_file = config is not None and os.fspath(config) not in presets(task.name)
    given = read_preset(task.baseline.settings, task.name, os.fspath(config)) if config and own_file else {}
    if idle := sorted(settings.idle() & {*given, *typed(task.baseline.settings, overrides)}):
        warn(f"{', '.join(idle)}: no effect on {task.name} with these settings")


def train(
    task: str, data: PathLike | Sequence[PathLike], out: PathLike, config: PathLike | None = None, **values: Any
) -> dict[str, Any]:
    """Trains, or resumes, the model in the folder `out`, and returns its validation figures."""
    from firstrun.engine.folder import ModelFolder

    found = find(task)
    options, overrides = found.split("train", values)
    settings = found.baseline.settings(**_preset(found, config) | typed(found.baseline.settings, overrides))
    _warn_of_idle(found, settings, config, overrides)
    folders = [existing_folder(folder) for folder in _paths(data)]
    if len(folders) != 1 and not (folders and found.baseline.several_folders):
        raise InputError(f"{found.name} trains on one data folder, not {len(folders)}")
    refuse_inside(Path(out), [*folders, *_paths(options.get("validation"))])
    folder = ModelFolder(Path(out), found.name, settings)
    with folder.held():
        from firstrun.engine.checkpoints import save_model
        from firstrun.engine.devices import explaining_memory

        with explaining_memory(settings):
            model = found.baseline.pipeline().train(
                folders if found.baseline.several_folders else folders[0], folder, settings, **options
            )
        save_model(folder.path, found.name, folder.lasting_settings, model)
        folder.describe(validation=model.get("validation", {}))
    return model.get("validation", {})


def _inherited(task: Task, place: Path, trained: Mapping[str, Any], preset: dict, overrides: dict) -> Settings:
    """A model's own settings, with those that prediction may change."""
    fixed = keys_in(task.baseline.settings, "model")
    for key in fixed:
        if key in overrides and overrides[key] != trained.get(key, overrides[key]):
            raise FileError(place, f"was trained with {key}={trained[key]}, which `predict` cannot change; train again")
    free = {key: value for key, value in preset.items() if key not in fixed and not key.endswith("backbone")}
    return task.baseline.settings(**{**trained, **free, **overrides})


def _stem(task: Task, team: str, run: int) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,99}", team):
        raise InputError(f"the team {quoted(team)} goes into file names; use letters, digits and _ . @ + - only")
    if not 1 <= run <= task.benchmark.most_runs:
        raise InputError(f"the run number must be from 1 to {task.benchmark.most_runs}, not {run}")
    return f"{team}_run{run}"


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
    found = find(task)
    options, overrides = found.split("predict", values)
    preset, overrides = _preset(found, config), typed(found.baseline.settings, overrides)
    stem, places = _stem(found, team, run), _paths(checkpoint)
    if out is None and ("query" not in options or "detect" in options):
        raise InputError("name a folder for the run with --out")
    if found.baseline.needs_training and not places:
        raise InputError(f"{found.name} needs a model: run `firstrun train {found.name}`, then add --checkpoint MODEL")
    existing_folder(Path(data))
    if out is not None:
        refuse_inside(Path(out), [Path(data)])
    from firstrun.engine.checkpoints import load_model
    from firstrun.engine.devices import explaining_memory

    models = []
    chosen = read_preset(found.baseline.settings, found.name, os.fspath(config)) if config else {}
    for place in places:
        trained, model = load_model(place, found.name)
        models.append((model, _inherited(found, place, trained, chosen, overrides)))
    settings = models[0][1] if models else found.baseline.settings(**preset | overrides)
    _warn_of_idle(found, settings, config, overrides)
    with explaining_memory(settings):
        prediction = found.baseline.pipeline().predict(Path(data), models, settings, **options)
    if prediction.answer:
        print(prediction.answer)
    if out is None:
        return []
    if prediction.pretrained:
        note("This run used external data: pretrained weights. Say so when you submit it.")
    record = {
        "task": found.name,
        "team": team,
        "run": run,
        "method": prediction.method,
        "pretrained": prediction.pretrained,
        "external_data": prediction.pretrained,
        "own_prompts": prediction.own_prompts,
        "official_format": found.benchmark.official_format,
        "seed": settings.seed,
        "settings": asdict(settings),
        "options": {name: str(value) for name, value in options.items()},
        "checkpoints": [
            {"path": str(place), "settings": asdict(own), "validation": model.get("validation", {})}
            for place, (model, own) in zip(places, models, strict=True)
        ],
        "data": {"path": str(Path(data).resolve()), "fingerprint": prediction.fingerprint},
        **prediction.notes,
    }
    _write_run(Path(out), stem, prediction, record)
    endings = [ending for ending in (*found.benchmark.run_files, *prediction.also) if ending in prediction.files]
    return [Path(out) / f"{stem}{ending}" for ending in endings]


def _write_run(out: Path, stem: str, prediction: Any, record: dict[str, Any]) -> None:
    """No file takes its name until all are written, so a full disk leaves an earlier run as it was."""
    import numpy as np

    from firstrun.io.companions import DETAILS, FORMAT, RECORD, versions

    texts = {
        **prediction.files,
        RECORD: json.dumps({"format": FORMAT, **record, "versions": versions()}, indent=2) + "\n",
    }
    with ExitStack() as files:
        for ending, text in texts.items():
            file = files.enter_context(replacing(out / f"{stem}{ending}"))
            file.writelines(part.encode() for part in ([text] if isinstance(text, str) else text))
            file.flush()
        np.savez(files.enter_context(replacing(out / f"{stem}{DETAILS}")), format=FORMAT, **prediction.details)
