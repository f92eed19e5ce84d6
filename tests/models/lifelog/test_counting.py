"""ADLT's counts, on made-up days whose embeddings behave as SigLIP's do."""

import zlib
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstrun.datasets.lifelog.collection import MINUTE, Collection
from firstrun.datasets.lifelog.tags import Tags
from firstrun.datasets.lifelog.topics import from_query
from firstrun.models.lifelog import adlt
from firstrun.models.lifelog.activity import peak_of
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.search import Search
from firstrun.models.lifelog.settings import Method
from firstrun.vectors import unit

WIDTH = 1500  # Two unrelated vectors then have a cosine of about 0.026.
FIT = 0.1  # What a picture's cosine gains with the sentence that describes it.
START = 8 * 60
# From 08:00, so many minutes of each activity.
DAY = [("knitting", 60), ("juggling", 20), ("rowing", 90), ("juggling", 30), ("fencing", 40)]


def direction(name):
    """Return a vector of length 1 that depends on the name alone."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return unit(rng.normal(size=WIDTH)).astype(np.float32)


def embed(sentences):
    """A sentence lies along its first word, so "juggling at home" is "juggling"."""
    phrases = [sentence.removeprefix("a photo of ").rstrip(".") for sentence in sentences]
    return np.array([direction(phrase.split()[0]) for phrase in phrases])


def collection_of(days, rate=1):
    """Return a collection with `rate` pictures a minute, and each picture's activity."""
    collection = Collection(Path("metadata.xml"))
    collection.minutes = np.zeros((len(days), 1440), MINUTE)
    activities = []
    for number, day in enumerate(days):
        collection.days.append(date(2020, 1, 1) + timedelta(days=number))
        collection.users.append("u1")
        by_minute = [activity for activity, minutes in day for _ in range(minutes)]
        for minute, activity in enumerate(by_minute):
            for _ in range(rate):
                collection.add_picture("", Path(), 1440 * number + START + minute)
                activities.append(activity)
    collection.slots = np.array(collection.slots)
    return collection, activities


def pictures_of(days, rate=1):
    """Return a search of pictures, in which every episode has its own scene.

    One picture in eight shows the scene, but not the activity.
    """
    collection, activities = collection_of(days, rate)
    embeddings = np.random.default_rng(0).normal(size=(len(activities), WIDTH))
    embeddings = 0.5 * unit(embeddings).astype(np.float32)
    for row, activity in enumerate(activities):
        if row == 0 or activity != activities[row - 1]:
            scene = direction(f"scene {row}")
            scene -= (scene @ direction("juggling")) * direction("juggling")  # It gives no hint.
        embeddings[row] += 0.85 * scene
        if row % 8 != 3:
            embeddings[row] += FIT * direction(activity)
    evidence = Evidence(unit(embeddings), collection.slots, embed)
    return Search(collection, evidence, [], Method(), embed)


def log_of(days):
    """Return a search without picture files, in which a detector has named each activity."""
    collection, activities = collection_of(days)
    names, codes = np.unique(activities, return_inverse=True)
    tags = Tags(names.tolist(), np.arange(len(codes)), codes, np.ones(len(codes), np.float32))
    evidence = Evidence(np.zeros((len(codes), 1)), collection.slots, tags=tags)
    return Search(collection, evidence, [], Method(), embed)


def counted(search, query):
    said = adlt.count(search, from_query(query))
    return said.times, said.minutes, said.probably_never


def log_place(search, name, day, first, stop):
    search.collection.minutes["place"][day, first:stop] = search.collection.places[name]


both_kinds = pytest.mark.parametrize("search_of", [pictures_of, log_of])


@both_kinds
@pytest.mark.parametrize(
    ("day", "times", "minutes"),
    [
        (DAY, 2, 50),
        ([("rowing", 300), ("juggling", 8), ("knitting", 300)], 1, 8),
        ([("rowing", 20), ("juggling", 200)], 1, 200),
        ([("juggling", 120)], 1, 120),
    ],
)
def test_an_activity_is_counted_whole_however_much_of_the_day_it_fills(
    search_of, day, times, minutes
):
    assert counted(search_of([day]), "juggling") == (times, minutes, False)


@both_kinds
def test_what_did_not_happen_is_probably_never(search_of):
    search = search_of([DAY])
    _, _, probably_never = counted(search, "skating")
    assert probably_never

    strict = replace(search, method=Method(threshold=0.5))
    assert counted(strict, "skating") == (0, 0, True)
    assert counted(strict, "juggling") == (2, 50, False)


def test_unrelated_days_change_nothing():
    others = [[(f"hobby{day}", 100), (f"job{day}", 100)] for day in range(12)]
    alone = pictures_of([DAY]).judge_topic(from_query("juggling"))
    among_others = pictures_of([DAY, *others]).judge_topic(from_query("juggling"))
    assert among_others.minutes[:1440] == pytest.approx(alone.minutes, abs=1e-4)
    assert among_others.minutes[1440:].max() < 0.5


def test_three_pictures_a_minute_count_as_one():
    assert counted(pictures_of([DAY], rate=3), "juggling") == (2, 50, False)


def test_the_peak_does_not_rise_with_the_number_of_days():
    """Of scores that are even from 0 to 1, those above 0.5 p count.

    Their best quarter has the mean p = 1 - (1 - 0.5 p) / 8, so p is 14 / 15.
    """
    for count in (400, 40_000):
        assert peak_of(np.linspace(0, 1, count), 0, 0.5) == pytest.approx(14 / 15, abs=0.003)


@settings(max_examples=20, deadline=None)
@given(st.integers(8, 11), st.integers(1, 3))
def test_a_part_of_a_day_counts_the_minutes_that_the_whole_day_has_there(hour, hours):
    true_minutes = {*range(START + 60, START + 80), *range(START + 170, START + 200)}
    inside = true_minutes & set(range(60 * hour, 60 * (hour + hours)))
    _, minutes, _ = counted(pictures_of([DAY]), f"juggling from {hour}:00 to {hour + hours}:00")
    assert minutes == len(inside)


@both_kinds
def test_an_evening_without_a_place_counts_for_the_place_of_the_next_morning(search_of):
    search = search_of([DAY, [("rowing", 30)]])
    log_place(search, "Work", 0, START, START + 100)
    search.collection.minutes["movement"][0, START + 100] = search.collection.movements["transport"]
    log_place(search, "Home", 1, START, START + 30)
    assert counted(search, "juggling at home") == (1, 30, False)
    assert counted(search, "juggling at work") == (1, 20, False)


@both_kinds
def test_a_verdict_on_a_picture_speaks_for_its_event(search_of):
    search = search_of([DAY])
    rejected = replace(search, judged={1: {65: False}})
    assert counted(rejected, "juggling") == (1, 30, False)

    # The fencing follows straight on the second juggling.
    accepted = replace(search, judged={1: {65: True, 180: True, 220: True}})
    assert counted(accepted, "juggling") == (2, 90, False)


def test_the_log_speaks_on_a_day_without_pictures():
    search = pictures_of([DAY, [("rowing", 100)]])
    search.evidence.embeddings[-100:] = 0
    log_place(search, "Knitting", 0, START, START + 60)
    log_place(search, "Skating", 1, START, START + 50)
    log_place(search, "Knitting", 1, START + 50, START + 100)
    search.collection.minutes["movement"][0, START + 60] = search.collection.movements["transport"]
    search.collection.minutes["movement"][0, 1439] = search.collection.movements["transport"]
    assert counted(search, "knitting") == (2, 110, False)
    assert counted(search, "juggling")[:2] == (2, pytest.approx(50, abs=1))
    assert counted(search, "skating") == (1, 50, False)


@both_kinds
@pytest.mark.parametrize("query", ["when I was at home", "Being at home"])
def test_a_topic_that_names_only_a_place_counts_all_its_minutes(search_of, query):
    search = search_of([DAY])
    log_place(search, "Home", 0, START, START + 100)
    log_place(search, "Work", 0, START + 100, START + 240)
    assert counted(search, query) == (1, 100, False)


def test_a_named_movement_is_no_evidence_of_the_activity():
    search = log_of([DAY])
    walking = search.collection.movements["walking"]
    search.collection.minutes["movement"][0, START : START + 70] = walking

    def embed_both(sentences):
        """A sentence that says "while walking" lies halfway to "walking"."""
        says_walking = np.array(["while walking" in sentence for sentence in sentences])
        return unit(embed(sentences) + np.outer(says_walking, direction("walking")))

    search = replace(search, embed=embed_both)
    assert counted(search, "juggling while walking") == (1, 10, False)
    _, _, probably_never = counted(search, "skating while walking")
    assert probably_never
