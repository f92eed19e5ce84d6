"""What each command prints. A command imports its heavy parts only when it runs."""

import json as jsonlib
import shlex
from collections.abc import Mapping
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from firstrun import api
from firstrun.config import choices_of, presets, read_preset
from firstrun.datasets.writing import refuse_output
from firstrun.errors import FileError, InputError, MissingLibrary
from firstrun.io.files import replacing, write_text
from firstrun.io.tables import csv_text
from firstrun.io.terminal import figures, note, plain, table
from firstrun.tasks import all_tasks, find


def _print_json(value: Mapping[str, object]) -> None:
    print(jsonlib.dumps(value, allow_nan=False))


def train(task: str, data: list[Path], out: Path, config: str | None, **values: object) -> None:
    from firstrun.report import held_out

    validation = api.train(task, data, out, config, **values)
    held = held_out.read(out)
    if shown := held_out.summary(held, validation) if held else validation:
        print(figures(shown))
    note(f"The model is in {out}")
    if held:
        note(f"To see what it gets wrong: firstrun report {task} {shlex.quote(str(out))}")


def predict(**arguments: Any) -> None:
    paths = api.predict(**arguments, show=print)
    if arguments["out"]:
        print(*map(plain, paths), sep="\n")


def features(
    task: str, data: Path, out: Path, checkpoint: Path | None, config: str | None, **values: object
) -> None:
    import numpy as np

    refuse_output(out, [".npz"], [checkpoint, config, *values.values()], data)
    columns = api.features(task, data, checkpoint, config, **values)
    with replacing(out) as file:
        np.savez(file, **columns)  # type: ignore[arg-type]
    print(plain(out))


def write_run(task: str, values: list[Path], **arguments: Any) -> None:
    print(*map(plain, api.write_run(task, values, **arguments)), sep="\n")


def identify(
    model: Path,
    files: list[Path],
    json: bool,
    each: bool,
    csv: Path | None,
    picture: Path | None,
    keys: dict[str, str],
) -> None:
    if csv:
        from firstrun.datasets.plants.folders import OBSERVATIONS, tables_read

        if csv.name.lower() == OBSERVATIONS:
            raise FileError(
                csv, f"the table's name must not be {OBSERVATIONS}, which `identify` reads"
            )
        tables = [own for place in files if place.is_dir() for own in tables_read(place)]
        refuse_output(csv, [".csv"], files + tables)
    if picture:
        refuse_output(picture, [".png"], files)
    answers = api.identify(model, files, each=each or csv is not None, **keys)
    header = [
        key
        for key in dict.fromkeys(key for answer in answers for key in answer)
        if key != "heat_map"
    ]
    rows = [[answer.get(key) for key in header] for answer in answers]
    if picture:
        from firstrun.models.rooms.report import write_heat_maps

        write_heat_maps(picture, files, answers)
    if csv:
        write_text(csv, csv_text(header, rows))
    if json:
        _print_json({"answers": answers})
    else:
        print(plain(csv) if csv else table(header, rows))


def check(task: str, run: Path, data: Path | None, **options: object) -> int:
    faults = api.check(task, run, data, **options)
    for fault in faults:
        print(plain(fault))
    unchecked = "" if data else " (add --data to check it against the test set too)"
    print(f"{len(faults)} fault(s)" if faults else plain(f"{run}: OK{unchecked}"))
    return int(bool(faults))


def score(task: str, run: Path, truth: Path, json: bool, per_item: bool, **options: object) -> None:
    scores = api.score(task, run, truth, **options)
    if json:
        items = {"items": scores.items} if per_item else {}
        _print_json({"task": task, "score": scores.score, "metrics": scores.metrics, **items})
        return
    print(figures({"score": scores.score, **scores.metrics}))
    if per_item and scores.items:
        print("\n" + table(list(scores.items[0]), [list(item.values()) for item in scores.items]))


def inspect(task: str, data: Path, json: bool, items: bool, **options: object) -> int:
    from firstrun.cache.sources import hash_and_check
    from firstrun.media.photos import PhotoDecoder

    if items:
        labels = {"labels": options["labels"]} if "labels" in options else {}
        print(*map(plain, api.items(task, data, **labels)), sep="\n")
        return 0
    benchmark = find(task).benchmark
    inspection = benchmark.records().inspect(
        benchmark.data_folder(data), **benchmark.only_options("inspect", options)
    )
    faults = inspection.faults + hash_and_check(inspection.photos, PhotoDecoder).faults
    if json:
        listed = [
            {"path": str(fault.path), "line": fault.line, "message": fault.message}
            for fault in faults
        ]
        _print_json({"task": task, **inspection.facts, "faults": listed})
    else:
        print(
            "\n".join(
                [figures(inspection.facts), "", *map(plain, faults), f"{len(faults)} fault(s)"]
            )
        )
    return int(bool(faults))


def compare(
    task: str,
    runs: list[Path],
    truth: Path | None,
    format: str,
    metrics: str,
    no_published: bool,
    **options: Any,
) -> None:
    chosen = [name.strip() for name in metrics.split(",") if name.strip()]
    print(
        api.compare(task, runs, truth, metrics=chosen, published=not no_published, **options).text(
            format
        )
    )


def report(
    task: str,
    runs: list[Path],
    out: Path | None,
    data: Path | None,
    truth: Path | None,
    **options: object,
) -> None:
    from firstrun.report import held_out
    from firstrun.report.page import write_reports

    of_model = len(runs) == 1 and held_out.is_model(find(task).benchmark, runs[0])
    if out is None and not of_model:
        raise InputError("name the page to write, with --out FILE.html")
    out = out or runs[0] / "report.html"
    refuse_output(out, [".html", ".htm"], [*runs, truth, *options.values()], data)
    named = find(task)
    if of_model:
        from firstrun.engine.folder import read_description

        read_description(runs[0], named.name)  # It refuses a model of another task.
        print(*map(plain, held_out.write_report(named.benchmark, runs[0], out, data)), sep="\n")
        return
    differences = named.differences() if named.differences else None
    for path in write_reports(
        named.benchmark, named.report(), runs, out, data, truth, options, differences
    ):
        print(plain(path))


def _align_photos(
    files: list[Path], json: bool, xmp: bool, reference: str | None, keys: dict[str, str]
) -> None:
    from firstrun.configuring import Request
    from firstrun.models.events.cameras import align_cameras

    cameras = align_cameras(
        files, Request.of(find("sem2015"), None, keys).for_training(), reference, xmp
    )
    if json:
        _print_json({"cameras": cameras})
        return
    rows = [(own["camera"], len(own["files"]), own["clock"], own["confidence"]) for own in cameras]
    print(table(["camera", "files", "clock", "confidence"], rows))
    if any(own["fast"] is None for own in cameras):
        note(
            "An unknown clock shares too little with the others. fallback=best gives its likeliest error all the same."
        )


def align(
    files: list[Path],
    json: bool,
    timeline: Path | None,
    xmp: bool,
    reference: str | None,
    keys: dict[str, str],
) -> None:
    from firstrun.sync.align import align_files, are_photos
    from firstrun.sync.editing import write_timeline

    if xmp or are_photos(files):
        if timeline:
            raise InputError("--timeline is for recordings, and these are aligned as photos")
        return _align_photos(files, json, xmp, reference, keys)
    if reference or keys:
        raise InputError(
            "--reference and settings are for photos; recordings are placed against the first file"
        )
    if timeline:
        refuse_output(timeline, [".otio"], files)
    if timeline and not find_spec("opentimelineio"):
        raise MissingLibrary("--timeline needs OpenTimelineIO; run `pip install opentimelineio`")
    placements = align_files(files)
    if timeline:
        write_timeline(timeline, placements)
    if json:
        _print_json({"files": placements})
        return
    ordered = sorted(placements, key=lambda placement: placement["group"] or len(placements))
    shown = ("group", "path", "start_in_group", "duration", "drift_ppm", "confidence_in_group")
    rows = [[*map(placement.get, shown), len(placement["gaps"])] for placement in ordered]
    print(table([*(key.removesuffix("_in_group") for key in shown), "gaps"], rows))
    if any(placement["start"] is None for placement in placements):
        note(
            "Starts count from each group's first file. Nothing ties one group to another, or to a file without one."
        )


def listing(task: str | None) -> None:
    if task is None:
        rows = []
        for name, own in all_tasks().items():
            flags = " ".join(dict.fromkeys(option.flag for option in own.benchmark.options))
            rows.append((name, ", ".join(presets(name)), flags, own.benchmark.title))
        print(table(["task", "presets", "options", "about"], rows))
        print("\n`firstrun list TASK` shows a task's settings.")
        return
    named = find(task)
    default = read_preset(named.settings, named.name, "default")
    options = [
        (option.flag, ", ".join(option.commands), option.about)
        for option in named.benchmark.options
    ]
    keys = [
        (
            key.name,
            str(default.get(key.name, key.default)),
            " | ".join(choices_of(key.metadata)),
            key.metadata["about"],
        )
        for key in fields(named.settings)
    ]
    print(f"{named.benchmark.title}\nPresets: {', '.join(presets(named.name))}\n")
    print(table(["option", "commands", "about"], options) + "\n")
    print(table(["setting", "default", "choices", "about"], keys))


def cache(action: str) -> None:
    from firstrun.cache import cache_root, clear_cache, contents

    rows = contents()
    size = f"{sum(megabytes for _, megabytes, _ in rows):.1f} MB in {plain(cache_root())}"
    if action == "clear":
        clear_cache()
        print(f"Cleared {size}")
    else:
        print(
            table(["shelf", "MB", "made from"], rows)
            + f"\n{size}; `firstrun cache clear` empties it."
        )
