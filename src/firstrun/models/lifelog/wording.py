"""A topic's own words as prompts. Only the request ("Find the moments when I was") and the denials are taken out."""

import re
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
    r"\(?\b(?:(?:but )?not|exclud\w+|except(?: for)?|without|other than|apart from) "
    r"(\w[^.,;()]*?)(?:\)|(?= (?:in|at|on|while|when) )|(?=[.,;(?]|$))"
)
_IRRELEVANT = re.compile(r"\b(?:is|are|would|will|do|does) not(?: (?:be )?(?:\w+ (?:as )?)?(?:relevant|count)|\W*$)")


@dataclass(frozen=True)
class Wording:
    """`subject` is what the topic is about, in a phrase. `prompts` are averaged; each of `excluded` counts against."""

    subject: str
    prompts: list[str]
    excluded: list[str]

    def __str__(self) -> str:
        looked_for = dict.fromkeys(prompt.rstrip(".") for prompt in self.prompts)
        return " | ".join(looked_for) + (f"; not: {' | '.join(self.excluded)}" if self.excluded else "")


def _affirmed(text: str) -> str:
    return " ".join(_REQUEST.sub("", _DENIAL.sub("", text)).split()).strip(" .,?")


def whole_wording(topic: Topic) -> Wording:
    texts = [text.lower() for text in (topic.title, topic.adl, topic.context, topic.description)]
    title, adl, context, description = map(_affirmed, texts)
    activity = f"{adl} {context}".strip()
    excluded = [*topic.exclude, *(phrase for text in texts for phrase in _DENIAL.findall(text))]
    relevant = []
    for sentence in re.split(r"(?<=[.;])\s+", topic.narrative.lower()):
        said, *denial = _IRRELEVANT.split(sentence)
        if denial:
            excluded += re.split(r",? and |, ", said)
        else:
            relevant.append(sentence)
    prompts = [PROMPT.format(phrase) for phrase in (title, activity, description) if phrase]
    prompts = [prompt for prompt in (*prompts, " ".join(relevant), *topic.prompts) if prompt]
    subject = next(filter(None, [adl and activity, description, activity, title, *relevant, *topic.prompts]), "")
    subject = subject or topic.name.lower()
    return Wording(subject, prompts or [subject], list(dict.fromkeys(filter(None, map(str.strip, excluded)))))


def plain_wording(topic: Topic) -> Wording:
    subject = whole_wording(topic).subject
    return Wording(subject, [topic.description or subject], [])
