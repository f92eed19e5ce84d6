"""ADLT runs and truth: `topic,times,minutes`. A line of five asterisks ends the part that counts."""

from collections.abc import Collection, Mapping
from pathlib import Path

from firstrun.datasets.lifelog.topics import LAST_SOUGHT, TopicChecker, read_topics, topic_number
from firstrun.errors import Fault, quoted
from firstrun.io.tables import DelimitedFile
from firstrun.io.terminal import warn

FORM, END = "topic,times,minutes", "*****"
_NAMES = ("topic", "times|count|freq", "minute|duration")


def text(run: Mapping[int, tuple[int, int]]) -> str:
    for topic, answer in run.items():
        if 0 in answer:
            warn(
                f"topic {topic}: nothing was found; the evaluator refuses a zero, so the run says 1 instead"
            )
    return "".join(
        f"{topic},{max(times, 1)},{max(minutes, 1)}\n" for topic, (times, minutes) in run.items()
    )


def read_topic(
    table: DelimitedFile, text: str, line: int, known: Collection[int] | None = None
) -> int:
    if (topic := topic_number(text)) is None:
        raise table.error(line, f"the topic {quoted(text)} is not a number")
    table.refuse_key(topic, "topic", line, (), known)
    return topic


def read(path: Path, topics: Collection[int] | None = None) -> dict[int, tuple[int, int]]:
    """Return each topic's times and minutes."""
    table = DelimitedFile(
        path,
        FORM,
        ",",
        lambda row: len(row) == 3 and topic_number(row[0]) is not None,
        names=_NAMES,
    )
    run: dict[int, tuple[int, int]] = {}
    for line, fields in table.rows():
        if fields == [END]:
            break
        if len(fields) != 3:
            raise table.error(line, f"{len(fields)} field(s)")
        table.refuse_key(topic := read_topic(table, fields[0], line), "topic", line, run, topics)
        run[topic] = (
            table.whole(fields[1], "number of times", line),
            table.whole(fields[2], "number of minutes", line),
        )
    return run


def check(path: Path, data: Path | None = None, topics: Path | None = None) -> list[Fault]:
    checker, wanted = (
        TopicChecker(path),
        [topic.number for topic in read_topics(topics)] if topics else None,
    )
    seen: dict[int, int] = {}
    for line, (first, times, minutes) in checker.rows(",", FORM, (3,), END):
        if topic := checker.topic(first, line, wanted):
            checker.once(seen, topic, "topic", line)
        checker.whole(times, "number of times", line)
        checker.whole(minutes, "number of minutes", line)
    checker.complete(seen, wanted, "topic", LAST_SOUGHT)
    return checker.faults
