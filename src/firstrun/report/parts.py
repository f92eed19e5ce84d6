"""What a page is made of: sections with figures, tables and cards, and helpers that fill them.

Pictures are embedded as data URLs, so that a page is one file.
"""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from PIL import Image

from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError
from firstrun.grouping import grouped
from firstrun.media.photos import read_photo

# The colours of every figure.
INK = "#2458a6"  # Blue.
GOOD = "#2a8a57"  # Green.
BAD = "#c5402f"  # Red.
FAINT = "#d9dde3"  # Light grey.

MAX_ROWS = 300  # A longer table is cut.
NO_POINTS = 1e-12  # A loss or a gain up to this is only rounding.
_THUMBNAIL_SIDE = 220  # Pixels.
_MAX_FIGURE_HEIGHT = 60  # Inches.
_MAX_LABEL_LENGTH = 28  # Characters.
_LOSS_TABLE_ROWS = 10

T = TypeVar("T")
Item = Mapping[str, Any]  # One of `Scores.items`.
Table = tuple[Sequence[str], Sequence[Sequence[object]]]  # A header and its rows.


def name_of(item: Item) -> Any:
    """Return an item's name, which is its first value."""
    return next(iter(item.values()))


@dataclass(frozen=True)
class Scale:
    """What a score is measured against: the best possible, and that of the best constant answer."""

    maximum: float
    trivial: float
    trivial_answer: str


@dataclass(frozen=True)
class Card:
    """A small box about one item, with lines of text and pictures."""

    title: str
    lines: Sequence[str] = ()
    images: Sequence[str | None] = ()  # From `picture` or `thumbnail`.
    right: bool | None = None  # Whether it is marked as right or as wrong; None for neither.


@dataclass
class Section:
    """A heading of the page, with what stands below it."""

    title: str
    text: str = ""
    figures: list[str] = field(default_factory=list)
    tables: Sequence[Table] = ()
    cards: Sequence[Card] = ()
    large: bool = False  # Whether the cards' pictures are to be judged, and not only recognised.

    @contextmanager
    def figure(
        self, width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
    ) -> Iterator[Any]:
        """Yield matplotlib axes, and add what is drawn on them to the section.

        The size is in inches. `rows`, `columns` and the `options` go to `Figure.subplots`.
        """
        import matplotlib
        from matplotlib.figure import Figure

        style: Any = {
            "text.parse_math": False,  # Names from the data must not be read as formulas.
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
        png = io.BytesIO()
        # A glyph that the font lacks is not worth a warning.
        with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
            figure = Figure((width, min(height, _MAX_FIGURE_HEIGHT)), layout="constrained")
            yield figure.subplots(rows, columns, **options)
            figure.savefig(png, format="png", dpi=110)
        self.figures.append(_data_url(png, "png"))


@dataclass(frozen=True)
class Run:
    """A run, and what lies beside it.

    Attributes:
        benchmark: the one that it is for.
        path: its run file.
        stem: what the paths of all its files start with.
        details: the arrays that `predict` saved beside it. Other programs' runs have none.
        data: the folder of test data, if it is known.
        truth: the ground truth, if it was given.
        scores: None without a truth.
        options: the task's options.
    """

    benchmark: Benchmark
    path: Path
    stem: Path
    details: Mapping[str, np.ndarray]
    data: Path | None
    truth: Path | None
    scores: Scores | None
    options: Mapping[str, Any]

    @cached_property
    def items(self) -> dict[Any, Item]:
        """The scored items, by name; none without a truth."""
        if not self.scores:
            return {}
        return {name_of(item): item for item in self.scores.items}

    def sibling(self, ending: str) -> Path:
        """Return the path of the run's file with this ending."""
        return self.stem.with_name(self.stem.name + ending)

    def file(self, relative: str) -> Path | None:
        """Return a file of the data folder; None if that is unknown, or the path leads outside."""
        if not self.data or not relative:
            return None
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            return None
        return self.data / relative


class Report(Protocol):
    """A task's part of the page. Each family has a module with these functions."""

    def sections(self, run: Run) -> Iterator[Section]:
        """Yield the task's own sections, with or without a truth."""

    def scale(self, run: Run, scores: Scores) -> Scale:
        """Return what the run's score is measured against."""

    def cards(self, run: Run, names: Sequence[Any]) -> list[Card]:
        """Return a card with the name and the pictures of each of these `Scores.items`."""


# Tells how runs differ, without a truth. It takes the run files, and the run whose page is being
# made if there is one. The first of its sections has the tables.
Differences = Callable[[Sequence[Path], Run | None], list[Section]]


def _data_url(image_file: io.BytesIO, image_format: str) -> str:
    encoded = base64.b64encode(image_file.getvalue()).decode()
    return f"data:image/{image_format};base64,{encoded}"


def photo_at(path: Path | None) -> Image.Image | None:
    """Return a photo, or None for one that cannot be read: a page does without it."""
    try:
        return read_photo(path) if path else None
    except FileError:
        return None


def picture(image: Image.Image, side: int = _THUMBNAIL_SIDE) -> str:
    """Shrink the image, in place, to at most `side` pixels a side, and return it for a card."""
    image.thumbnail((side, side))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=80)
    return _data_url(jpeg, "jpeg")


def thumbnail(path: Path | None) -> str | None:
    """Return a small picture of a photo for a card, or None if the photo cannot be read."""
    photo = photo_at(path)
    return picture(photo) if photo else None


def short(name: object) -> str:
    """Shorten a name for an axis."""
    text = str(name)
    if len(text) > _MAX_LABEL_LENGTH:
        return text[: _MAX_LABEL_LENGTH - 1] + "…"
    return text


def spread(things: Iterable[T], count: int) -> list[T]:
    """Return at most `count` of the things, taken at even steps."""
    everything = list(things)
    step = len(everything) // count + 1
    return everything[::step]


def costliest(items: Iterable[Item]) -> list[Item]:
    """Return the items that lost points, the largest loss first."""
    losing = [item for item in items if item["lost"] > NO_POINTS]
    return sorted(losing, key=lambda item: -item["lost"])


def _points_lost(items: Iterable[Item]) -> float:
    return sum(item["lost"] for item in items)


def share_of_loss(subset: Iterable[Item], items: Iterable[Item]) -> str:
    """Return the subset's share of the points that all the items lost, as a percentage."""
    total = _points_lost(items)
    if total > NO_POINTS:
        return f"{_points_lost(subset) / total:.0%}"
    return "0%"


def loss_table(title: str, items: Collection[Item], group_of: Callable[[Item], object]) -> Table:
    """Return the table of the groups of items that lost the most points.

    Args:
        title: the heading of the column of groups, such as "species".
        items: all the scored items.
        group_of: gives an item's group.
    """
    misses = grouped((group_of(item), item) for item in costliest(items))
    losses = Counter({name: _points_lost(group) for name, group in misses.items()})
    rows = []
    for name, points in losses.most_common(_LOSS_TABLE_ROWS):
        rows.append((name, len(misses[name]), points, share_of_loss(misses[name], items)))
    return (title, "misses", "points lost", "share"), rows


def confusion(counts: Mapping[str, Mapping[str, int]], title: str = "Confusion") -> Section:
    """Return a section with a confusion matrix, each cell shaded by its share of its row.

    Args:
        counts: by true class, and then by answer. Each row lists the same answers in one order.
        title: the section's heading.
    """
    matrix = np.array([list(row.values()) for row in counts.values()])  # (truths, answers)
    row_totals = matrix.sum(axis=1)
    shares = matrix / np.maximum(row_totals[:, None], 1)
    truths = [short(name) for name in counts]
    answers = [short(name) for name in next(iter(counts.values()))]

    section = Section(title)
    with section.figure(width=2.5 + 0.5 * len(answers), height=1.8 + 0.36 * len(truths)) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(answers)), answers, rotation=40, ha="right")
        axes.set_yticks(range(len(truths)), truths)
        axes.set(xlabel="answer", ylabel="truth")
        for row, column in np.argwhere(matrix):
            count = matrix[row, column]
            is_dark = count > 0.6 * row_totals[row]
            colour = "white" if is_dark else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour)
    return section
