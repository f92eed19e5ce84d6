"""Prediction with the models of format 1, whose method has been replaced."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from firstrun.models.lifelog.method import Method
from firstrun.models.lifelog.wording import stems

# They matched a label to a topic through any word of the same line.
_SYNONYMS = """eat|ate|meal|dining|snack|breakfast|lunch|dinner|supper
drink|drank|coffee|tea|beer|wine|juice
cook|prepare meal|prepare food|make food|meal preparation|food preparation|bake|kitchen
clean|housework|chore|vacuum|tidy|laundry|ironing
computer|laptop|desktop|typing|programming|coding|email
work|study|office
socialise|socialize|social|friend|chat|talk|conversation|party
tv|television|watch film|watch movie|living room
phone|smartphone|mobile|texting|tablet
read|book|newspaper|magazine
shop|shopping|buy|bought|purchase|store|supermarket
drive|drove|commute|travel|car
public transport|bus|train|tram|metro|subway|taxi
walk|stroll|hike
cycle|bicycle|bike
exercise|sport|running|jog|workout
rest|relax|sleep|slept|nap|bedroom""".splitlines()


def method_of(model: Mapping[str, Any]) -> Method:
    """They listed episodes before anything else. Their threshold and switch were on other scales, and are dropped."""
    kept = {key: value for key, value in model.get("rule", {}).items() if key in ("bridge", "diversity")}
    return replace(Method(), new_episode=2.0, in_episode=2.0, **kept)


def head_name(name: str) -> str:
    lines = [line for line in _SYNONYMS if any(stems(word) <= stems(name) for word in line.split("|"))]
    return "|".join([name, *lines])
