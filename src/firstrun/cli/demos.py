"""`firstrun demo`: the whole path for each task, on generated data and with no download."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from firstrun import api
from firstrun.errors import FileError
from firstrun.io.files import write_text
from firstrun.io.terminal import note, plain, table
from firstrun.report.page import write_reports
from firstrun.tasks import Task

_MARK = ".firstrun-demo"


def _emptied(folder: Path) -> Path:
    """Only a folder that an earlier demo made is ever deleted."""
    if (folder / _MARK).exists():
        shutil.rmtree(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise FileError(folder, "exists, and was not made by `firstrun demo`; choose another --out")
    write_text(folder / _MARK, "The next `firstrun demo` deletes this folder.\n")
    return folder


def run_demos(tasks: Sequence[Task], out: Path) -> int:
    rows, pages = [], []
    for task in tasks:
        note(f"\n{task.benchmark.title}")
        folder = _emptied(out / task.name)
        demo = task.benchmark.demo().make(folder / "data")
        training, predicting, checking = (demo.options.get(command, {}) for command in ("train", "predict", "check"))
        api.train(task.name, demo.train, folder / "model", "smoke", precision=32, **training)
        runs = api.predict(task.name, demo.test, folder / "runs", folder / "model", precision=32, **predicting)
        faults = [
            fault
            for run in runs[: task.benchmark.scored_files]
            for fault in api.check(task.name, run, demo.test, **checking)
        ]
        for ending, text in demo.chance.items():
            write_text(folder / "chance" / f"chance_run1{ending}", text)
        blind = folder / "chance" / f"chance_run1{task.benchmark.run_files[0]}"
        score, chance = (api.score(task.name, run, demo.truth).score for run in (runs[0], blind))
        rows.append((task.name, task.benchmark.headline, score, chance, str(faults[0]) if faults else "OK"))
        pages += write_reports(task, runs[:1], folder / "report.html", demo.test, demo.truth, {})
    print(table(["task", "metric", "score", "chance", "check"], rows))
    print("\nThese scores are on generated data. Open the reports:", *map(plain, pages), sep="\n")
    return int(any(score <= chance or check != "OK" for _, _, score, chance, check in rows))
