"""A topic's own words as prompts. Only the request ("Find the moments when I was") and the denials are taken out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from firstrun.datasets.lifelog.topics import Topic
from firstrun.models.lifelog.settings import PROMPT

_REQUEST = re.compile(
    r"^(?:(?:find|show|retrieve|list|count|i am looking for|i'm looking for)\b"
    r"(?: (?:me|all|the|any|moment\(s\)|moments?|pictures?|photos?|times?|of|with)(?= ))*|(?=when |how ))"
    r"(?: ?(?:when|where|in which|how many times|how often|how long|and|did|was)(?= ))*"
    r"(?: (?:i|the user|the lifelogger|u1)(?: (?:was|am|is|see))?(?= ))?"
)
# A denial ends at a mark, or where the sentence goes on to say where: "without my laptop in a cafe".
_DENIAL = re.compile(
    r"\(?(?<![\w-])(?:(?:but )?not(?! only)|exclud\w+|except(?: for)?|without|other than|apart from"
    r"|(?:with|and|but) no(?! (?:\w+ )?signs?\b)) "
    r"(\w[^.,;()]*?)(?:\)|(?= (?:in|at|on|while|when) )|(?=[.,;(?]|$))"
)
_ABSENCE = re.compile(
    r"\(?(?:without|\w+ no) "
)  # Of a thing. "Not in a bathroom" names another scene.
_NOBODY = re.compile(
    r"\b(?:with|and) (?:nobody|no[ -]one)(?: else)?(?: (?:around|in it|in sight|there))?"
)
_IRRELEVANT = re.compile(
    r"\b(?:is|are|would|will|do|does) not(?: (?:be )?(?:\w+ (?:as )?)?(?:relevant|count)|\W*$)"
)


@dataclass(frozen=True)
class Wording:
    """What to look for. `subject` is the topic in a phrase, and `prompts` are averaged.

    Each of `excluded` counts against a picture that fits it better than the topic. Those that are also `denied`, as
    in "with no people", count against any picture that shows them.
    """

    subject: str
    prompts: list[str]
    excluded: list[str]
    denied: Sequence[str] = ()

    def __str__(self) -> str:
        looked_for = dict.fromkeys(prompt.rstrip(".") for prompt in self.prompts)
        return " | ".join(looked_for) + (
            f"; not: {' | '.join(self.excluded)}" if self.excluded else ""
        )


def _affirmed(text: str) -> str:
    return " ".join(_REQUEST.sub("", _DENIAL.sub("", text)).split()).strip(" .,?")


def whole_wording(topic: Topic) -> Wording:
    parts = topic.title, topic.adl, topic.context, topic.description
    texts = [_NOBODY.sub("with no people", own.lower()) for own in parts]
    title, adl, context, description = map(_affirmed, texts)
    activity = f"{adl} {context}".strip()
    denials = [match for text in texts for match in _DENIAL.finditer(text)]
    excluded = [*topic.exclude, *(match[1] for match in denials)]
    denied = list(dict.fromkeys(match[1].strip() for match in denials if _ABSENCE.match(match[0])))
    relevant = []
    for sentence in re.split(r"(?<=[.;])\s+", topic.narrative.lower()):
        said, *denial = _IRRELEVANT.split(sentence)
        if denial:
            excluded += re.split(r",? and |, ", said)
        else:
            relevant.append(sentence)
    prompts = [PROMPT.format(phrase) for phrase in (title, activity, description) if phrase]
    prompts = [prompt for prompt in (*prompts, " ".join(relevant), *topic.prompts) if prompt]
    subject = next(
        filter(None, [adl and activity, description, activity, title, *relevant, *topic.prompts]),
        "",
    )
    subject = subject or topic.name.lower()
    return Wording(
        subject,
        prompts or [subject],
        list(dict.fromkeys(filter(None, map(str.strip, excluded)))),
        denied,
    )


def plain_wording(topic: Topic) -> Wording:
    subject = whole_wording(topic).subject
    return Wording(subject, [topic.description or subject], [])
