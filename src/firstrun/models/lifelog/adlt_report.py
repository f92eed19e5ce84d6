from collections.abc import Iterator

import numpy as np

from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.report.parts import BAD, Card, Run, Section, thumbnail

_SHOWN = 10


def _clock(slot: int) -> str:
    return f"{slot % MINUTES // 60:02}:{slot % 60:02}"


def sections(run: Run) -> Iterator[Section]:
    from matplotlib import colormaps

    answers, details = runs.read(run.path), run.details
    if not details:
        yield Section(
            "Answers", tables=[(["topic", "times", "minutes"], [(topic, *said) for topic, said in answers.items()])]
        )
        return
    items = {item["topic"]: item for item in run.scores.items} if run.scores else {}
    for n, topic in enumerate(details["topics"].tolist()):
        minutes, rows = details["minutes"][n].astype(float), np.flatnonzero(details["episodes"][:, 0] == topic)
        text = "Counted {} time(s) and {} minute(s). ".format(*answers.get(topic, (0, 0)))
        text += (
            "The truth is {true_times} and {true_minutes}, which scores {score:.3f}. ".format(**items[topic])
            if topic in items
            else ""
        )
        cards = [
            Card(
                f"{details['days'][first // MINUTES]} {_clock(first)} to {_clock(last)}",
                [f"{last - first + 1} minutes"],
                [thumbnail(run.file(photo))],
            )
            for (_, first, last), photo in zip(
                details["episodes"][rows[:_SHOWN]], details["photos"][rows[:_SHOWN]], strict=True
            )
        ]
        legend = "Blue is each minute's probability, red marks the counted episodes, and grey is outside the span."
        section = Section(
            f"Topic {topic}: {details['names'][n]}",
            f"{text}Understood as: {details['understood'][n]}. {legend}",
            cards=cards,
        )
        if days := np.flatnonzero(~np.isnan(minutes).all(1)).tolist():
            with section.figure(10, 0.7 + 0.24 * len(days)) as axes:
                shades = colormaps["Blues"].with_extremes(bad="#e6e6e6")
                axes.imshow(
                    minutes[days],
                    shades,
                    vmin=0,
                    vmax=1,
                    aspect="auto",
                    interpolation="antialiased",
                    extent=(0, 24, len(days), 0),
                )
                for _, first, last in details["episodes"][rows]:
                    axes.barh(
                        days.index(first // MINUTES) + 0.85,
                        (last - first + 1) / 60,
                        0.3,
                        first % MINUTES / 60,
                        color=BAD,
                    )
                axes.set_yticks(np.arange(len(days)) + 0.5, details["days"][days])
                axes.set(xticks=range(0, 25, 2), xlim=(0, 24), ylim=(len(days), 0), xlabel="local hour")
        yield section
