"""Checking the topic numbers of a lifelog run."""

from collections.abc import Collection
from pathlib import Path

from firstrun.datasets.lifelog.topics import topic_number
from firstrun.errors import quoted
from firstrun.io.checker import Checker


class TopicChecker(Checker):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._respelled: set[str] = set()

    def topic(self, text: str, line: int, wanted: Collection[int] | None) -> int | None:
        number = topic_number(text)
        if number is None:
            self.fault(line, f"the topic {quoted(text)} is not a number")
        elif text != str(number) and text not in self._respelled:
            self._respelled.add(text)
            self.fault(line, f"the topic {quoted(text)} is not a plain integer; write {number}, here and below")
        if number and wanted is not None and number not in wanted:
            self.fault(line, f"topic {number} is not in the topics file")
        return number

    def every_topic(self, seen: Collection[int], wanted: Collection[int] | None) -> None:
        """Without --topics, topics must run from 1 with no gap."""
        self.complete(seen, range(1, min(max(seen, default=1), 10**4) + 1) if wanted is None else wanted, "topic")
