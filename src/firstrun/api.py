"""The Python interface. Each function does what the command of the same name does, and raises InputError for input
that cannot be used. A task's options (`validation`, `topics`, `emax`...) and settings are keyword arguments.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstrun.cluster import WorkerDone, is_rank_zero, stoppable
from firstrun.datasets.scores import Scores
from firstrun.datasets.writing import Destination, refuse_inside
from firstrun.errors import Fault, InputError
from firstrun.io.terminal import note
from firstrun.tasks import find

if TYPE_CHECKING:
    import numpy as np

    from firstrun.models.common.baseline import Baseline
    from firstrun.report.comparison import Comparison

PathLike = str | os.PathLike[str]


def read_run(task: str, run: PathLike) -> Any:
    """Return a run's answers, as plain dicts and lists keyed by frame, query, topic or gallery."""
    return find(task).benchmark.runs().read(Path(run))


def check(task: str, run: PathLike, data: PathLike | None = None, **options: object) -> list[Fault]:
    """Return everything for which the organisers would refuse the run; an empty list if they would accept it."""
    benchmark = find(task).benchmark
    faults = benchmark.runs().check(
        Path(run), Path(data) if data else None, **benchmark.only_options("check", options)
    )
    return sorted(faults, key=lambda fault: (fault.path != Path(run), fault.line or 0))


def score(
    task: str, run: PathLike | Mapping[Any, Any], truth: PathLike, **options: object
) -> Scores:
    """Return the official score of a run file, or of answers in the form that `read_run` gives."""
    named, answers = find(task), run if isinstance(run, Mapping) else Path(run)
    return named.benchmark.scoring().score_files(
        answers, Path(truth), **named.benchmark.only_options("score", options)
    )


def items(task: str, data: PathLike, **options: object) -> list[Any]:
    """Return what each row stands for in `write_run`, and in a DataModule's predictions."""
    named = find(task)
    known = {
        key: value
        for key, value in named.benchmark.only_options("write-run", options).items()
        if key == "labels"
    }
    return list(named.benchmark.records().items(named.benchmark.data_folder(Path(data)), **known))


def _paths(given: PathLike | Sequence[PathLike] | None) -> list[Path]:
    return (
        [Path(given)]
        if isinstance(given, str | os.PathLike)
        else [Path(path) for path in given or ()]
    )


@contextmanager
def _long_work() -> Iterator[None]:
    with stoppable():
        try:
            yield
        except WorkerDone:
            # This process repeats the user's script only to share the work. It must not run the rest of it.
            raise SystemExit(0) from None


def train(
    task: str,
    data: PathLike | Sequence[PathLike],
    out: PathLike,
    config: PathLike | None = None,
    **values: object,
) -> dict[str, Any]:
    """Train, or resume, the model in the folder `out`, and return its validation figures."""
    from firstrun.configuring import Request
    from firstrun.engine.folder import AlreadyTrained, ModelFolder, read_description
    from firstrun.migrations.folders import earlier_fingerprints, upgrade_description, upgrade_stage

    named = find(task)
    options, overrides = named.benchmark.split_options("train", values)
    request, earlier = Request.of(named, config, overrides), read_description(Path(out), named.name)
    earlier = earlier and upgrade_description(
        Path(out), earlier, request.preset, request.from_preset()
    )
    settings = request.for_training(earlier)
    request.warn_of_unused(settings)
    folders = [named.benchmark.data_folder(folder) for folder in _paths(data)]
    if len(folders) != 1 and not (folders and named.several_folders):
        raise InputError(f"{named.name} trains on one data folder, not {len(folders)}")
    refuse_inside(Path(out), [*folders, *_paths(options.get("validation"))])
    folder = ModelFolder(
        Path(out), named.name, settings, request.preset, list(request.own), earlier, upgrade_stage
    )
    with _long_work(), folder.held():
        given = folders if named.several_folders else folders[0]
        labelled, fingerprints = named.read_training()(given, settings, **options)
        try:
            folder.begin(*fingerprints, *earlier_fingerprints(labelled))
        except AlreadyTrained:
            if not is_rank_zero():
                raise WorkerDone from None
            note(f"{out} holds this training, finished")
            return folder.earlier["validation"]
        from firstrun.engine.precision import true_float32
        from firstrun.verifying import save_checked

        with true_float32():
            model = named.method_for(settings).train()(labelled, folder, settings)
        save_checked(folder, model)
        folder.finish(model.validation)
    return dict(model.validation)


def predict(
    task: str,
    data: PathLike,
    out: PathLike | None = None,
    checkpoint: PathLike | Sequence[PathLike] | None = None,
    config: PathLike | None = None,
    team: str = "firstrun",
    run: int = 1,
    show: Callable[[str], object] | None = None,
    **values: object,
) -> Any:
    """Write the run into the folder `out`, and return the paths of its run files, the headline one first.

    With `query` and no `out`, return the answer: for ADLT a dict, and for LMRT a list with a dict for each picture.
    `show` is called with the same answer as text.
    """
    from firstrun.configuring import Request

    named, places = find(task), _paths(checkpoint)
    options, overrides = named.benchmark.split_options("predict", values)
    request = Request.of(named, config, overrides)
    if out is None and ("query" not in options or "detect" in options):
        raise InputError("name a folder for the run with --out")
    if named.needs_training and not places:
        raise InputError(
            f"{named.name} needs a model: run `firstrun train {named.name}`, then add --checkpoint MODEL"
        )
    if len(places) > 1 and not named.needs_training:
        raise InputError("this task makes no ensembles; give one --checkpoint")
    folder, destination = named.benchmark.data_folder(Path(data)), None
    if out is not None:
        refuse_inside(Path(out), [folder])
        destination = Destination(
            named.benchmark, Path(out), team, run, [*options.values(), config]
        )
    with _long_work():
        from firstrun.engine.precision import true_float32
        from firstrun.models.common.prediction import estimate
        from firstrun.models.common.provenance import record_of
        from firstrun.restoring import ONLY_TRAINING, restore

        models = [restore(place, named.name, config, overrides) for place in places]
        if not models:
            request.warn_of_unused(request.for_training(), ONLY_TRAINING)
            models = [named.model().untrained(named.benchmark, request.for_training())]
        if config is None and getattr(models[0], "published", None):
            note(
                "For the organisers' checkpoint, --config published is the recipe with a known score."
            )
        pipelines = [model.pipeline() for model in models]
        test = pipelines[0].read(folder, **options)
        with true_float32():
            prediction = pipelines[0].run(test, *estimate(pipelines, test))
        if show and prediction.answer and "query" in options:
            show(prediction.answer.text)
        if destination is None:
            return prediction.answer.values if prediction.answer else []
        record = record_of(pipelines, test, prediction, places)
        if record["pretrained"] and pipelines[0].is_benchmark(test):
            note("This run used external data: pretrained weights. Say so when you submit it.")
        return destination.write(prediction, record)


def features(
    task: str,
    data: PathLike,
    model: PathLike | None = None,
    config: PathLike | None = None,
    **values: object,
) -> dict[str, "np.ndarray"]:
    """Return the backbone's features for each of `items`, from the cache, and what the data says of each.

    They are those that `model` reads; without one, those of the frozen backbone that the settings name.
    """
    import numpy as np

    from firstrun.configuring import Request

    named = find(task)
    options, overrides = named.benchmark.split_options("features", values)
    folder = named.benchmark.data_folder(Path(data))
    with _long_work():
        if model is None:
            settings = Request.of(named, config, overrides).for_training()
            if getattr(settings, "finetune", False) or settings.backbone == "fisher":
                raise InputError(
                    "this backbone learns from the data; train first, and name the model"
                )
            branches = named.model().new_branches(settings)
        else:
            from firstrun.restoring import restore

            module = restore(Path(model), named.name, config, overrides)
            settings, branches = module.settings, module.branches or module.load_weights().branches
        if not branches:
            raise InputError(f"{model} has no backbone, and so no features")
        columns = named.model().pipeline_class.feature_table(
            named.benchmark, folder, branches, settings, **options
        )
    return {name: np.asarray(column) for name, column in columns.items()}


def write_run(
    task: str,
    probabilities: object,
    data: PathLike,
    out: PathLike,
    classes: Sequence[str] | PathLike | None = None,
    team: str = "firstrun",
    run: int = 1,
    config: PathLike | None = None,
    **values: object,
) -> list[Path]:
    """Write the official files for your own model's probabilities (offsets for SEM), the headline one first.

    `probabilities` is an array, a tensor, a data frame or a file, with a row for each of `items(task, data)`. For
    plant2025 it may also be one or several earlier runs.
    """
    from firstrun.configuring import Request
    from firstrun.tables import earlier_runs, files_of, ordered_table

    named = find(task)
    options, overrides = named.benchmark.split_options("write-run", values)
    if not named.rule_keys:
        named.benchmark.only_options(
            "write-run", overrides | ({"config": config} if config else {})
        )
    request, folder = Request.of(named, config, overrides), named.benchmark.data_folder(Path(data))
    refuse_inside(Path(out), [folder])
    stems = earlier_runs(named, probabilities) if named.mix_runs else []
    read = [
        *files_of(probabilities),
        *(f"{stem}.json" for stem in stems),
        *options.values(),
        classes,
        config,
    ]
    destination = Destination(named.benchmark, Path(out), team, run, read)
    if named.mix_runs and stems:
        prediction = named.mix_runs()(stems, folder, request.for_rule, **options)
    else:
        table, names = ordered_table(
            named, probabilities, classes, folder, items(task, folder, **options)
        )
        rule = {"settings": request.for_rule({})} if named.rule_keys else {}
        prediction = named.write_run()(table, folder, names, **options, **rule)
        prediction.notes["source"] = "The answers of the user's own model, written by firstrun."
        prediction.method = f"{prediction.notes['source']} {prediction.method}"
    record = {
        "options": {name: str(value) for name, value in options.items()},
        "data": {"path": str(folder.resolve())},
    }
    return destination.write_checked(prediction, record, folder, **options)


def load(model: PathLike, **settings: object) -> "Baseline":
    """Return a trained model as a Lightning module, in eval mode. It is the one that `predict` runs."""
    from firstrun.restoring import restore

    return restore(Path(model), None, None, settings).load_weights().eval()


def identify(
    model: PathLike, files: PathLike | Sequence[PathLike], *, each: bool = False, **settings: object
) -> list[Any]:
    """Return the species of some photos of one plant, or the room and objects of one frame, best first.

    With `each`, a row for each photo in these files and folders: `file`, `species`, `probability`, `sure`, and the next
    two guesses.
    """
    if not _paths(files):
        raise InputError("name at least one photo")
    with _long_work():
        from firstrun.restoring import restore

        pipeline = restore(Path(model), None, None, settings).pipeline()
        return list(
            pipeline.identify_each(_paths(files)) if each else pipeline.identify(_paths(files))
        )


def compare(
    task: str,
    runs: PathLike | Sequence[PathLike],
    truth: PathLike | None = None,
    *,
    group_by: str | None = None,
    baseline: str | None = None,
    metrics: Sequence[str] = (),
    published: bool = True,
    by: str | None = None,
    **options: object,
) -> "Comparison":
    """Rank run files, or folders of them. The result has `rows`, and `text(format)` for a table; `by` splits it.

    Without a truth, it ranks models or .npz files by their held-out predictions, or tells how runs of plant2025 differ.
    """
    from firstrun.report import comparison, held_out
    from firstrun.report.page import runs_in

    named, places = find(task), _paths(runs)
    benchmark, remark = named.benchmark, ""
    if (
        truth is None
        and places
        and all(held_out.holds_predictions(benchmark, place) for place in places)
    ):
        if not named.score_held_out:
            raise InputError(
                f"models of {named.name} keep no held-out predictions; compare their runs, with --truth"
            )
        shared, remark = held_out.shared_columns(places)
        own = benchmark.only_options("compare", options)
        scored = [
            (place, named.score_held_out()(held, **own))
            for place, held in zip(places, shared, strict=True)
        ]
        return comparison.compare_scores(
            benchmark, scored, group_by, baseline, metrics, False, by, remark
        )
    paths = [path for place in places for path in runs_in(benchmark, place)]
    if truth is None:
        if not named.differences or len(paths) < 2 or by:
            raise InputError(
                "name the truth, with --truth" + ", or two runs" * bool(named.differences)
            )
        summary, *tables = named.differences()(paths, None)[0].tables
        rows = [dict(zip(summary[0], row, strict=True)) for row in summary[1]]
        return comparison.Comparison(
            rows, "No truth was given, so nothing is scored.", "", (), tables
        )
    options = {name: value for name, value in options.items() if value is not None}
    scored = [(path, score(task, path, truth, **options)) for path in paths]
    return comparison.compare_scores(benchmark, scored, group_by, baseline, metrics, published, by)
