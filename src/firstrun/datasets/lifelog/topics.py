"""Lifelog topics, from the organisers' XML, from a user's YAML, or from one sentence."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from firstrun.config import read_yaml, yaml_mapping
from firstrun.datasets.lifelog.span_grammar import find_span, parse_span
from firstrun.datasets.lifelog.spans import Span
from firstrun.errors import FileError, InputError, abbreviated, quoted, suggestion
from firstrun.io import xmlfiles
from firstrun.io.checker import Checker
from firstrun.io.files import MB
from firstrun.io.terminal import warn

_RELATIVE = re.compile(
    r"\b(?:yesterday|(?:day|week|month|year)s? ago"
    r"|(?:last|this|past) (?:week(?:end)?|month|year|night|(?:mon|tues|wednes|thurs|fri|satur|sun)day))\b(?!'s)"
)
MAX_TOPICS, MAX_CHARACTERS, MAX_ENTRIES = 1000, 4000, 100
LAST_SOUGHT = 10**4  # without a topics file, missing topics are looked for up to this number
_EXAMPLE = "write a span such as `2016-08-15 to 2016-08-19, weekdays, 16:00 to 20:00`"
_TEXTS = ("id", "uid", "title", "adl", "context", "span", "description", "narrative")
_LISTS = ("prompts", "places", "hours", "exclude")
T = TypeVar("T")
_Fields = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Topic:
    """The texts no longer hold the span. The last three fields are a user's additions."""

    number: int
    name: str
    span: Span
    user: str = ""
    title: str = ""
    adl: str = ""
    context: str = ""
    description: str = ""
    narrative: str = ""
    prompts: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


def topic_number(text: str) -> int | None:
    """Return a topic's number. `T.001`, `001` and `1` are the same."""
    match = re.fullmatch(r"(?:T\.?)?0*([0-9]{1,9})(?:\.0)?", text.strip(), re.IGNORECASE)
    return int(match[1]) or None if match else None


def _parsed(parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(
            f"cannot understand the span in {quoted(text)}: {error}; {_EXAMPLE}"
        ) from None


def _topic(fields: _Fields) -> Topic:
    if any(
        len(values) > MAX_ENTRIES or sum(map(len, values)) > MAX_CHARACTERS
        for values in fields.values()
    ):
        raise ValueError(
            f"a field is over the limit of {MAX_CHARACTERS} characters or {MAX_ENTRIES} entries"
        )
    texts = {key: " ".join(fields.get(key, ())) for key in _TEXTS}
    if (number := topic_number(texts["id"])) is None:
        raise ValueError(f"a topic needs an id such as 1, 001 or T.001, not {quoted(texts['id'])}")
    names = [
        texts["title"],
        f"{texts['adl']} {texts['context']}".strip(),
        texts["description"],
        texts["narrative"],
    ]
    if not (name := next(filter(None, [*names, *fields.get("prompts", ())]), "")):
        raise ValueError(f"topic {number} has no text; give it a description")
    span = _parsed(parse_span, ", ".join(fields.get("hours", ()))) | _parsed(
        parse_span, texts["span"]
    )
    for key in (
        ("description", "context", "adl") if texts["description"] else ("title", "context", "adl")
    ):
        try:
            reading = _parsed(find_span, texts[key])
        except ValueError as error:
            if not texts["span"]:
                raise
            warn(f"topic {number}: only its `span` is used, since firstrun {error}")
            continue
        texts[key] = reading.rest
        span |= reading.span
        if not texts["span"] and (relative := _RELATIVE.search(reading.rest)):
            raise ValueError(f"{quoted(relative[0])} depends on when it is asked; {_EXAMPLE}")
        if reading.unused:
            words = abbreviated(map(quoted, reading.unused))
            warn(
                f"topic {number}: {words} in its {key} did not narrow the time; to narrow it, {_EXAMPLE}"
            )
    wording = {key: texts[key] for key in ("title", "adl", "context", "description", "narrative")}
    extras = {key: tuple(fields.get(key, ())) for key in ("prompts", "places", "exclude")}
    return Topic(number, name, span, texts["uid"].lower(), **wording, **extras)  # type: ignore[arg-type]


def from_query(sentence: str) -> Topic:
    try:
        return _topic({"id": ["1"], "description": [sentence.strip()]})
    except ValueError as error:
        raise InputError(f"--query: {error}") from None


def _xml_topics(path: Path) -> Iterator[tuple[int, _Fields]]:
    for element in xmlfiles.parse(path, 4 * MB).iter("*"):
        if xmlfiles.tag(element) == "topic":
            yield (
                element.sourceline,
                {key: [text] for key, text in xmlfiles.leaves(element).items() if key in _TEXTS},
            )


def _yaml_topics(path: Path) -> Iterator[tuple[int, _Fields]]:
    root = read_yaml(path)
    if root is not None and root.id == "mapping":
        root = yaml_mapping(path, root).get("topics", [None])[0]
    if root is None or root.id != "sequence":
        raise FileError(path, "expected a list of topics, each starting like `- id: 1`")
    for node in root.value:
        fields = {}
        for key, (value, line) in yaml_mapping(path, node).items():
            if key not in (*_TEXTS, *_LISTS):
                raise FileError(
                    path, f"unknown key {quoted(key)}; {suggestion(key, (*_TEXTS, *_LISTS))}", line
                )
            entries = value.value if value.id == "sequence" and key in _LISTS else [value]
            if any(entry.id != "scalar" for entry in entries):
                raise FileError(
                    path, f"{key} takes text; put quotes around text that holds a colon", line
                )
            fields[key] = [text for entry in entries if (text := " ".join(entry.value.split()))]
        yield node.start_mark.line + 1, fields


def read_topics(path: Path) -> list[Topic]:
    topics: dict[int, Topic] = {}
    for line, fields in (_yaml_topics if path.suffix.lower() in (".yaml", ".yml") else _xml_topics)(
        path
    ):
        try:
            topic = _topic(fields)
        except ValueError as error:
            raise FileError(path, str(error), line) from None
        if topics.setdefault(topic.number, topic) is not topic:
            raise FileError(
                path, f"topic {topic.number} is there twice; give each its own id", line
            )
        if len(topics) > MAX_TOPICS:
            raise FileError(path, f"holds more than {MAX_TOPICS} topics; split it", line)
    if not topics:
        raise FileError(path, "holds no <topic>; name the topics file")
    return sorted(topics.values(), key=lambda topic: topic.number)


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
            self.fault(
                line,
                f"the topic {quoted(text)} is not a plain integer; write {number}, here and below",
            )
        if number and wanted is not None and number not in wanted:
            self.fault(line, f"topic {number} is not in the topics file")
        return number
