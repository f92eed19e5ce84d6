"""What a topic asks for, in terms of the ontology and of its own words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from firstrun.datasets.topics import Topic
from firstrun.models.lifelog2018.ontology import Concept, concepts, mentions, plain_words

_OPENING = re.compile(
    r"^(?:find|show|retrieve|list|count|how (?:many|often|long)|when)\b.*?"
    r"\b(?:i|the user|user|the lifelogger|lifelogger|u1|he|she)\b"
    r"(?: (?:was|am|is|were|had been|have been|has been|did))?"
    r"|^(?:find|show|retrieve|list)\b(?: (?:me|all|the|any|moment\(s\)|moments?|pictures?|photos?|times?|of|with))*"
)
_DENIAL = re.compile(r"\(?\b(?:but not|not|exclud\w+|except(?: for)?|without|other than|apart from)\b([^.,;()]*)\)?")
_IRRELEVANT = re.compile(r"\b(?:is|are|would|will|do|does) not (?:be )?(?:considered |regarded as )?(?:relevant|count)")
_EMPTY_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the my his her their our some any all other own of in on at to into onto from by for with and or but as
        i me he she user was were am is are be been being had have having has do doing did go going gone went take
        taking took use using used get getting spend spending spent sit sitting stand standing look looking watch
        watching when where which while that this it there time times moment moments s etc environment area place
        places room inside indoors around along through down up out about food something someone people person group
        day days""",
    )
)


@dataclass(frozen=True)
class Query:
    """A picture should show any of the `activities`, in any of the `settings`, and none of the `excluded`.

    `conditions` add only a place or a time of day. `own_words` are those that the ontology has no concept for.
    """

    topic: Topic
    sentence: str
    activities: list[Concept]
    settings: list[Concept]
    conditions: list[Concept]
    own_words: list[str]
    excluded: list[Concept]
    excluded_phrases: list[str]

    @property
    def prompts(self) -> list[str]:
        if self.topic.prompts:
            return list(self.topic.prompts)
        return [f"a photo of {self.sentence}.", f"a first-person view: {self.sentence}."]

    def __str__(self) -> str:
        def names(some: Sequence[Concept]) -> str:
            return " or ".join(concept.name for concept in some)

        parts = {
            "activity": names(self.activities),
            "setting": names(self.settings),
            "also": ", ".join([*(concept.name for concept in self.conditions), *self.topic.places]),
            "own words": " ".join(self.own_words),
            "not": " or ".join([*(concept.name for concept in self.excluded), *self.excluded_phrases]),
        }
        return "; ".join(f"{label}: {text}" for label, text in parts.items() if text) or "its own words"


def _of_kind(kind: str, named: Sequence[Concept]) -> list[Concept]:
    exact = [concept for concept in named if concept.kind == kind]
    covered = {name for concept in exact or named for name in (concept.name, *concept.any)}
    return [concept for concept in concepts() if concept.kind == kind and concept.name in covered]


def interpret(topic: Topic) -> Query:
    texts = [
        f"{topic.adl} {topic.context}" if not _DENIAL.match(topic.adl.lower()) else f"{topic.adl}, {topic.context}"
    ]
    texts += [topic.description or topic.title or ("" if topic.adl else topic.narrative)]
    texts = [_OPENING.sub("", text.lower().strip()) for text in texts]
    denied = [*topic.exclude, *(phrase for text in texts for phrase in _DENIAL.findall(text))]
    # A clause such as "excluding meetings in the office" denies only what the topic does not ask for elsewhere.
    fields, description = (" ".join(_DENIAL.sub("", text).split()).strip(" .,?") for text in texts)
    sentence = description if len(description) > len(fields) else fields
    named, rest = mentions(f"{fields}. {description}")
    if not named and topic.description:
        named = mentions(topic.title)[0]
    activities, settings = _of_kind("activities", named), _of_kind("settings", named)
    doubts = [part for part in re.split(r"[.;]", topic.narrative.lower()) if _IRRELEVANT.search(part)]
    wanted = {*named, *activities, *settings}
    excluded = [concept for phrase in denied for concept in mentions(phrase)[0] if concept not in wanted]
    for doubt in doubts:
        # In "eating at home is not relevant" the activity is what is ruled out, not the place that comes with it.
        subject = [concept for concept in mentions(doubt)[0] if concept.kind == "activities"]
        excluded += [concept for concept in subject if not wanted & {*subject}]
    return Query(
        topic=topic,
        sentence=sentence or topic.name.lower(),
        activities=activities,
        settings=settings,
        conditions=[concept for concept in named if concept.kind == "umbrellas" and (concept.at or concept.hours)],
        own_words=list(dict.fromkeys(word for word in rest if word not in _EMPTY_WORDS and not word.isdigit())),
        excluded=list(dict.fromkeys(excluded)),
        excluded_phrases=list(dict.fromkeys(plain_words(p) for p in denied if plain_words(p) and not mentions(p)[0])),
    )
