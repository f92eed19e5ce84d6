"""The heart of ADLT: how likely an activity is in each minute, and whether it happened at all.

A text model ranks pictures well, but its scores have no fixed scale: a true "socialising" can
score less than a false "driving". So a score is read as a level between two others. The floor is
that of ordinary minutes, and the peak that of the best. Every minute takes its event's mean, so
that an event is counted whole, with the pictures that show only a ceiling.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.models.lifelog.events import Events
from firstrun.models.lifelog.evidence import Relevance
from firstrun.models.lifelog.log import Words
from firstrun.models.lifelog.settings import (
    FEEDBACK_PICTURES,
    JUDGED_NO,
    JUDGED_YES,
    MIN_PEAK,
    QUARTER,
    SLOPE,
    Method,
)

_TINY = 1e-9


class Activity(NamedTuple):
    """What one kind of evidence says of a topic."""

    probabilities: np.ndarray  # Of each minute, if the activity happened at all.
    presence: float  # The probability that it did.


@dataclass(frozen=True)
class Question:
    """Where a topic is looked for, and what a person has said of it."""

    days: np.ndarray  # (days,): true for those of its span.
    context: np.ndarray  # (days * 1440,): true where the log allows its place and movement.
    accepted: np.ndarray  # The slots of the pictures that were judged relevant.
    rejected: np.ndarray  # Those of the others that were judged.

    @cached_property
    def asked(self) -> np.ndarray:
        """(days * 1440,): true where the topic's best minutes are looked for."""
        return self.context & np.repeat(self.days, MINUTES)


def minutes_in_pictures(
    relevance: Relevance,
    slots: np.ndarray,
    affinities: np.ndarray,
    events: Events,
    question: Question,
    method: Method,
) -> Activity:
    """Return the activity in each of the events' minutes.

    Args:
        relevance: of the pictures from which the events were cut.
        slots: (pictures,) theirs.
        affinities: (days * 1440,) how well the log's words go with the topic.
    """
    scores = events.by_minute(relevance.scores, slots) + affinities[events.slots]
    scores = events.smooth(scores)  # (minutes,)

    reference = events.by_minute(relevance.reference, slots) > 0
    floor = np.quantile(scores[reference], QUARTER)
    verdicts = _verdicts_of_events(events, question)
    asked = _somewhere(question.asked[events.slots] & (verdicts != 0))
    peak = peak_of(scores[asked], floor, method.level)

    levels = _levels(scores, floor, peak, relevance.scale, method)
    evidence = _evidence(relevance.best_fit, contrast=(peak - floor) * relevance.scale)
    presence = _probability(evidence / method.min_evidence, 1)
    activity = Activity(_probability(levels, method.level), float(presence))
    return _overruled(activity, verdicts)


def in_each_picture(relevance: Relevance, asked: np.ndarray, method: Method) -> np.ndarray:
    """Return (pictures,) probabilities without the events, since a thing may show only once.

    Args:
        asked: (pictures,) true for those among which the peak is looked for.
    """
    scores = relevance.scores
    floor = np.quantile(scores[relevance.reference], QUARTER)
    peak = peak_of(scores[_somewhere(asked)], floor, method.level)

    levels = _levels(scores, floor, peak, relevance.scale, method)
    evidence = _evidence(relevance.fits, contrast=(scores - floor) * relevance.scale)
    presence = _probability(evidence / method.min_picture_evidence, 1)
    return presence * _probability(levels, method.level)


def minutes_in_log(
    words: Words, query: np.ndarray, events: Events, question: Question, method: Method
) -> Activity:
    """Return the activity in each of the events' minutes, by the log's words alone.

    The floor is 0, which is the affinity of a minute of which the log says nothing.

    Args:
        query: (D,) the topic's direction.
    """
    slots = events.slots
    verdicts = _verdicts_of_events(events, question)
    asked = _somewhere(question.asked[slots] & (verdicts != 0))
    affinities = words.affinities(query)[slots]

    # Relevance feedback, as for the pictures. It finds the cups that go with a dining table.
    best = slots[asked][np.argsort(-affinities[asked], kind="stable")[:FEEDBACK_PICTURES]]
    examples = [(question.accepted, JUDGED_YES), (question.rejected, -JUDGED_NO)]
    if not len(question.accepted):
        examples.append((best, method.feedback))
    usual = slots[_somewhere(question.days[slots // MINUTES])]
    for example_slots, weight in examples:
        if len(example_slots):
            query = query + weight * words.direction(example_slots, usual)

    scores = events.smooth(words.affinities(query)[slots])
    peak = peak_of(scores[asked], 0, method.log_level)
    # An affinity of 1 is the topic's own name, so an affinity is a level too, whatever the peak.
    affinities = events.smooth(affinities)
    levels = np.maximum(scores / max(peak, _TINY), affinities)

    best_affinity = np.sort(affinities[asked])[-MIN_PEAK:].mean()
    presence = _probability(best_affinity / method.min_affinity, 1)
    activity = Activity(_probability(levels, method.log_level), float(presence))
    return _overruled(activity, verdicts)


def peak_of(scores: np.ndarray, floor: float, level: float) -> float:
    """Return the mean of the best quarter of the scores that count, or of the best few.

    Those count that reach `level` between the floor and the peak, so the two are found in turn. A
    fixed number of the best would rise with every week that is added, and ever less would count.
    """
    ranked = np.sort(scores)[::-1]
    size = MIN_PEAK
    while True:
        peak = ranked[:size].mean()
        counted = np.count_nonzero(ranked > floor + level * (peak - floor))
        if int(QUARTER * counted) <= size:
            return float(peak)
        size = int(QUARTER * counted)


def _levels(
    scores: np.ndarray, floor: float, peak: float, scale: float, method: Method
) -> np.ndarray:
    """Return the scores on a scale that is 0 at the floor and 1 at the peak."""
    # An activity that fills most of the day lifts the lower quartile into itself.
    height = max(peak - floor, method.min_contrast / max(scale, _TINY), _TINY)
    return 1 - (peak - scores) / height


def _evidence(fit: np.ndarray | float, contrast: np.ndarray | float) -> np.ndarray:
    """Add how well a topic fits, beside other activities, to how far it stands above the floor.

    Where nothing stands out, since every picture may show the topic, the fit counts twice.
    """
    return fit + np.maximum(fit, contrast)


def _somewhere(asked: np.ndarray) -> np.ndarray:
    """Return `asked`; or true everywhere, if the topic's span and context hold nothing."""
    return asked if asked.any() else np.ones_like(asked)


def _probability(values: np.ndarray | float, even: float) -> np.ndarray:
    """Return a logistic function of the values, which is 0.5 at `even`."""
    return expit(SLOPE * (values - even))


# A person's feedback. A verdict on a picture speaks for the finest event that holds it.


def _verdicts_of_events(events: Events, question: Question) -> np.ndarray:
    """Return (minutes,): 1 in an accepted event, 0 in a rejected one, and NaN in the others."""
    labels = events.labels[0]
    verdicts = np.full(len(labels), np.nan)
    # Some pictures of any activity show nothing, so one yes outweighs any number of noes.
    for slots, verdict in ((question.rejected, 0), (question.accepted, 1)):
        judged_events = labels[np.isin(events.slots, slots)]
        verdicts[np.isin(labels, judged_events)] = verdict
    return verdicts


def _overruled(activity: Activity, verdicts: np.ndarray) -> Activity:
    """Return the activity with the verdicts in place of their events' probabilities."""
    probabilities = np.where(np.isnan(verdicts), activity.probabilities, verdicts)
    presence = 1.0 if (verdicts == 1).any() else activity.presence
    return Activity(probabilities, presence)
