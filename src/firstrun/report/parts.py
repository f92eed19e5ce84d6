"""What a page is made of."""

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

INK, GOOD, BAD, FAINT = "#2458a6", "#2a8a57", "#c5402f", "#d9dde3"
_THUMBNAIL, _GROUPS = 220, 10
T = TypeVar("T")
Item = Mapping[str, Any]  # One of `Scores.items`.
Table = tuple[Sequence[str], Sequence[Sequence[object]]]


@dataclass(frozen=True)
class Scale:
    """What a score is measured against: the best possible one, and that of the best constant answer."""

    maximum: float
    trivial: float
    trivial_answer: str


@dataclass(frozen=True)
class Card:
    title: str
    lines: Sequence[str] = ()
    images: Sequence[str | None] = ()
    right: bool | None = None


@dataclass
class Section:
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
        """Yield matplotlib axes, and add what is drawn on them."""
        import matplotlib
        from matplotlib.figure import Figure

        # Names from the data must not be read as formulas, nor a missing glyph be worth a warning.
        style: Any = {
            "text.parse_math": False,
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
        with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):
            figure = Figure((width, min(height, 60)), layout="constrained")
            yield figure.subplots(rows, columns, **options)
            figure.savefig(data := io.BytesIO(), format="png", dpi=110)
        self.figures.append(_embedded(data, "png"))


@dataclass(frozen=True)
class Run:
    """A run and what lies beside it. Its files' names start with `stem`. Other programs' runs have no details."""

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
        """The scored items, by the name that each starts with; none without a truth."""
        return (
            {next(iter(item.values())): item for item in self.scores.items} if self.scores else {}
        )

    def sibling(self, ending: str) -> Path:
        return self.stem.with_name(self.stem.name + ending)

    def file(self, relative: str) -> Path | None:
        inside = relative and ".." not in Path(relative).parts and not Path(relative).is_absolute()
        return self.data / relative if self.data and inside else None


class Report(Protocol):
    """A task's part of the page."""

    def sections(self, run: Run) -> Iterator[Section]: ...

    def scale(self, run: Run, scores: Scores) -> Scale: ...

    def cards(self, run: Run, names: Sequence[Any]) -> list[Card]:
        """Return the names and pictures of some of `Scores.items`, which are given by their first value."""


# From run files, and the run whose page is being made if there is one, to sections. The first has the tables.
Differences = Callable[[Sequence[Path], Run | None], list[Section]]


def _embedded(data: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def photo_at(path: Path | None) -> Image.Image | None:
    """Return a photo, or None for one that cannot be read: a page does without it."""
    try:
        return read_photo(path) if path else None
    except FileError:
        return None


def picture(image: Image.Image, side: int = _THUMBNAIL) -> str:
    image.thumbnail((side, side))
    image.save(data := io.BytesIO(), "JPEG", quality=80)
    return _embedded(data, "jpeg")


def thumbnail(path: Path | None) -> str | None:
    return picture(photo) if (photo := photo_at(path)) else None


def short(name: object) -> str:
    """Shorten a name for an axis."""
    return str(name) if len(str(name)) <= 28 else str(name)[:27] + "…"


def spread(things: Iterable[T], most: int) -> list[T]:
    """Return about so many, evenly spaced."""
    every = list(things)
    return every[:: len(every) // most + 1]


def costliest(items: Iterable[Item]) -> list[Item]:
    """Return the items that lost points, the most first."""
    return sorted((item for item in items if item["lost"] > 1e-12), key=lambda item: -item["lost"])


def share_of_loss(some: Iterable[Item], items: Iterable[Item]) -> str:
    total = sum(item["lost"] for item in items)
    return f"{sum(item['lost'] for item in some) / total:.0%}" if total > 1e-12 else "0%"


def loss_table(title: str, items: Collection[Item], group_of: Callable[[Item], object]) -> Table:
    """Return the groups that lost the most points."""
    groups = grouped((group_of(item), item) for item in costliest(items))
    lost = Counter({name: sum(item["lost"] for item in own) for name, own in groups.items()})
    rows = [
        (name, len(groups[name]), n, share_of_loss(groups[name], items))
        for name, n in lost.most_common(_GROUPS)
    ]
    return (title, "misses", "points lost", "share"), rows


def confusion(counts: Mapping[str, Mapping[str, int]], title: str = "Confusion") -> Section:
    section, values = Section(title), np.array([list(row.values()) for row in counts.values()])
    with section.figure(2.5 + 0.5 * values.shape[1], 1.8 + 0.36 * len(values)) as axes:
        axes.imshow(
            values / np.maximum(values.sum(1, keepdims=True), 1),
            cmap="Blues",
            vmin=0,
            vmax=1,
            aspect="auto",
        )
        axes.set_xticks(
            range(values.shape[1]), map(short, next(iter(counts.values()))), rotation=40, ha="right"
        )
        axes.set_yticks(range(len(values)), map(short, counts))
        axes.set(xlabel="answer", ylabel="truth")
        for row, column in np.argwhere(values):
            dark = values[row, column] > 0.6 * values[row].sum()
            axes.text(
                column,
                row,
                values[row, column],
                ha="center",
                va="center",
                color="white" if dark else "black",
            )
    return section
