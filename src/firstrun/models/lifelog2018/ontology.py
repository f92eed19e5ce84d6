"""The built-in activities and settings, and finding them in a text."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path

import yaml

_USUALLY_STILL = {"transport": -2.0, "airplane": -2.0, "running": -1.0}
_SMALL_WORDS = r"(?: (?:a|an|the|my|his|her|their|some|to))?"


@dataclass(frozen=True, eq=False)
class Concept:
    """ontology.yaml explains the fields."""

    name: str
    kind: str
    words: Sequence[str]
    prompts: Sequence[str] = ()
    also: Sequence[str] = ()
    any: Sequence[str] = ()
    at: Mapping[str, float] = field(default_factory=dict)
    moving: Mapping[str, float] = field(default_factory=lambda: _USUALLY_STILL)
    hours: str = ""
    music: float = 0.0
    pulse: float = 0.0

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        phrases = (word.replace("*", r"\w*").replace(" ", f"{_SMALL_WORDS} ") for word in self.words)
        return re.compile(rf"\b(?:{'|'.join(sorted(phrases, key=len, reverse=True))})\b")


@cache
def _contents() -> dict:
    return yaml.safe_load(Path(__file__).with_name("ontology.yaml").read_bytes())


@cache
def concepts() -> list[Concept]:
    kinds = ("activities", "settings", "umbrellas")
    return [Concept(name, kind, **fields) for kind in kinds for name, fields in _contents()[kind].items()]


def useless_prompts() -> list[str]:
    return _contents()["useless"]


def plain_words(text: str) -> str:
    """In lower case, without accents or punctuation."""
    bare = "".join(
        letter for letter in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(letter)
    )
    return " ".join(re.findall(r"[^\W_]+", bare))


@lru_cache(4096)
def mentions(text: str) -> tuple[list[Concept], list[str]]:
    """The concepts in a text, and the words that call up none. `coffee shop` is a cafe, not a drink and a shop."""
    text = plain_words(text)
    found = [(match.span(), concept) for concept in concepts() for match in concept.pattern.finditer(text)]
    spans = {span for span, _ in found}

    def inside(start: int, end: int) -> bool:
        return any(a <= start and end <= b and (a, b) != (start, end) for a, b in spans)

    named = dict.fromkeys(
        concept for span, concept in sorted(found, key=lambda f: f[0]) if concept.hours or not inside(*span)
    )
    return list(named), [
        word[0] for word in re.finditer(r"\w+", text) if word.span() not in spans and not inside(*word.span())
    ]
