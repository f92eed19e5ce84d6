"""A model's predictions for its held-out training items: the report on its mistakes, and what `compare` shares."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.splits import HELD_OUT, SPLIT, read_split
from firstrun.errors import FileError, InputError, abbreviated, first_line
from firstrun.grouping import grouped, positions
from firstrun.io.arrays import refuse_values
from firstrun.io.companions import DETAILS
from firstrun.io.files import MB, checked_size, children, write_text
from firstrun.io.tables import csv_text
from firstrun.report.page import render
from firstrun.report.parts import FAINT, INK, Card, Section, thumbnail

SUSPECTS = "_suspect_labels.csv"
_SHOWN, _MAX_ROWS, _BINS = 12, 300, 10


@dataclass(frozen=True)
class HeldOut:
    """A model's held-out `probabilities`, with a row for each item and a column for each of `names`."""

    files: list[str]
    folder: Path
    names: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def answers(self) -> np.ndarray:
        return self.probabilities.argmax(1)

    @cached_property
    def of_label(self) -> np.ndarray:
        return self.probabilities[np.arange(len(self.labels)), self.labels]

    def top(self, count: int) -> float:
        """Return the share of items whose label is among the likeliest so many. Of equal ones, the first leads."""
        own, earlier = self.of_label[:, None], np.arange(len(self.names)) < self.labels[:, None]
        return float(
            (
                ((self.probabilities > own) | ((self.probabilities == own) & earlier)).sum(1)
                < count
            ).mean()
        )

    def picture(self, row: int) -> str | None:
        return thumbnail(self.folder / self.files[row])


def is_model(task: Benchmark, folder: Path) -> bool:
    """Return whether the folder is a model's. One that also holds runs stands for those."""
    return (folder / "model.ckpt").is_file() and not any(
        path.name.endswith(task.run_files[0]) for path in children(folder) if "_run" in path.name
    )


def holds_predictions(task: Benchmark, place: Path) -> bool:
    """Return whether `compare` was given a model, or a file in the form of its held_out.npz."""
    return is_model(task, place) or (
        place.suffix.lower() == ".npz" and not place.name.endswith(DETAILS)
    )


def _columns(place: Path) -> dict[str, np.ndarray]:
    path = place / HELD_OUT if place.is_dir() else place
    if place.is_dir() and not path.exists():
        raise FileError(place, "has no held-out predictions; run its `train` command again")
    checked_size(path, 16384 * MB)
    try:
        with np.load(path) as file:
            columns = dict(file)
        items, classes = columns["items"].astype(str), columns["classes"].astype(str)
        if columns["probabilities"].shape != (len(items), len(classes)) or len({*items}) < len(
            items
        ):
            raise ValueError(
                "it needs a row for each item, named once, and a column for each class"
            )
        refuse_values(columns["probabilities"], items.tolist())
    except (OSError, ValueError, EOFError, BadZipFile, KeyError, TypeError, InputError) as error:
        cause = f"is not in the form of {HELD_OUT}, with items, classes and probabilities"
        raise FileError(path, f"{cause} ({first_line(error)})") from None
    if "fold" not in columns and (path.with_name(SPLIT)).exists() and path.name == HELD_OUT:
        columns["fold"] = read_split(path.with_name(SPLIT), items.tolist()).held
    return columns | {"items": items, "classes": classes}


def shared_columns(places: Sequence[Path]) -> tuple[list[dict[str, np.ndarray]], str]:
    """Return each model's held-out columns for the items that all share, and a sentence that says how many those are.

    The labels and the items' groups come from the first that has them.
    """
    files = list(map(_columns, places))
    common = set.intersection(*({*own["items"].tolist()} for own in files))
    truth = next((own for own in files if "labels" in own), None)
    if truth is None or not common:
        cause = (
            "none of these has `labels`; add a model"
            if common
            else "these share no held-out item, so no split"
        )
        raise InputError(f"{cause} (give your DataModule split=MODEL)")
    names, classes, shared = (
        [name for name in truth["items"].tolist() if name in common],
        truth["classes"].tolist(),
        [],
    )
    for place, own in zip(places, files, strict=True):
        if strays := {*own["classes"].tolist()} ^ {*classes}:
            raise FileError(
                place, f"has other classes than the rest, such as {abbreviated(sorted(strays), 3)}"
            )
        rows, order = (
            {name: n for n, name in enumerate(own[key].tolist())} for key in ("items", "classes")
        )
        cut = {
            key: values[[rows[name] for name in names]]
            for key, values in own.items()
            if key not in ("classes", "names") and values.shape[:1] == own["items"].shape
        }
        cut |= {
            key: cut[key][:, [order[name] for name in classes]]
            for key in cut.keys() & {"probabilities", "fused"}
        }
        if "labels" in cut and cut["labels"].dtype.kind in "iu":
            cut["labels"] = np.array([classes.index(name) for name in own["classes"].tolist()])[
                cut["labels"]
            ]
        elif "labels" in cut:
            raise FileError(place, "its `labels` must be positions in `classes`")
        shared.append(cut)
    for key, cause in {
        "fold": "was held out by another split",
        "labels": "has other labels",
    }.items():
        having = [
            (place, own[key]) for place, own in zip(places, shared, strict=True) if key in own
        ]
        if other := next(
            (place for place, values in having if (values != having[0][1]).any()), None
        ):
            raise FileError(
                other,
                f"{cause} than {having[0][0]}; train both with the same data, folds and split_seed",
            )
    known = {
        key: own[key] for own in reversed(shared) for key in own.keys() - {"probabilities", "fused"}
    }
    known |= {key: truth[key] for key in ("classes", "names") if key in truth}
    return [
        own | known for own in shared
    ], f"On the {len(names):,} held-out training items that all share."


def read(model: Path) -> HeldOut | None:
    """Read a model's held-out predictions. Returns None if there are none, or if they are older than their labels."""
    arrays = {}
    with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(model / HELD_OUT) as file:
        arrays = dict(file)
    if not len(arrays.get("labels", ())):
        return None
    folder = Path(os.path.commonpath([Path(photo).parent for photo in arrays["photos"]]))
    files = [Path(photo).relative_to(folder).as_posix() for photo in arrays["photos"]]
    names = arrays["names"]
    return HeldOut(
        files, folder, names, arrays["labels"], arrays["probabilities"][:, : len(names)], arrays
    )


def summary(held: HeldOut, validation: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `train` prints. Where each photo is an observation, the figures of fusion are left out."""
    tops = {"top-1": held.top(1), "top-5": held.top(5)}
    by_observation, by_photo = (
        validation.get(f"official_{unit}_score", np.nan) for unit in ("observation", "image")
    )
    if abs(by_observation - by_photo) < 1e-6:
        return {"held_out_photos": len(held.labels), **tops}
    return tops | {name: value for name, value in validation.items() if name != "accuracy"}


def suspects(held: HeldOut) -> np.ndarray:
    """Return the rows whose label is not their answer, by the margin of confident learning (Northcutt et al. 2021)."""
    margins = held.probabilities.max(1) - held.of_label
    return np.argsort(-margins, kind="stable")[: np.count_nonzero(margins)]


def _by_class(held: HeldOut) -> Section:
    rows = []
    for label in np.unique(held.labels):
        answers = held.answers[held.labels == label]
        usual = [
            held.names[other] for other, _ in Counter(answers[answers != label]).most_common(1)
        ]
        rows.append(
            (held.names[label], len(answers), float(np.mean(answers == label)), "".join(usual))
        )
    rows.sort(key=lambda row: row[2])
    header = ("class", "items", "accuracy", "most often taken for")
    return Section("Accuracy by class", "The worst first.", tables=[(header, rows[:_MAX_ROWS])])


def _pairs(held: HeldOut) -> Section:
    wrong, cards = suspects(held), []
    confused = Counter(zip(held.labels[wrong], held.answers[wrong], strict=True))
    for (label, answer), count in confused.most_common(_SHOWN):
        missed = wrong[(held.labels[wrong] == label) & (held.answers[wrong] == answer)][0]
        others = np.flatnonzero(held.labels == answer)
        typical = others[np.argsort(-held.of_label[others])[:1]]
        title = f"{held.names[label]} taken for {held.names[answer]}"
        cards.append(
            Card(title, [f"{count} time(s)"], [held.picture(row) for row in (missed, *typical)])
        )
    text = "On the left, a photo that was mistaken. On the right, a typical one of the class that it was taken for."
    return Section("Confused pairs", text if cards else "There are none.", cards=cards, large=True)


def _calibration(held: HeldOut) -> Section:
    confidences, right = held.probabilities.max(1), held.answers == held.labels
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    counts = np.bincount(bins)
    said, true = (
        np.bincount(bins, values)[counts > 0] / counts[counts > 0]
        for values in (confidences, right)
    )
    error = np.average(abs(said - true), weights=counts[counts > 0])
    text = (
        f"Points below the line are overconfident. The expected calibration error is {error:.3f}."
    )
    section = Section(
        "Calibration",
        f"{text} A temperature, if the model has one, was fitted on these same items.",
    )
    with section.figure(4.5, 3.6) as axes:
        axes.plot([0, 1], [0, 1], color=FAINT, zorder=0)
        axes.scatter(said, true, 20 + 400 * counts[counts > 0] / len(bins), INK)
        axes.set(xlabel="probability of the first answer", ylabel="share that is right")
    return section


def _fusion(held: HeldOut) -> list[Section]:
    """Return the tables of what fusion gains, if some observations have several photos."""
    groups = (
        positions(held.columns["observation"].tolist()).values() if "fused" in held.columns else ()
    )
    if len(groups) in (0, len(held.labels)):
        return []
    alone, fused = held.answers == held.labels, held.columns["fused"].argmax(1) == held.labels

    def size(rows: list[int]) -> str:
        least = 1 << (len(rows) - 1).bit_length() - 1 if len(rows) > 2 else 0
        return f"{least + 1} to {2 * least}" if least else str(len(rows))

    def views(rows: list[int]) -> str:
        return " + ".join(sorted({*held.columns["view"][rows].tolist()} - {""})) or "(no tag)"

    tables = []
    for title, key_of in {"photos": size, "views present": views}.items():
        table = grouped(
            (key_of(rows), (alone[rows].mean(), fused[rows[0]])) for rows in sorted(groups, key=len)
        )
        means = {key: np.mean(own, 0).tolist() for key, own in table.items()}
        lines = [
            (key, len(table[key]), one, both, both - one) for key, (one, both) in means.items()
        ]
        tables.append(((title, "observations", "one photo", "fused", "gain"), lines[:_MAX_ROWS]))
    text = "The share of right first answers, with each observation counting once."
    return [Section("What fusion gains", text, tables=tables)]


def write_report(task: Benchmark, model: Path, out: Path, data: Path | None) -> list[Path]:
    """Write the page, and beside it the table of suspect labels. `data` is where the training photos have moved."""
    if not (held := read(model)):
        cause = "has no labelled held-out predictions. Plant and robot2014 models have them"
        raise FileError(
            model, f"{cause}; for a model of an earlier release, run its `train` command again"
        )
    if data and (data / held.files[0]).exists():
        held = replace(held, folder=data)
    rows, labels, answers = suspects(held), held.names[held.labels], held.names[held.answers]
    of_label, of_answer = held.of_label.tolist(), held.probabilities.max(1).tolist()
    header = ("file", "label", "looks_like", "probability_of_label", "probability")
    lines = [
        (held.files[row], labels[row], answers[row], of_label[row], of_answer[row]) for row in rows
    ]
    table = out.with_name(out.stem + SUSPECTS)
    cards = [
        Card(
            str(name),
            [f"labelled {label}, {own:.0%}", f"looks like {other}, {best:.0%}"],
            [held.picture(row)],
        )
        for row, (name, label, other, own, best) in zip(rows[: 2 * _SHOWN], lines, strict=False)
    ]
    text = f"The most suspect first; {table.name} has all {len(lines)}. Many are the model's mistakes, so look first."
    doubts = Section("Labels that look wrong", text, cards=cards)
    sections = [_by_class(held), *_fusion(held), _pairs(held), doubts, _calibration(held)]
    about = f"Top-1 {held.top(1):.3f} and top-5 {held.top(5):.3f}, on {len(answers):,} held-out training items."
    write_text(table, csv_text(header, lines))
    write_text(out, render(task, model.resolve().name, sections, record={}, about=about))
    return [out, table]
