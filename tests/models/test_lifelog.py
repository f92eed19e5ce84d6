from datetime import date

import numpy as np
import pytest

from firstrun.datasets.lifelog2018 import MINUTE, Collection
from firstrun.datasets.tags import Tags
from firstrun.datasets.topics import from_query, read_topics
from firstrun.models.lifelog2018 import decision
from firstrun.models.lifelog2018.context import in_context, switches
from firstrun.models.lifelog2018.decision import Evidence, Rule
from firstrun.models.lifelog2018.evidence import Detections, Logs, picture_odds, prompt_groups
from firstrun.models.lifelog2018.ontology import concepts
from firstrun.models.lifelog2018.query import interpret

SHARP, DARK, BLURRED = (0.5, 0.2, 0.02), (0.03, 0.01, 0.001), (0.5, 0.2, 0.0005)


def asked(sentence):
    return interpret(from_query(sentence))


def day(marks):
    """A mark for each minute from 10:00: + shows the activity, - another, x is dark, and a space has no picture."""
    kept = [(600 + n, mark) for n, mark in enumerate(marks) if mark != " "]
    slots, marks = np.array([slot for slot, _ in kept]), np.array([mark for _, mark in kept])
    grid = np.zeros((1, 1440))
    return Evidence(np.where(marks == "+", 4.0, -9.0), 1.0 * (marks != "x"), slots, grid, grid > 0, grid == 0)


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ("-----++++-++++-----", (1, 9)),
        ("-----++++   ++++-----", (1, 11)),
        ("-----++++xxxxxx++++-----", (1, 14)),
        ("++++x          ++++", (2, 9)),
        ("+++++------------+++++", (2, 10)),
        ("-------+-------", (0, 0)),
    ],
)
def test_episodes_bridge_glances_gaps_and_darkness(marks, expected):
    evidence = day(marks)
    found = decision.episodes(decision.minute_probabilities(evidence, Rule()), evidence.per_minute())
    assert decision.times_and_minutes(found) == expected


def test_the_ranking_covers_each_moment_before_it_repeats_one():
    evidence = day("+" * 20 + " " * 30 + "+x++" + " " * 30 + "-" * 10 + " " * 30 + "+++")
    event = decision.events(evidence.slots, evidence.logs, np.zeros(len(evidence.slots)), 4)
    rows, confidences = zip(*decision.ranking(evidence, event, event >= 0, Rule(), 10), strict=True)
    assert sorted(event[list(rows[:3])]) == [0, 1, 3] and (evidence.pictures[list(rows)] > 0).all()
    assert list(confidences) == sorted(confidences, reverse=True)


def test_the_ontology_refers_only_to_itself():
    names = [concept.name for concept in concepts()]
    assert len(names) == len({*names}) and {name for c in concepts() for name in (*c.also, *c.any)} <= {*names}


def test_the_real_topics_are_understood(real):
    adlt, lmrt = (
        [str(interpret(t)) for t in read_topics(real / f"lifelog2018/{n}_topics_2018.xml")] for n in ("adlt", "lmrt")
    )
    assert adlt[1] == "activity: eating or drinking"
    assert adlt[6] == "activity: working; setting: office; not: meeting"
    assert lmrt[6].startswith("activity: cooking; ") and lmrt[6].endswith("also: home; not: eating")
    assert lmrt[8].startswith("activity: working; setting: cafe")
    assert lmrt[9] == "activity: eating; own words: pasta"


def detections(query, shown, quality=SHARP, tags=None):
    groups = list(prompt_groups([query]))
    logits = [[0 if getattr(group, "name", group) in names else -12 for group in groups] for names in shown]
    return Detections(
        groups,
        np.array(logits, np.float32),
        [],
        np.empty((len(shown), 0)),
        np.resize(quality, (len(shown), 3)),
        60 * np.arange(len(shown)),
        np.zeros((1, 1440), bool),
        tags,
    )


def test_activity_and_setting_must_both_hold_and_an_exclusion_must_not():
    query = asked("I was working in an office (exclude meetings)")
    shown = [{"working", "office"}, {"working", "cafe"}, {"meeting", "office"}]
    assert (picture_odds(query, detections(query, shown)) > -2).tolist() == [True, False, False]


def test_a_topics_own_words_extend_the_ontology():
    query = asked("Find the moments when I was wearing VR gear")
    assert query.prompts[0] == "a photo of wearing vr gear."
    assert (picture_odds(query, detections(query, [{1}, {"office"}])) > 0).tolist() == [True, False]


def test_given_concepts_add_evidence():
    query, tags = asked("I was in the kitchen"), Tags(["kitchen"], np.array([1]), np.array([0]), np.array([0.9]))
    plain, tagged = picture_odds(query, detections(query, [{"kitchen", "office"}] * 2, tags=tags))
    assert tagged > plain + 1


def test_dark_and_blurred_pictures_are_discounted():
    found = detections(asked("I was cooking"), [{"cooking"}] * 5, [SHARP, SHARP, SHARP, DARK, BLURRED])
    assert (found.usefulness > 0.5).tolist() == [True, True, True, False, False]


def test_place_movement_and_gps_are_evidence():
    collection = Collection(None, [date(2016, 8, 15)], ["u1"], np.zeros((1, 1440), MINUTE))
    minutes = collection.minutes[0]
    minutes["place"][:5] = [collection.places[name] for name in ("Home", "Work", "Café Nero", "Tesco", "Tromsø")]
    minutes["lat"][2:5], minutes["lon"][2:5] = [53.3, 53.4, 69.6], [-6.2, -6.3, 18.9]
    minutes["movement"][5] = collection.movements["transport"]
    best = [
        Logs(collection).odds(asked(f"I was {what}")).argmax()
        for what in ("at home", "at work", "in a cafe", "abroad", "driving")
    ]
    assert best == [0, 1, 2, 4, 5]


def test_context_mends_a_near_miss_but_not_across_a_gap():
    logits = np.array([[0.0, -9, -9]] * 2 + [[-1, 0, -9]] + [[0, -9, -9]] * 2 + [[-1, 0, -9]])
    slots = np.array([0, 1, 2, 3, 4, 90])
    found = in_context(logits, np.ones(6), slots, switches(slots, np.zeros((1, 1440), bool)))
    assert found.argmax(1).tolist() == [0, 0, 0, 0, 0, 1] and found.sum(1) == pytest.approx(1)
