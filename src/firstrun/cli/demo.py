"""`firstrun demo`: the whole path for each task, on generated data and with no download."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstrun import api
from firstrun.errors import FileError, MissingLibrary
from firstrun.io.files import write_text
from firstrun.io.terminal import note, plain, table, warn
from firstrun.report.page import write_reports
from firstrun.tasks import Task, all_tasks, find

_MARKER = ".firstrun-demo"  # The file by which a demo knows the folders that it may delete.


@dataclass(frozen=True)
class DemoResult:
    """How one task's demo went."""

    metric: str
    score: float
    chance_score: float  # That of a run which has not looked at the data.
    check: str  # The first fault that `check` found, or "OK".

    @property
    def failed(self) -> bool:
        return self.score <= self.chance_score or self.check != "OK"


def _prepare_folder(folder: Path) -> None:
    """Delete the folder if an earlier demo made it, and refuse any other that is not empty."""
    if (folder / _MARKER).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise FileError(folder, "exists, and was not made by `firstrun demo`; choose another --out")
    write_text(folder / _MARKER, "The next `firstrun demo` deletes this folder.\n")


def _write_chance_run(task: Task, texts: Mapping[str, str], folder: Path) -> Path:
    """Write the chance run from the text of each file ending, and return its headline file."""
    for ending, text in texts.items():
        write_text(folder / f"chance_run1{ending}", text)
    return folder / f"chance_run1{task.benchmark.run_files[0]}"


def run_demo(task: Task, folder: Path) -> DemoResult:
    """Make the task's data in the folder; then train, predict, check, score and report."""
    benchmark = task.benchmark
    data = benchmark.make_demo(folder / "data")
    model = folder / "model"

    train_options = data.options.get("train", {})
    api.train(task.name, data.train, model, "smoke", precision=32, **train_options)

    predict_options = data.options.get("predict", {})
    runs = api.predict(
        task.name, data.test, folder / "runs", model, precision=32, **predict_options
    )

    check_options = data.options.get("check", {})
    faults = []
    for run in runs[: benchmark.scored_files]:
        faults += api.check(task.name, run, data.test, **check_options)

    chance_run = _write_chance_run(task, data.chance, folder / "chance")
    score = api.score(task.name, runs[0], data.truth).score
    chance_score = api.score(task.name, chance_run, data.truth).score

    page = folder / "report.html"
    write_reports(benchmark, task.report(), runs[:1], page, data.test, data.truth, options={})
    check = str(faults[0]) if faults else "OK"
    return DemoResult(benchmark.headline, score, chance_score, check)


def demo(tasks: Sequence[str], out: Path) -> int:
    """Run each task's demo, and print the table. The status is 1 if any failed.

    Among several tasks, one that lacks a library is passed over.
    """
    chosen_tasks = [find(name) for name in tasks or all_tasks()]
    results = {}
    for task in chosen_tasks:
        note(f"\n{task.benchmark.title}")
        try:
            _prepare_folder(out / task.name)
            results[task.name] = run_demo(task, out / task.name)
        except MissingLibrary as error:
            if len(tasks) == 1:
                raise
            warn(f"{task.name} is skipped: {error}")

    rows = []
    for name, result in results.items():
        rows.append((name, result.metric, result.score, result.chance_score, result.check))
    print(table(["task", "metric", "score", "chance", "check"], rows))

    print("\nThese scores are on generated data. Open the reports:")
    for name in results:
        print(plain(out / name / "report.html"))
    return 1 if any(result.failed for result in results.values()) else 0
