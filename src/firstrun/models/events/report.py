from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from firstrun.datasets.events import runs
from firstrun.report.parts import BAD, GOOD, INK, Run, Section, short

_COLOURS = {"sound": INK, "motion": GOOD, "picture": "#d98a1f"}
_MOST_GALLERIES = 200
Details = Mapping[str, np.ndarray]


def _timelines(details: Details) -> Section:
    section = Section(
        "Before and after", "Each mark is a file, coloured by its sub-event. Galleries that are NA have no place after."
    )
    names, gallery = details["galleries"][:_MOST_GALLERIES], details["gallery_of"]
    after = details["readings"] - details["offsets"][gallery]
    if np.isnan(after).all():
        return Section(section.title, "No file has a capture time.")
    zero = np.nanmin(after)
    with section.figure(10, 1.3 + 0.24 * len(names), 1, 2, sharey=True) as (left, right):
        for axes, times, title in (
            (left, details["readings"], "by each gallery's own clock"),
            (right, after, "corrected"),
        ):
            axes.scatter(
                (times - zero) / 3600, gallery, 60, details["clusters"] % 10, "|", "tab10", vmin=0, vmax=9, linewidths=2
            )
            axes.set(title=title, xlabel="hours")
        if np.nanmax(abs(details["readings"] - zero)) > 5 * max(np.nanmax(after) - zero, 3600):
            left.set_xscale("symlog", linthresh=max(1, (np.nanmax(after) - zero) / 3600))
            left.xaxis.set_major_formatter("{x:g}")
            left.xaxis.get_major_locator().set_params(numticks=7)
            left.set_xlabel("hours, squeezed far from 0")
        left.set_yticks(range(len(names)), map(short, names))
        left.set_ylim(len(names) - 0.5, -0.5)
    return section


def _graph(details: Details) -> Section:
    section = Section("The graph of evidence", "A line is thicker the more its matches weigh. Red galleries are NA.")
    weights: dict[tuple[int, int, str], float] = defaultdict(float)
    for ends, kind, odds in zip(
        details["gallery_of"][details["links"]], details["link_kinds"], details["link_odds"], strict=True
    ):
        weights[min(ends), max(ends), str(kind)] += odds
    names = details["galleries"]
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(names)) / len(names)
    points = np.stack([np.cos(angles), np.sin(angles)], 1)
    with section.figure(7, 4 + min(len(names), 40) / 12) as axes:
        for (a, b, kind), weight in weights.items():
            axes.plot(*points[[a, b]].T, color=_COLOURS[kind], linewidth=0.4 + np.log1p(weight) / 1.5, alpha=0.65)
        for name, point, offset in zip(names[:_MOST_GALLERIES], points, details["offsets"], strict=False):
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": BAD if np.isnan(offset) else "grey"}
            axes.text(
                *point, short(name), ha="center", va="center", bbox=box, color=BAD if np.isnan(offset) else "black"
            )
        for kind, colour in _COLOURS.items():
            axes.plot([], [], color=colour, label=kind)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.set(xlim=(-1.2, 1.2), ylim=(-1.15, 1.15), aspect="equal")
        axes.axis("off")
    return section


def _peaks(details: Details) -> Section:
    section = Section("Correlation peaks", "The least certain links first. The red mark is the lag that was used.")
    count = len(details["curves"])
    with section.figure(10, 1.7 * -(-count // 3) + 0.3, -(-count // 3), 3, squeeze=False) as grid:
        for n, axes in enumerate(grid.ravel()):
            if n >= count:
                axes.axis("off")
                continue
            link = details["curve_links"][n]
            axes.plot(
                details["curve_lags"][n],
                details["curves"][n],
                color=_COLOURS[details["link_kinds"][link]],
                linewidth=0.8,
            )
            axes.plot(details["curve_peaks"][n], details["curves"][n].max() * 1.12, "v", color=BAD)
            axes.set_title(" and ".join(map(short, details["files"][details["links"][link]])), fontsize=8)
            axes.set(xlabel="lag in seconds", ylabel="z-score")
    return section


def sections(run: Run) -> Iterator[Section]:
    if run.details:
        yield _timelines(run.details)
        yield _graph(run.details)
        if len(run.details["curves"]):
            yield _peaks(run.details)
    if not run.scores:
        offsets = [
            (name, runs.NA if seconds is None else seconds) for name, seconds in runs.read_offsets(run.path).items()
        ]
        yield Section("Offsets", tables=[(["gallery", "seconds"], offsets)])
