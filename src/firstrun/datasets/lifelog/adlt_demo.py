"""ADLT topics and truth for the demo collection."""

from pathlib import Path

from firstrun.datasets.benchmark import Demo
from firstrun.datasets.lifelog import adlt_runs as runs
from firstrun.datasets.lifelog.demo import ACTIVITIES, LABELLED_DAYS, make_collection, write_topics
from firstrun.io.files import write_text


def make(folder: Path) -> Demo:
    episodes, labels = make_collection(folder)
    topics = {}
    for part, span, later in (("dev", "2016-08-18 to 2016-08-19", False), ("test", "Weekends", True)):
        topics[part] = write_topics(folder / part / "topics.xml", [{"adl": name, "span": span} for name in ACTIVITIES])
        counted = [
            [e.minutes for e in episodes if e.activity == name and (e.day >= LABELLED_DAYS) == later]
            for name in ACTIVITIES
        ]
        write_text(
            folder / part / "gt.txt", runs.text({n: (len(some), sum(some)) for n, some in enumerate(counted, 1)})
        )
    blind = runs.text(dict.fromkeys(range(1, len(ACTIVITIES) + 1), (2, 60)))  # Once a day, for half an hour.
    training = {"topics": topics["dev"], "truth": folder / "dev/gt.txt", "labels": labels}
    options = {"train": training, "predict": {"topics": topics["test"]}, "check": {"topics": topics["test"]}}
    return Demo(folder, folder, folder / "test/gt.txt", {".csv": blind}, options)
