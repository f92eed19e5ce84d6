"""The ADLT page: each topic's minutes over the days, the costliest topic first."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.adlt_scoring import closeness, score
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.scores import Scores
from firstrun.models.lifelog.lmrt_report import cards as cards
from firstrun.report.parts import BAD, Card, Item, Run, Scale, Section, costliest, short, thumbnail

_SHOWN = 10
_LEGEND = (
    "Each day's strip has, from the top: the place and the movement, if there is a log; each minute's probability, "
    "in blue; and the counted episodes, in red. Grey is outside the span."
)
_NAMED, _MAX_DAYS = 8, 60


def _clock(slot: int) -> str:
    return f"{slot % MINUTES // 60:02}:{slot % 60:02}"


def _draw(
    section: Section, minutes: np.ndarray, episodes: np.ndarray, details: Mapping[str, np.ndarray]
) -> None:
    days = np.flatnonzero(~np.isnan(minutes).all(1))
    if not len(
        days := np.sort(days[np.argsort(-np.nansum(minutes[days], 1), kind="stable")[:_MAX_DAYS]])
    ):
        return
    bands, legend, busy = [], [], np.nan_to_num(minutes[days]) > 0
    for kind, palette in {"place": "Set2", "movement": "Dark2"}.items():
        if kind in details and (codes := details[kind][days]).any():
            counts = np.bincount(codes.ravel())[1:]
            colours = np.tile(to_rgba("#bbbbbb"), (len(counts) + 1, 1))
            colours[0], busy = 1, busy | (codes > 0)
            for n, code in enumerate(
                np.argsort(-counts)[: min(_NAMED - 1, np.count_nonzero(counts))] + 1
            ):
                colours[code] = colormaps[palette](n)
                legend.append(
                    Patch(
                        color=colours[code],
                        label=f"{kind}: {short(details[f'{kind}_names'][code])}",
                    )
                )
            bands.append(colours[codes])
    counted = np.zeros(minutes.size, bool)
    for _, first, last in episodes:
        counted[first : last + 1] = True
    counted = (counted.reshape(minutes.shape) & ~np.isnan(minutes))[days, :, None]
    bands += [colormaps["Blues"].with_extremes(bad="#e6e6e6")(minutes[days])] * 2
    bands += [np.where(counted, to_rgba(BAD), 1), np.ones_like(bands[-1])]
    hours = np.flatnonzero(busy.any(0)) // 60 if busy.any() else np.array([0, 23])
    with section.figure(10, 0.8 + 0.1 * len(bands) * len(days) + 0.07 * len(legend)) as axes:
        strips = np.stack(bands, 1).reshape(-1, MINUTES, 4)
        axes.imshow(strips, aspect="auto", extent=(0, 24, len(days), 0), interpolation="nearest")
        axes.set_yticks(np.arange(len(days)) + 0.45, details["days"][days])
        axes.set(xticks=range(25), xlim=(hours[0], hours[-1] + 1), xlabel="local hour")
        if legend:
            axes.figure.legend(handles=legend, loc="outside lower center", ncols=4, frameon=False)


def _topic(run: Run, row: int, said: tuple[int, int], item: Item | None) -> Section:
    details = run.details
    own = details["episodes"][:, 0] == details["topics"][row]
    episodes, photos = details["episodes"][own], details["photos"][own]
    text = "Counted {} time(s) and {} minute(s). ".format(*said)
    if not len(episodes):
        text = "No episode was found. The run says {} time(s) and {} minute(s), since it may not say 0. ".format(
            *said
        )
    if item:
        text += "The truth is {true_times} and {true_minutes}, which scores {score:.3f}. ".format(
            **item
        )
    cards = []
    for (_, first, last), photo in zip(episodes[:_SHOWN], photos, strict=False):
        when = f"{details['days'][first // MINUTES]} {_clock(first)} to {_clock(last)}"
        cards.append(Card(when, [f"{last - first + 1} minutes"], [thumbnail(run.file(photo))]))
    title = f"Topic {details['topics'][row]}: {details['names'][row]}"
    section = Section(
        title, f"{text}Understood as: {details['understood'][row]}. {_LEGEND}", cards=cards
    )
    _draw(section, details["minutes"][row].astype(float), episodes, details)
    return section


def scale(run: Run, scores: Scores) -> Scale:
    truth = {item["topic"]: (item["true_times"], item["true_minutes"]) for item in scores.items}
    # Each half of the score peaks at one of the true values.
    halves = zip(*truth.values(), strict=True)
    times, minutes = (
        max(own, key=lambda said: sum(closeness(said, true) for true in own)) for own in halves
    )
    trivial = score(dict.fromkeys(truth, (times, minutes)), truth).score
    return Scale(1.0, trivial, f"{times} time(s) and {minutes} minutes for every topic")


def sections(run: Run) -> Iterator[Section]:
    answers, items = runs.read(run.path), run.items.values()

    def lost_on(item: Item, half: str) -> float:
        earned = 0.0 if item[half] is None else closeness(item[half], item[f"true_{half}"])
        return (1 - earned) / 2 / len(items)

    if missed := costliest(items):
        losses = [
            (item["topic"], item["lost"], lost_on(item, "times"), lost_on(item, "minutes"))
            for item in missed
        ]
        yield Section(
            "Where the points go",
            tables=[(("topic", "points lost", "on times", "on minutes"), losses)],
        )
    if not run.details:
        rows = [(topic, *said) for topic, said in answers.items()]
        yield Section("Answers", tables=[(("topic", "times", "minutes"), rows)])
        return
    topics = run.details["topics"].tolist()
    for topic in sorted(topics, key=lambda topic: -run.items.get(topic, {}).get("lost", 0)):
        yield _topic(run, topics.index(topic), answers.get(topic, (0, 0)), run.items.get(topic))
