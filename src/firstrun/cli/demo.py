"""`firstrun demo`: the whole path for each task, on generated data and with no download."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from firstrun import api
from firstrun.errors import FileError, MissingLibrary
from firstrun.io.files import write_text
from firstrun.io.terminal import note, plain, table, warn
from firstrun.report.page import write_reports
from firstrun.tasks import Task, all_tasks, find

_MARK = ".firstrun-demo"


def _emptied(folder: Path) -> Path:
    """Delete the folder if an earlier demo made it, and refuse any other that is not empty."""
    if (folder / _MARK).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise FileError(folder, "exists, and was not made by `firstrun demo`; choose another --out")
    write_text(folder / _MARK, "The next `firstrun demo` deletes this folder.\n")
    return folder


def run_demo(task: Task, folder: Path) -> tuple[float, float, str]:
    """Return the run's score, that of a blind run, and the first fault that `check` finds, or OK."""
    made = task.benchmark.make_demo(folder / "data")
    training, predicting, checking = (
        made.options.get(command, {}) for command in ("train", "predict", "check")
    )
    api.train(task.name, made.train, folder / "model", "smoke", precision=32, **training)
    runs = api.predict(
        task.name, made.test, folder / "runs", folder / "model", precision=32, **predicting
    )
    scored = runs[: task.benchmark.scored_files]
    faults = [fault for run in scored for fault in api.check(task.name, run, made.test, **checking)]
    for ending, text in made.chance.items():
        write_text(folder / "chance" / f"chance_run1{ending}", text)
    blind = folder / "chance" / f"chance_run1{task.benchmark.run_files[0]}"
    score, chance = (api.score(task.name, run, made.truth).score for run in (runs[0], blind))
    write_reports(
        task.benchmark, task.report(), runs[:1], folder / "report.html", made.test, made.truth, {}
    )
    return score, chance, str(faults[0]) if faults else "OK"


def demo(tasks: Sequence[str], out: Path) -> int:
    """Run each task's demo, and print the table. Among several, one that lacks a library is passed over."""
    results = {}
    for task in [find(name) for name in tasks or all_tasks()]:
        note(f"\n{task.benchmark.title}")
        try:
            results[task.name] = (
                task.benchmark.headline,
                *run_demo(task, _emptied(out / task.name)),
            )
        except MissingLibrary as error:
            if len(tasks) == 1:
                raise
            warn(f"{task.name} is skipped: {error}")
    print(
        table(
            ["task", "metric", "score", "chance", "check"],
            [(name, *row) for name, row in results.items()],
        )
    )
    pages = [plain(out / name / "report.html") for name in results]
    print("\nThese scores are on generated data. Open the reports:", *pages, sep="\n")
    return int(
        any(score <= chance or check != "OK" for _, score, chance, check in results.values())
    )
