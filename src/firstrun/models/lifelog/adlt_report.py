"""The ADLT page: each topic's minutes over the days, the costliest topic first."""

from collections.abc import Iterator
from statistics import median_low

import numpy as np

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.adlt_scoring import closeness, score
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.scores import Scores
from firstrun.report.parts import BAD, Card, Item, Run, Scale, Section, costliest, thumbnail

_SHOWN = 10
_LEGEND = "Blue is each minute's probability, red marks the counted episodes, and grey is outside the span."


def _clock(slot: int) -> str:
    return f"{slot % MINUTES // 60:02}:{slot % 60:02}"


def by_day(first: int, last: int) -> Iterator[tuple[int, int, int]]:
    """An episode cut at each midnight: the day, the first minute within it, and how many minutes."""
    for day in range(first // MINUTES, last // MINUTES + 1):
        start = max(first, day * MINUTES)
        yield day, start % MINUTES, min(last + 1, (day + 1) * MINUTES) - start


def _draw(section: Section, minutes: np.ndarray, episodes: np.ndarray, dates: np.ndarray) -> None:
    from matplotlib import colormaps

    if not (days := np.flatnonzero(~np.isnan(minutes).all(1)).tolist()):
        return
    with section.figure(10, 0.7 + 0.3 * len(days)) as axes:
        shades = colormaps["Blues"].with_extremes(bad="#e6e6e6")
        axes.imshow(
            minutes[days], shades, vmin=0, vmax=1, aspect="auto", extent=(0, 24, len(days), 0), interpolation="nearest"
        )
        axes.hlines(range(1, len(days)), 0, 24, "white", linewidth=2)
        for _, first, last in episodes:
            for day, start, length in by_day(first, last):
                if day in days:
                    axes.barh(days.index(day) + 0.5, length / 60, 0.3, start / 60, color=BAD)
        axes.set_yticks(np.arange(len(days)) + 0.5, dates[days])
        axes.set(xticks=range(0, 25, 2), xlim=(0, 24), ylim=(len(days), 0), xlabel="local hour")


def _topic(run: Run, row: int, said: tuple[int, int], item: Item | None) -> Section:
    details = run.details
    own = details["episodes"][:, 0] == details["topics"][row]
    episodes, photos = details["episodes"][own], details["photos"][own]
    text = "Counted {} time(s) and {} minute(s). ".format(*said)
    if not len(episodes):
        text = "No episode was found. The run says {} time(s) and {} minute(s), since it may not say 0. ".format(*said)
    if item:
        text += "The truth is {true_times} and {true_minutes}, which scores {score:.3f}. ".format(**item)
    cards = []
    for (_, first, last), photo in zip(episodes[:_SHOWN], photos, strict=False):
        when = f"{details['days'][first // MINUTES]} {_clock(first)} to {_clock(last)}"
        cards.append(Card(when, [f"{last - first + 1} minutes"], [thumbnail(run.file(photo))]))
    title = f"Topic {details['topics'][row]}: {details['names'][row]}"
    section = Section(title, f"{text}Understood as: {details['understood'][row]}. {_LEGEND}", cards=cards)
    _draw(section, details["minutes"][row].astype(float), episodes, details["days"])
    return section


def scale(run: Run, scores: Scores) -> Scale:
    truth = {item["topic"]: (item["true_times"], item["true_minutes"]) for item in scores.items}
    times, minutes = map(median_low, zip(*truth.values(), strict=True))
    trivial = score(dict.fromkeys(truth, (times, minutes)), truth).score
    return Scale(1.0, trivial, f"the median of {times} times and {minutes} minutes for every topic")


def sections(run: Run) -> Iterator[Section]:
    answers, items = runs.read(run.path), run.scores.items if run.scores else []

    def lost_on(item: Item, half: str) -> float:
        earned = 0.0 if item[half] is None else closeness(item[half], item[f"true_{half}"])
        return (1 - earned) / 2 / len(items)

    if missed := costliest(items):
        losses = [(item["topic"], item["lost"], lost_on(item, "times"), lost_on(item, "minutes")) for item in missed]
        yield Section("Where the points go", tables=[(("topic", "points lost", "on times", "on minutes"), losses)])
    if not run.details:
        rows = [(topic, *said) for topic, said in answers.items()]
        yield Section("Answers", tables=[(("topic", "times", "minutes"), rows)])
        return
    by_topic, topics = {item["topic"]: item for item in items}, run.details["topics"].tolist()
    for topic in sorted(topics, key=lambda topic: -by_topic.get(topic, {}).get("lost", 0)):
        yield _topic(run, topics.index(topic), answers.get(topic, (0, 0)), by_topic.get(topic))
