"""LMRT runs: `topic,image id,confidence`, where the order of the lines is the ranking. And LMRT truth."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from firstrun.datasets.lifelog.adlt_runs import read_topic
from firstrun.datasets.lifelog.records import read_ids
from firstrun.datasets.lifelog.topics import LAST_SOUGHT, TopicChecker, read_topics, topic_number
from firstrun.errors import Fault, FileError, quoted
from firstrun.io.tables import DelimitedFile, as_number, as_whole
from firstrun.io.terminal import warn

FORM, LEAST, LISTED = "topic,image id,confidence", 10, 50
_RISING = (
    "confidences rise within a topic; the order of the lines is the ranking, not the confidence"
)
_ID = re.compile(r"u[0-9]+_[0-9]{4}-[0-9]{2}-[0-9]{2}_[0-9]{6}(_[0-9]+)?")


def text(run: Mapping[int, Sequence[tuple[str, float]]]) -> str:
    return "".join(
        f"{topic},{image},{confidence:.6f}\n"
        for topic, ranked in run.items()
        for image, confidence in ranked
    )


def _is_data(row: list[str]) -> bool:
    return len(row) == 3 and topic_number(row[0]) is not None and as_number(row[2]) is not None


def read(path: Path, topics: Collection[int] | None = None) -> dict[int, list[str]]:
    """Return each topic's image ids, best first."""
    table = DelimitedFile(
        path, FORM, ",", _is_data, names=("topic", "image|picture|photo", "conf|score")
    )
    run: dict[int, dict[str, str]] = defaultdict(dict)
    last: dict[int, float] = {}
    rising = []
    for line, (first, image, written) in table.rows(3, 3):
        topic, confidence = read_topic(table, first, line, topics), as_number(written)
        if confidence is None:
            raise table.error(line, f"the confidence {quoted(written)} is not a number")
        if image.lower() in run[topic]:
            raise FileError(path, f"topic {topic} lists {quoted(image)} twice; keep one line", line)
        if confidence > last.get(topic, confidence):
            rising.append(line)
        run[topic][image.lower()], last[topic] = image, confidence
    if rising:
        warn(f"{path}, line {rising[0]}: {_RISING}")
    return {topic: list(images.values()) for topic, images in run.items()}


def read_truth(path: Path) -> dict[int, dict[str, set[int]]]:
    """Return, for each topic, the clusters of each relevant picture."""
    form, names = "topic, image id, cluster", ("topic", "image|picture|photo", "cluster")
    table = DelimitedFile(
        path, form, ",", lambda row: _is_data(row) and as_whole(row[1]) is None, names=names
    )
    truth: dict[int, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for line, (first, image, cluster) in table.rows(3, 3):
        truth[read_topic(table, first, line)][image.lower()].add(
            table.whole(cluster, "cluster", line)
        )
    return {topic: dict(images) for topic, images in truth.items()}


def read_clusters(path: Path) -> dict[int, set[int]]:
    def is_data(row: list[str]) -> bool:
        return len(row) > 1 and topic_number(row[0]) is not None and as_whole(row[1]) is not None

    table = DelimitedFile(
        path, "topic, cluster, tag", ",", is_data, names=("topic", "cluster", "tag|name")
    )
    clusters = defaultdict(set)
    for line, (first, cluster, *_) in table.rows(2):
        clusters[read_topic(table, first, line)].add(table.whole(cluster, "cluster", line))
    return dict(clusters)


def _id_fault(image: str, known: Collection[str] | None) -> str | None:
    match = _ID.fullmatch(image)
    if (match and match[1]) if known is None else image in known:
        return None
    if match and not match[1]:
        return f"the image id {image} lacks its suffix, as in {image}_1"
    return f"{quoted(image)} is not an image id " + (
        "like u1_2016-08-15_050835_1" if known is None else "of the collection"
    )


def check(path: Path, data: Path | None = None, topics: Path | None = None) -> list[Fault]:
    checker, wanted = (
        TopicChecker(path),
        [topic.number for topic in read_topics(topics)] if topics else None,
    )
    known = read_ids(data) if data else None
    valid: dict[int, dict[str, int]] = {}
    last: dict[int, float] = {}
    unsorted = False
    for line, (first, image, written) in checker.rows(",", FORM, (3,)):
        topic, confidence = (
            checker.topic(first, line, wanted),
            checker.number(written, "confidence", line),
        )
        if confidence is not None and not 0 <= confidence <= 1:
            checker.fault(line, f"the confidence {written} is not between 0 and 1")
        if cause := _id_fault(image, known):
            checker.fault(line, cause)
        if topic:
            seen = valid.setdefault(topic, {})
            if not cause:
                checker.once(seen, image, f"in topic {topic}, image", line)
            unsorted |= (confidence or 0) > last.get(topic, 1)
            last[topic] = confidence or 0
    for topic, seen in valid.items():
        if len(seen) < LEAST:
            checker.fault(
                None,
                f"topic {topic} has {len(seen)} distinct valid image ids, and needs at least {LEAST}",
            )
    checker.complete(valid, wanted, "topic", LAST_SOUGHT)
    if unsorted and not checker.faults:
        warn(f"{path}: {_RISING}")
    return checker.faults
