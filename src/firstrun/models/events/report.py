"""The events' page: the galleries that cost points, the time lines, and the evidence that links them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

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

_COLOURS = {"sound": INK, "motion": GOOD, "picture": "#d98a1f"}
_MAX_GALLERIES, _MAX_JOINS = 200, 40
Details = Mapping[str, np.ndarray]


def _squeeze(axes: Axes, hours: float) -> None:
    """Make an axis linear for so many hours around 0, and logarithmic beyond."""
    axes.set_xscale("symlog", linthresh=hours)
    low, high = axes.get_xlim()
    along = axes.xaxis.get_transform().transform
    ticks = [0.0]
    for tick in (sign * 10.0**power for power in range(7) for sign in (-1, 1)):
        if (
            low <= tick <= high
            and abs(along(ticks) - along([tick])).min() > np.ptp(along([low, high])) / 8
        ):
            ticks.append(tick)
    axes.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("hours, squeezed far from 0")


def _timelines(details: Details) -> Section:
    text = (
        "Each mark is a file, coloured by its sub-event. Galleries that are NA have no place after."
    )
    section = Section("Before and after", text)
    names, gallery = details["galleries"][:_MAX_GALLERIES], details["gallery_of"]
    after = details["readings"] - details["offsets"][gallery]
    if np.isnan(after).all():
        return Section(section.title, "No file has a capture time.")
    zero = np.nanmin(after)
    with section.figure(10, 1.3 + 0.24 * len(names), 1, 2, sharey=True) as (left, right):
        for axes, times in ((left, details["readings"]), (right, after)):
            colours = details["clusters"] % 10
            axes.scatter(
                (times - zero) / 3600,
                gallery,
                60,
                colours,
                "|",
                "tab10",
                vmin=0,
                vmax=9,
                linewidths=2,
            )
            axes.set(
                title="corrected" if axes is right else "by each gallery's own clock",
                xlabel="hours",
            )
        if np.nanmax(abs(details["readings"] - zero)) > 5 * max(np.nanmax(after) - zero, 3600):
            _squeeze(left, max(1, (np.nanmax(after) - zero) / 3600))
        left.set_yticks(range(len(names)), map(short, names))
        left.set_ylim(len(names) - 0.5, -0.5)
    return section


def _graph(details: Details) -> Section:
    section = Section(
        "The graph of evidence",
        "A line is thicker the more its matches weigh. Red galleries are NA.",
    )
    weights: dict[tuple[int, int, str], float] = defaultdict(float)
    linked = details["gallery_of"][details["links"]]
    for ends, kind, odds in zip(linked, details["link_kinds"], details["link_odds"], strict=True):
        weights[min(ends), max(ends), str(kind)] += odds
    for _, *ends in details.get("join_pairs", np.empty((0, 3), int)):
        weights[
            details["gallery_of"][ends].min(), details["gallery_of"][ends].max(), "picture"
        ] += 1
    names = details["galleries"]
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    points = np.stack([np.cos(angles), np.sin(angles)], 1)
    with section.figure(7, 4 + min(len(names), 40) / 12) as axes:
        for (a, b, kind), weight in weights.items():
            axes.plot(
                *points[[a, b]].T,
                color=_COLOURS[kind],
                linewidth=0.4 + np.log1p(weight) / 1.5,
                alpha=0.65,
            )
        for name, point, offset in zip(
            names[:_MAX_GALLERIES], points, details["offsets"], strict=False
        ):
            box = {
                "boxstyle": "round",
                "facecolor": "white",
                "edgecolor": BAD if np.isnan(offset) else "grey",
            }
            colour = BAD if np.isnan(offset) else "black"
            axes.text(*point, short(name), ha="center", va="center", bbox=box, color=colour)
        for kind, colour in _COLOURS.items():
            axes.plot([], [], color=colour, label=kind)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(xlim=(-1.2, 1.2), ylim=(-1.15, 1.15), aspect="equal")
        axes.axis("off")
    return section


def _peaks(details: Details) -> Section:
    section = Section(
        "Correlation peaks", "The least certain links first. The red mark is the lag that was used."
    )
    count = len(details["curves"])
    with section.figure(10, 1.9 * -(-count // 3) + 0.3, -(-count // 3), 3, squeeze=False) as grid:
        for n, axes in enumerate(grid.ravel()):
            if n >= count:
                axes.axis("off")
                continue
            link = details["curve_links"][n]
            colour = _COLOURS[details["link_kinds"][link]]
            axes.plot(details["curve_lags"][n], details["curves"][n], color=colour, linewidth=0.8)
            axes.plot(details["curve_peaks"][n], details["curves"][n].max() * 1.12, "v", color=BAD)
            axes.set_title(
                "\n".join(map(short, details["files"][details["links"][link]])), fontsize=8
            )
            axes.set(xlabel="lag in seconds", ylabel="z-score")
            axes.locator_params("x", nbins=4)
    return section


def _joins(run: Run) -> Iterator[Section]:
    """Yield a section for each time that photos tied one group of galleries to another, the least sure first."""
    details, folder = run.details, list_event(run.data).folder if run.data else None
    times = details["readings"] - details["offsets"][details["gallery_of"]]
    for n in np.argsort(details["join_confidences"], kind="stable")[:_MAX_JOINS]:
        pairs, curve = (
            details[key][details[key][:, 0] == n, 1:] for key in ("join_pairs", "join_support")
        )
        first, second = details["galleries"][details["gallery_of"][pairs[0]]]
        text = f"Confidence {details['join_confidences'][n]:.2f}. A sure offset has one tall peak, which is at 0."
        cards: list[Card] = []
        section = Section(f"The photos that tie {second} to {first}", text, cards=cards)
        with section.figure(10, 1.8) as axes:
            axes.vlines(curve[:, 0] / 3600, 0, curve[:, 1], color=INK)
            _squeeze(axes, 1)
            axes.set(
                ylabel="support", xlabel="hours from the lag that was chosen, squeezed far from 0"
            )
        for pair in pairs:
            names, gaps = details["files"][pair], abs(np.diff(times[pair]))
            images = [thumbnail(replace(run, data=folder).file(name)) for name in names]
            cards.append(
                Card(
                    " and ".join(names),
                    [f"{gap:.0f} s apart" for gap in gaps if np.isfinite(gap)],
                    images,
                )
            )
        yield section


def scale(run: Run, scores: Scores) -> Scale:
    known = [item["true_offset"] for item in scores.items if item["true_offset"] is not None]
    emax = scores.metrics["emax"]
    near = max(
        (sum(0 <= other - offset < 2 * emax for other in known) for offset in known), default=0
    )
    return Scale(
        ratio(len(known), len(scores.items)),
        ratio(near, len(scores.items)),
        "the best one offset for all",
    )


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    def first_photo(gallery: object) -> Path | None:
        folder = run.file(str(gallery))
        return next(iter(walk(folder, ENDINGS)), None) if folder and folder.is_dir() else None

    return [Card(f"Gallery {name}", images=[thumbnail(first_photo(name))]) for name in names]


def _or_na(seconds: float | None) -> float | str:
    return runs.NA if seconds is None else seconds


def sections(run: Run) -> Iterator[Section]:
    if missed := costliest(run.items.values())[:_MAX_GALLERIES]:
        rows = [
            (own["gallery"], _or_na(own["offset"]), own["true_offset"], own["lost"])
            for own in missed
        ]
        yield Section(
            "Where the points go",
            tables=[(("gallery", "offset", "true offset", "points lost"), rows)],
        )
    if run.details:
        yield _timelines(run.details)
        yield _graph(run.details)
        if "join_pairs" in run.details:
            yield from _joins(run)
        if len(run.details["curves"]):
            yield _peaks(run.details)
    if not run.scores:
        offsets = [(name, _or_na(seconds)) for name, seconds in runs.read_offsets(run.path).items()]
        yield Section("Offsets", tables=[(["gallery", "seconds"], offsets)])
