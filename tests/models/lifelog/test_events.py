"""Cutting days into events."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstrun.models.lifelog.events import Events, find_events, optimal_partitions


def cost_of(vectors, is_first, penalty):
    segments = np.split(vectors, np.flatnonzero(is_first)[1:])
    return sum(((segment - segment.mean(axis=0)) ** 2).sum() + penalty for segment in segments)


@given(st.integers(0, 10**6), st.integers(1, 7))
def test_no_partition_costs_less(seed, count):
    vectors = np.random.default_rng(seed).normal(size=(count, 2))
    penalties = (0.5, 3.0)
    for is_first, penalty in zip(optimal_partitions(vectors, penalties), penalties, strict=True):
        every = product([False, True], repeat=count - 1)
        lowest = min(cost_of(vectors, [True, *cuts], penalty) for cuts in every)
        assert is_first[0]
        assert cost_of(vectors, is_first, penalty) == pytest.approx(lowest)


@pytest.mark.parametrize(
    ("slots", "moves_at", "labels"),
    [
        ([0, 1, 2, 7], None, [0, 0, 0, 0]),
        ([0, 1, 2, 8], None, [0, 0, 0, 1]),  # Five minutes have no picture.
        ([1438, 1439, 1440, 1441], None, [0, 0, 1, 1]),  # Midnight.
        ([0, 1, 2, 3], 1, [0, 1, 1, 1]),
    ],
)
def test_like_pictures_are_cut_by_a_break_a_midnight_or_the_log(slots, moves_at, labels):
    settings = np.zeros(2880, int)
    if moves_at:
        settings[moves_at:] = 1
    events = find_events(lambda rows: np.ones((len(rows), 3)), np.array(slots), settings, [1])
    assert events.labels.tolist() == [labels]


def test_a_value_becomes_the_mean_of_its_events_means():
    events = Events(np.arange(3), labels=np.array([[0, 0, 1], [0, 0, 0]]))
    # The means are 2, 2 and 8 at the first penalty, and 4 at the second.
    assert events.smooth(np.array([1.0, 3, 8])) == pytest.approx([3, 3, 6])


def test_a_short_gap_takes_the_lower_of_its_sides():
    events = Events(np.array([0, 2, 8]), labels=np.array([[0, 0, 1]]))
    timeline = events.timeline(np.array([0.9, 0.6, 0.7]), length=10)
    assert timeline.tolist() == [0.9, 0.6, 0.6, 0, 0, 0, 0, 0, 0.7, 0]
