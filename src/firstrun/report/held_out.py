"""`firstrun report TASK MODEL`: what a model gets wrong, from its predictions for the held-out training items."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.splits import HELD_OUT
from firstrun.errors import FileError
from firstrun.io.files import children, write_text
from firstrun.io.tables import csv_text
from firstrun.report.page import render
from firstrun.report.parts import FAINT, INK, Card, Section, thumbnail

SUSPECTS = "_suspect_labels.csv"
_SHOWN, _MOST_ROWS, _BINS = 12, 300, 10


@dataclass(frozen=True)
class HeldOut:
    """`probabilities` has a row for each item, and a column for each of `names`."""

    files: list[str]
    folder: Path
    names: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray

    @property
    def answers(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @property
    def of_label(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    def top(self, count: int) -> float:
        """The share of items whose label is among the likeliest so many."""
        places = np.argsort(-self.probabilities, 1, kind="stable")[:, :count]
        return float((places == self.labels[:, None]).any(1).mean())

    def picture(self, row: int) -> str | None:
        return thumbnail(self.folder / self.files[row])


def is_model(task: Benchmark, folder: Path) -> bool:
    """A folder that also holds runs stands for those."""
    return (folder / "model.ckpt").is_file() and not any(
        path.name.endswith(task.run_files[0]) for path in children(folder) if "_run" in path.name
    )


def read(model: Path) -> HeldOut | None:
    """None if nothing was held out, or if the file is older than its labels."""
    arrays = {}
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(model / HELD_OUT) as file:
        arrays = dict(file)
    if not len(arrays.get("labels", ())):
        return None
    folder = Path(os.path.commonpath([Path(photo).parent for photo in arrays["photos"]]))
    files = [Path(photo).relative_to(folder).as_posix() for photo in arrays["photos"]]
    return HeldOut(files, folder, arrays["names"], arrays["labels"], arrays["probabilities"][:, : len(arrays["names"])])


def summary(held: HeldOut, validation: Mapping[str, Any]) -> dict[str, Any]:
    """What `train` prints. Where each photo is an observation, the figures of fusion are all one, and are left out."""
    tops = {"top-1": held.top(1), "top-5": held.top(5)}
    by_observation, by_photo = (validation.get(f"official_{unit}_score", np.nan) for unit in ("observation", "image"))
    if abs(by_observation - by_photo) < 1e-6:
        return {"held_out_photos": len(held.labels), **tops}
    return tops | {name: value for name, value in validation.items() if name != "accuracy"}


def suspects(held: HeldOut) -> np.ndarray:
    """The rows whose label is not their answer, by the margin of confident learning (Northcutt et al. 2021)."""
    margins = held.probabilities.max(1) - held.of_label
    return np.argsort(-margins, kind="stable")[: np.count_nonzero(margins)]


def _by_class(held: HeldOut) -> Section:
    rows = []
    for label in np.unique(held.labels):
        answers = held.answers[held.labels == label]
        usual = [held.names[other] for other, _ in Counter(answers[answers != label]).most_common(1)]
        rows.append((held.names[label], len(answers), float(np.mean(answers == label)), "".join(usual)))
    rows.sort(key=lambda row: row[2])
    return Section(
        "Accuracy by class",
        "The worst first.",
        tables=[(("class", "items", "accuracy", "most often taken for"), rows[:_MOST_ROWS])],
    )


def _pairs(held: HeldOut) -> Section:
    wrong, cards = suspects(held), []
    for (label, answer), count in Counter(zip(held.labels[wrong], held.answers[wrong], strict=True)).most_common(
        _SHOWN
    ):
        missed = wrong[(held.labels[wrong] == label) & (held.answers[wrong] == answer)][0]
        others = np.flatnonzero(held.labels == answer)
        typical = others[np.argsort(-held.of_label[others])[:1]]
        title = f"{held.names[label]} taken for {held.names[answer]}"
        cards.append(Card(title, [f"{count} time(s)"], [held.picture(row) for row in (missed, *typical)]))
    text = "On the left, a photo that was mistaken. On the right, a typical one of the class that it was taken for."
    return Section("Confused pairs", text if cards else "There are none.", cards=cards, large=True)


def _calibration(held: HeldOut) -> Section:
    confidences, right = held.probabilities.max(1), held.answers == held.labels
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    said, true = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (confidences, right))
    error = np.average(abs(said - true), weights=counts[counts > 0])
    text = f"Points below the line are overconfident. The expected calibration error is {error:.3f}."
    section = Section("Calibration", f"{text} A temperature, if the model has one, was fitted on these same items.")
    with section.figure(4.5, 3.6) as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, zorder=0)
        axes.scatter(said, true, 20 + 400 * counts[counts > 0] / len(bins), INK)
        axes.set(xlabel="probability of the first answer", ylabel="share that is right")
    return section


def write_report(task: Benchmark, model: Path, out: Path, data: Path | None) -> list[Path]:
    """The page, and beside it the table of suspect labels. `data` is where the training photos have moved."""
    if not (held := read(model)):
        raise FileError(
            model,
            "has no labelled held-out predictions. Plant and robot2014 models have them, unless method=plain; "
            "for a model of an earlier release, run its `train` command again",
        )
    if data and (data / held.files[0]).exists():
        held = replace(held, folder=data)
    answers, of_label, rows = held.answers, held.of_label, suspects(held)
    header = ("file", "label", "looks_like", "probability_of_label", "probability")
    lines = [
        (
            held.files[row],
            *held.names[[held.labels[row], answers[row]]],
            float(of_label[row]),
            float(held.probabilities[row].max()),
        )
        for row in rows
    ]
    table = out.with_name(out.stem + SUSPECTS)
    cards = [
        Card(str(name), [f"labelled {label}, {own:.0%}", f"looks like {other}, {best:.0%}"], [held.picture(row)])
        for row, (name, label, other, own, best) in zip(rows[: 2 * _SHOWN], lines, strict=False)
    ]
    text = f"The most suspect first; {table.name} has all {len(lines)}. Many are the model's mistakes, so look first."
    sections = [_by_class(held), _pairs(held), Section("Labels that look wrong", text, cards=cards), _calibration(held)]
    about = f"Top-1 {held.top(1):.3f} and top-5 {held.top(5):.3f}, on {len(answers):,} held-out training items."
    write_text(table, csv_text(header, lines))
    write_text(out, render(task, model.resolve().name, sections, record={}, about=about))
    return [out, table]
