"""Four days of four activities. With no download there is no image-text model, so the first two days are labelled."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.lifelog import adlt_runs, lmrt_runs
from firstrun.io.files import write_text

SIZE, FIRST_DAY, DAYS, LABELLED_DAYS = (64, 48), datetime(2016, 8, 18), 4, 2
# Cooking and television share a place, so that the logs alone cannot tell them apart.
ACTIVITIES = {
    "cooking": ("Home", ""),
    "watching tv": ("Home", ""),
    "driving": ("", "transport"),
    "working": ("Work", ""),
}


@dataclass(frozen=True)
class Episode:
    activity: str
    day: int
    minutes: int
    ids: list[str]  # Of its useful pictures.


def _day(
    folder: Path, day: int, generator: np.random.Generator, episodes: list[Episode]
) -> Iterator[str]:
    date, minute = FIRST_DAY + timedelta(day), 8 * 60
    yield f"<day><date>{date:%Y-%m-%d}</date><minutes>"
    for activity in (
        "cooking",
        "watching tv",
        "driving",
        "working",
        "driving",
        "cooking",
        "watching tv",
    ):
        place, movement = ACTIVITIES[activity]
        episodes.append(episode := Episode(activity, day, int(generator.integers(6, 13)), []))
        for n in range(episode.minutes):
            utc, inner = (
                date + timedelta(minutes=minute + n - 60, seconds=20),
                0 < n < episode.minutes - 1,
            )
            images, luck = "", generator.random() if inner else 1
            if luck > 0.1:  # The others have no picture, and the next few a dark one.
                identifier, path = (
                    f"u1_{utc:%Y-%m-%d_%H%M%S}_1",
                    f"u1/{date:%Y-%m-%d}/{utc:%Y%m%d_%H%M%S}_000.jpg",
                )
                pixels = drawing.scene(
                    SIZE, list(ACTIVITIES).index(activity), len(ACTIVITIES), generator
                )
                drawing.save(folder / path, pixels * (1 if luck > 0.2 else 0.03), generator)
                episode.ids.extend([identifier] if luck > 0.2 else [])
                images = f"<images><image><image-id>{identifier}</image-id><image-path>{path}</image-path></image></images>"
            logs = (
                f"<location><name>{place}</name></location>"
                if place
                else f"<activity>{movement}</activity>"
            )
            yield f'<minute id="{minute + n}">{logs}{images}</minute>'
        minute += episode.minutes + (
            0 if activity == "cooking" else int(generator.integers(30, 150))
        )
    yield "</minutes></day>"


def make_collection(folder: Path) -> tuple[list[Episode], Path]:
    """Return the episodes, and the file of labelled pictures."""
    generator, episodes = np.random.default_rng(0), list[Episode]()
    days = "\n".join(line for day in range(DAYS) for line in _day(folder, day, generator, episodes))
    write_text(
        folder / "metadata.xml", f'<users><user id="u1"><days>\n{days}\n</days></user></users>\n'
    )
    labelled = (
        f"{image},{e.activity}\n" for e in episodes if e.day < LABELLED_DAYS for image in e.ids
    )
    write_text(folder / "labels.csv", "".join(labelled))
    return episodes, folder / "labels.csv"


def write_topics(path: Path, topics: list[dict[str, str]]) -> Path:
    lines = [
        f"<topic><id>{n:03}</id>{''.join(f'<{tag}>{text}</{tag}>' for tag, text in topic.items())}</topic>\n"
        for n, topic in enumerate(topics, 1)
    ]
    write_text(path, f"<topics>\n{''.join(lines)}</topics>\n")
    return path


def make_adlt(folder: Path) -> Demo:
    episodes, labels = make_collection(folder)
    topics = {}
    for part, span, later in (
        ("dev", "2016-08-18 to 2016-08-19", False),
        ("test", "Weekends", True),
    ):
        topics[part] = write_topics(
            folder / part / "topics.xml", [{"adl": name, "span": span} for name in ACTIVITIES]
        )
        counted = [
            [
                e.minutes
                for e in episodes
                if e.activity == name and (e.day >= LABELLED_DAYS) == later
            ]
            for name in ACTIVITIES
        ]
        write_text(
            folder / part / "gt.txt",
            adlt_runs.text({n: (len(some), sum(some)) for n, some in enumerate(counted, 1)}),
        )
    blind = adlt_runs.text(
        dict.fromkeys(range(1, len(ACTIVITIES) + 1), (2, 60))
    )  # Once a day, for half an hour.
    training = {"topics": topics["dev"], "truth": folder / "dev/gt.txt", "labels": labels}
    options = {
        "train": training,
        "predict": {"topics": topics["test"]},
        "check": {"topics": topics["test"]},
    }
    return Demo(folder, folder, folder / "test/gt.txt", {".csv": blind}, options)


def make_lmrt(folder: Path) -> Demo:
    episodes, labels = make_collection(folder)
    asked = [
        {
            "title": name.title(),
            "description": f"Find the moments when I was {name} on weekend days.",
        }
        for name in ACTIVITIES
    ]
    topics, numbers = (
        write_topics(folder / "topics.xml", asked),
        {name: n for n, name in enumerate(ACTIVITIES, 1)},
    )
    later = [episode for episode in episodes if episode.day >= LABELLED_DAYS]
    lines = (
        f"{numbers[e.activity]}, {image}, {cluster}\n"
        for cluster, e in enumerate(later, 1)
        for image in e.ids
    )
    write_text(folder / "gt.txt", "".join(lines))
    drawn = np.random.default_rng(0).permutation(
        [image for episode in later for image in episode.ids]
    )[: lmrt_runs.LISTED]
    blind = lmrt_runs.text({n: [(image, 0.5) for image in drawn] for n in numbers.values()})
    options = {
        "train": {"labels": labels},
        "predict": {"topics": topics},
        "check": {"topics": topics},
    }
    return Demo(folder, folder, folder / "gt.txt", {".csv": blind}, options)
