"""The events' page: the galleries that cost points, the time lines, and the evidence for them.

It draws the arrays that `decision.py` keeps with a run.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from firstrun.datasets.events import runs
from firstrun.datasets.events.records import list_event
from firstrun.datasets.scores import Scores, ratio
from firstrun.io.files import walk
from firstrun.media.photos import ENDINGS
from firstrun.report.parts import (
    BAD,
    GOOD,
    INK,
    Card,
    Run,
    Scale,
    Section,
    costliest,
    short,
    thumbnail,
)

Details = Mapping[str, np.ndarray]

_HOUR = 3600
_COLOURS = {"sound": INK, "motion": GOOD, "picture": "#d98a1f"}  # Of each kind of link.
_MAX_GALLERIES = 200
_MAX_JOINS = 40
_PEAK_COLUMNS = 3


def sections(run: Run) -> Iterator[Section]:
    """Yield the sections of a run's page, as far as its scores and details allow."""
    missed = costliest(run.items.values())[:_MAX_GALLERIES]
    if missed:
        header = ("gallery", "offset", "true offset", "points lost")
        rows = []
        for item in missed:
            offset = _or_na(item["offset"])
            rows.append((item["gallery"], offset, item["true_offset"], item["lost"]))
        yield Section("Where the points go", tables=[(header, rows)])

    if run.details:
        yield _timelines(run.details)
        yield _evidence_graph(run.details)
        if "join_pairs" in run.details:
            yield from _joins(run)
        if len(run.details["curves"]):
            yield _peaks(run.details)

    if not run.scores:
        offsets = runs.read_offsets(run.path)
        offset_rows = [(name, _or_na(seconds)) for name, seconds in offsets.items()]
        yield Section("Offsets", tables=[(["gallery", "seconds"], offset_rows)])


def scale(run: Run, scores: Scores) -> Scale:
    """Return the best possible score, and that of the best single offset for all galleries."""
    true_offsets = [item["true_offset"] for item in scores.items if item["true_offset"] is not None]
    # One answer is right for all true offsets within Emax of it, on either side.
    width = 2 * scores.metrics["emax"]
    best_count = 0
    for lowest in true_offsets:
        count = sum(0 <= offset - lowest < width for offset in true_offsets)
        best_count = max(best_count, count)
    return Scale(
        maximum=ratio(len(true_offsets), len(scores.items)),
        trivial=ratio(best_count, len(scores.items)),
        trivial_answer="the best one offset for all",
    )


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    """Return a card for each of these galleries, with its first photo."""
    gallery_cards = []
    for name in names:
        folder = run.file(str(name))
        first_photo = None
        if folder and folder.is_dir():
            first_photo = next(iter(walk(folder, ENDINGS)), None)
        gallery_cards.append(Card(f"Gallery {name}", images=[thumbnail(first_photo)]))
    return gallery_cards


def _or_na(seconds: float | None) -> float | str:
    return runs.NA if seconds is None else seconds


def _corrected_times(details: Details) -> np.ndarray:
    """Return (files,) each stamp by the reference's clock, in seconds; or NaN."""
    return details["readings"] - details["offsets"][details["gallery_of"]]


def _squeeze(axes: Axes, hours: float) -> None:
    """Make the x axis linear for so many hours around 0, and logarithmic beyond."""
    axes.set_xscale("symlog", linthresh=hours)
    low, high = axes.get_xlim()
    to_page = axes.xaxis.get_transform().transform
    min_spacing = np.ptp(to_page([low, high])) / 8

    # The ticks are powers of ten, as many as leave room for their labels.
    ticks = [0.0]
    for power in range(7):
        for tick in (-(10.0**power), 10.0**power):
            if low <= tick <= high and abs(to_page(ticks) - to_page([tick])).min() > min_spacing:
                ticks.append(tick)
    axes.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("hours, squeezed far from 0")


# The time lines.


def _timelines(details: Details) -> Section:
    """Draw each gallery's files in a row: by its own clock, and beside that, corrected."""
    title = "Before and after"
    corrected = _corrected_times(details)
    if np.isnan(corrected).all():
        return Section(title, "No file has a capture time.")

    section = Section(
        title,
        "Each mark is a file, coloured by its sub-event. "
        "Galleries that are NA have no place after.",
    )
    names = details["galleries"][:_MAX_GALLERIES]
    start = np.nanmin(corrected)
    duration = np.nanmax(corrected) - start
    uncorrected = details["readings"] - start
    height = 1.3 + 0.24 * len(names)
    with section.figure(10, height, 1, 2, sharey=True) as (left, right):
        _mark_files(left, details, uncorrected, "by each gallery's own clock")
        _mark_files(right, details, corrected - start, "corrected")
        # A clock that is far off would crush all the others into one line.
        if np.nanmax(abs(uncorrected)) > 5 * max(duration, _HOUR):
            _squeeze(left, hours=max(1, duration / _HOUR))
        left.set_yticks(range(len(names)), [short(name) for name in names])
        left.set_ylim(len(names) - 0.5, -0.5)  # The first gallery is at the top.
    return section


def _mark_files(axes: Axes, details: Details, seconds: np.ndarray, title: str) -> None:
    """Mark each file in its gallery's row. The sub-events cycle through ten colours."""
    axes.scatter(
        seconds / _HOUR,
        details["gallery_of"],
        s=60,
        c=details["clusters"] % 10,
        marker="|",
        cmap="tab10",
        vmin=0,
        vmax=9,
        linewidths=2,
    )
    axes.set(title=title, xlabel="hours")


# The graph.


def _evidence_graph(details: Details) -> Section:
    """Draw the galleries on a circle, with a line for each kind of link between two of them."""
    section = Section(
        "The graph of evidence",
        "A line is thicker the more its matches weigh. Red galleries are NA.",
    )
    names = details["galleries"]
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)  # Clockwise from the top.
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)

    height = 4 + min(len(names), 40) / 12
    with section.figure(7, height) as axes:
        for (first, second, kind), weight in _line_weights(details).items():
            x, y = points[[first, second]].T
            width = 0.4 + np.log1p(weight) / 1.5
            axes.plot(x, y, color=_COLOURS[kind], linewidth=width, alpha=0.65)
        for gallery, name in enumerate(names[:_MAX_GALLERIES]):
            _label_gallery(axes, points[gallery], name, is_na=np.isnan(details["offsets"][gallery]))

        for kind, colour in _COLOURS.items():  # Empty lines, for the legend.
            axes.plot([], [], color=colour, label=kind)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(xlim=(-1.2, 1.2), ylim=(-1.15, 1.15), aspect="equal")
        axes.axis("off")
    return section


def _line_weights(details: Details) -> dict[tuple[int, int, str], float]:
    """Sum the links' log-odds for each two galleries and kind. Each pair of a join counts 1."""
    gallery_of = details["gallery_of"]
    weights: dict[tuple[int, int, str], float] = defaultdict(float)
    link_galleries = gallery_of[details["links"]]  # (links, 2)
    links = zip(link_galleries, details["link_kinds"], details["link_odds"], strict=True)
    for galleries, kind, odds in links:
        weights[min(galleries), max(galleries), str(kind)] += odds
    for _, *files in details.get("join_pairs", ()):
        galleries = gallery_of[files]
        weights[min(galleries), max(galleries), "picture"] += 1
    return weights


def _label_gallery(axes: Axes, point: np.ndarray, name: str, is_na: bool) -> None:
    x, y = point
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": BAD if is_na else "grey"}
    colour = BAD if is_na else "black"
    axes.text(x, y, short(name), ha="center", va="center", bbox=box, color=colour)


# The evidence from photos.


def _joins(run: Run) -> Iterator[Section]:
    """Yield a section for each time that photos tied galleries together, the least sure first."""
    # The files' names start from the event's folder, which may lie inside the one that was given.
    event_folder = list_event(run.data).folder if run.data else None
    run = replace(run, data=event_folder)
    least_sure_first = np.argsort(run.details["join_confidences"], kind="stable")
    for join in least_sure_first[:_MAX_JOINS]:
        yield _join_section(run, join)


def _join_section(run: Run, join: int) -> Section:
    """Draw one join's support over the lags, and show the pairs of photos that it rests on."""
    details = run.details
    pairs = _rows_of_join(details["join_pairs"], join)  # (pairs, 2) files.
    lags, support = _rows_of_join(details["join_support"], join).T
    first, second = details["galleries"][details["gallery_of"][pairs[0]]]
    confidence = details["join_confidences"][join]

    times = _corrected_times(details)
    section = Section(
        f"The photos that tie {second} to {first}",
        f"Confidence {confidence:.2f}. A sure offset has one tall peak, which is at 0.",
        cards=[_pair_card(run, pair, times) for pair in pairs],
    )
    with section.figure(10, 1.8) as axes:
        axes.vlines(lags / _HOUR, 0, support, color=INK)
        _squeeze(axes, hours=1)
        axes.set(ylabel="support", xlabel="hours from the lag that was chosen, squeezed far from 0")
    return section


def _rows_of_join(rows: np.ndarray, join: int) -> np.ndarray:
    """Return the rows that start with this join's number, without that number."""
    return rows[rows[:, 0] == join, 1:]


def _pair_card(run: Run, pair: np.ndarray, times: np.ndarray) -> Card:
    """Show two files side by side, and how far apart their corrected times are."""
    names = run.details["files"][pair]
    seconds = abs(times[pair[1]] - times[pair[0]])
    lines = [f"{seconds:.0f} s apart"] if np.isfinite(seconds) else []
    images = [thumbnail(run.file(name)) for name in names]
    return Card(" and ".join(names), lines, images)


# The evidence from recordings.


def _peaks(details: Details) -> Section:
    """Draw the correlation curves of the least certain links, in a grid."""
    section = Section(
        "Correlation peaks", "The least certain links first. The red mark is the lag that was used."
    )
    count = len(details["curves"])
    rows = math.ceil(count / _PEAK_COLUMNS)
    with section.figure(10, 1.9 * rows + 0.3, rows, _PEAK_COLUMNS, squeeze=False) as grid:
        for curve, axes in enumerate(grid.ravel()):
            if curve < count:
                _draw_peak(axes, details, curve)
            else:
                axes.axis("off")
    return section


def _draw_peak(axes: Axes, details: Details, curve: int) -> None:
    link = details["curve_links"][curve]
    heights = details["curves"][curve]
    colour = _COLOURS[details["link_kinds"][link]]
    axes.plot(details["curve_lags"][curve], heights, color=colour, linewidth=0.8)
    axes.plot(details["curve_peaks"][curve], heights.max() * 1.12, "v", color=BAD)

    names = details["files"][details["links"][link]]
    axes.set_title("\n".join(short(name) for name in names), fontsize=8)
    axes.set(xlabel="lag in seconds", ylabel="z-score")
    axes.locator_params("x", nbins=4)
