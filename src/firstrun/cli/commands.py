"""What each command prints. A command imports its heavy parts only when it runs."""

import json as jsonlib
import os
from collections.abc import Mapping
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from firstrun import api
from firstrun.config import presets, read_preset, typed
from firstrun.datasets.writing import refuse_inside
from firstrun.errors import FileError, MissingLibrary
from firstrun.io.files import MB, read_text, replacing, require_writable
from firstrun.io.terminal import figures, note, plain, table
from firstrun.tasks import all_tasks, find


def _print_json(value: Mapping[str, Any]) -> None:
    print(jsonlib.dumps(value, allow_nan=False))


def train(
    task: str, data: list[Path], out: Path, config: str | None, overrides: dict[str, str], **options: Any
) -> None:
    if validation := api.train(task, data, out, config, **options | typed(find(task).settings, overrides)):
        print(figures(validation))
    note(f"The model is in {out}")


def predict(task: str, overrides: dict[str, str], **arguments: Any) -> None:
    for path in api.predict(task, **arguments | typed(find(task).settings, overrides)):
        print(plain(path))


def features(
    task: str,
    data: Path,
    out: Path,
    checkpoint: Path | None,
    config: str | None,
    overrides: dict[str, str],
    **options: Any,
) -> None:
    import numpy as np

    if out.suffix.lower() != ".npz":
        raise FileError(out, "the name must end in .npz")
    refuse_inside(out, [data])
    require_writable(out.parent)
    columns: dict[str, Any] = api.features(
        task, data, checkpoint, config, **options | typed(find(task).settings, overrides)
    )
    with replacing(out) as file:
        np.savez(file, **columns)
    print(plain(out))


def write_run(task: str, values: Path, classes: str | None, **arguments: Any) -> None:
    names = None
    if classes:
        listed = read_text(Path(classes), 16 * MB).splitlines() if os.path.isfile(classes) else classes.split(",")  # noqa: PTH113
        names = [name.strip() for name in listed if name.strip()]
    for path in api.write_run(task, values, classes=names, **arguments):
        print(plain(path))


def identify(model: Path, files: list[Path], json: bool, overrides: dict[str, str]) -> None:
    answers = api.identify(model, files, **overrides)
    if json:
        _print_json({"answers": answers})
    else:
        print(table(["name", "probability", "kind"], [list(answer.values()) for answer in answers]))


def doctor(task: str | None, config: str | None, overrides: dict[str, str]) -> None:
    from firstrun.cli.doctor import findings

    for line in findings(task, config, overrides):
        print(plain(line), flush=True)


def check(task: str, run: Path, data: Path | None, **options: Any) -> int:
    faults = api.check(task, run, data, **options)
    for fault in faults:
        print(plain(fault))
    unchecked = "" if data else " (add --data to check it against the test set too)"
    print(f"{len(faults)} fault(s)" if faults else plain(f"{run}: OK{unchecked}"))
    return int(bool(faults))


def score(task: str, run: Path, truth: Path, json: bool, per_item: bool, **options: Any) -> None:
    scores = api.score(task, run, truth, **options)
    if json:
        items = {"items": scores.items} if per_item else {}
        _print_json({"task": task, "score": scores.score, "metrics": scores.metrics, **items})
        return
    print(figures({"score": scores.score, **scores.metrics}))
    if per_item and scores.items:
        print("\n" + table(list(scores.items[0]), [list(item.values()) for item in scores.items]))


def inspect(task: str, data: Path, json: bool, items: bool, **options: Any) -> int:
    from firstrun.cache.sources import hash_and_check

    if items:
        print(
            *map(plain, api.items(task, data, **{"labels": options["labels"]} if "labels" in options else {})), sep="\n"
        )
        return 0
    named = find(task)
    inspection = named.benchmark.records().inspect(
        named.benchmark.data_folder(data), **named.benchmark.only_options("inspect", options)
    )
    faults = inspection.faults + [fault for files in inspection.media for fault in hash_and_check(*files).faults]
    if json:
        listed = [{"path": str(fault.path), "line": fault.line, "message": fault.message} for fault in faults]
        _print_json({"task": task, **inspection.facts, "faults": listed})
    else:
        print("\n".join([figures(inspection.facts), "", *map(plain, faults), f"{len(faults)} fault(s)"]))
    return int(bool(faults))


def compare(
    task: str, runs: list[Path], truth: Path, format: str, metrics: str, no_published: bool, **options: Any
) -> None:
    chosen = [name.strip() for name in metrics.split(",") if name.strip()]
    print(api.compare(task, runs, truth, metrics=chosen, published=not no_published, **options).text(format))


def report(task: str, runs: list[Path], out: Path, data: Path | None, truth: Path | None, **options: Any) -> None:
    from firstrun.report.page import write_reports

    if out.suffix.lower() not in (".html", ".htm"):
        raise FileError(out, "the page's name must end in .html")
    refuse_inside(out, [data] if data else [])
    for path in write_reports(find(task).benchmark, find(task).report(), runs, out, data, truth, options):
        print(plain(path))


def align(files: list[Path], json: bool, timeline: Path | None) -> None:
    from firstrun.sync.align import align_files
    from firstrun.sync.editing import write_timeline

    if timeline and timeline.suffix.lower() != ".otio":
        raise FileError(timeline, "the timeline's name must end in .otio")
    if timeline and not find_spec("opentimelineio"):
        raise MissingLibrary("--timeline needs OpenTimelineIO; run `pip install opentimelineio`")
    placements = align_files(files)
    if timeline:
        write_timeline(timeline, placements)
    if json:
        _print_json({"files": placements})
        return
    rows = [
        (
            p["group"],
            p["path"],
            p["start_in_group"],
            p["duration"],
            p["drift_ppm"],
            p["confidence_in_group"],
            len(p["gaps"]),
        )
        for p in sorted(placements, key=lambda placement: placement["group"] or len(placements))
    ]
    print(table(["group", "path", "start", "duration", "drift_ppm", "confidence", "gaps"], rows))
    if any(placement["start"] is None for placement in placements):
        note("Starts count from each group's first file. Nothing ties one group to another, or to a file without one.")


def demo(tasks: list[str], out: Path) -> int:
    from firstrun.cli.demos import run_demos

    return run_demos([find(name) for name in tasks or all_tasks()], out)


def reproduce(names: list[str], data: Path | None, table: Path | None, out: Path | None) -> int:
    from firstrun.cli.reproduction import reproduce_rows

    return reproduce_rows(names, data, table, out)


def listing(task: str | None) -> None:
    if task is None:
        rows = [
            (
                t.name,
                ", ".join(presets(t.name)),
                " ".join(dict.fromkeys(o.flag for o in t.benchmark.options)),
                t.benchmark.title,
            )
            for t in all_tasks().values()
        ]
        print(
            table(["task", "presets", "options", "about"], rows) + "\n\n`firstrun list TASK` shows a task's settings."
        )
        return
    named = find(task)
    default = read_preset(named.settings, named.name, "default")
    keys = [
        (key.name, str(default.get(key.name, key.default)), " | ".join(key.metadata["choices"]), key.metadata["about"])
        for key in fields(named.settings)
    ]
    print(f"{named.benchmark.title}\nPresets: {', '.join(presets(named.name))}\n")
    print(
        table(
            ["option", "commands", "about"], [(o.flag, ", ".join(o.commands), o.about) for o in named.benchmark.options]
        )
    )
    print("\n" + table(["setting", "default", "choices", "about"], keys))


def cache(action: str, clear: bool) -> None:
    from firstrun.cache import cache_root, clear_cache, contents

    rows = contents()
    size = f"{sum(megabytes for _, megabytes, _ in rows):.1f} MB in {plain(cache_root())}"
    if clear or action == "clear":
        clear_cache()
        print(f"Cleared {size}")
    else:
        print(table(["shelf", "MB", "made from"], rows) + f"\n{size}; `firstrun cache clear` empties it.")
