"""LMRT topics and truth for the demo collection."""

from pathlib import Path

import numpy as np

from firstrun.datasets.benchmark import Demo
from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.lifelog.demo import ACTIVITIES, LABELLED_DAYS, make_collection, write_topics
from firstrun.io.files import write_text


def make(folder: Path) -> Demo:
    episodes, labels = make_collection(folder)
    asked = [
        {"title": name.title(), "description": f"Find the moments when I was {name} on weekend days."}
        for name in ACTIVITIES
    ]
    topics, numbers = write_topics(folder / "topics.xml", asked), {name: n for n, name in enumerate(ACTIVITIES, 1)}
    later = [episode for episode in episodes if episode.day >= LABELLED_DAYS]
    lines = (f"{numbers[e.activity]}, {image}, {cluster}\n" for cluster, e in enumerate(later, 1) for image in e.ids)
    write_text(folder / "gt.txt", "".join(lines))
    drawn = np.random.default_rng(0).permutation([image for episode in later for image in episode.ids])[: runs.LISTED]
    blind = runs.text({n: [(image, 0.5) for image in drawn] for n in numbers.values()})
    options = {"train": {"labels": labels}, "predict": {"topics": topics}, "check": {"topics": topics}}
    return Demo(folder, folder, folder / "gt.txt", {".csv": blind}, options)
