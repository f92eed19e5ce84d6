"""From probabilities to episodes, and from relevance to a ranking."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstrun.models.lifelog import decision
from firstrun.models.lifelog.settings import Method

NO_EPISODES = np.empty((0, 2), int)
# A picture that shows the activity, one that shows another, and one that cannot be read.
PROBABILITY_OF_MARK = {"+": 0.99, "-": 0.01, "x": 0.5}


@pytest.mark.parametrize(
    ("marks", "times", "minutes"),
    [
        ("-----++++-++++-----", 1, 9),
        ("-----++++   ++++-----", 1, 11),
        ("-----++++xxxxxx++++-----", 1, 14),
        ("xxxx", 0, 0),
        ("++++          ++++", 2, 8),
        ("+++++------------+++++", 2, 10),
        ("-------+-------", 0, 0),
    ],
)
def test_episodes_bridge_glances_and_gaps(marks, times, minutes):
    """There is a mark for each minute from 10:00 on. A space is a minute without a picture."""
    slots = np.array([600 + minute for minute, mark in enumerate(marks) if mark != " "])
    probabilities = np.array([PROBABILITY_OF_MARK[mark] for mark in marks if mark != " "])

    smoothed = decision.smoothed(probabilities, slots, Method())
    by_minute = decision.minute_means(smoothed, slots, 1440)
    spans = decision.episodes(by_minute, Method())
    assert len(spans) == times
    assert sum(last - first + 1 for first, last in spans) == minutes


def test_minutes_outside_the_span_do_not_count():
    spans = np.array([[0, 3], [5, 6], [8, 8]])
    allowed = np.array([1, 1, 0, 1, 1, 0, 0, 1, 1], bool)
    parts = decision.within(spans, allowed)
    assert [slots.tolist() for slots in parts] == [[0, 1, 3], [8]]


def test_the_ranking_covers_moments_and_puts_those_outside_the_span_last():
    scores = np.array([3.0, 2.9, 2.8, 2.0, 9.0, 9.0])
    slots = np.array([0, 1, 100, 200, 300, 400])
    tiers = np.array([2, 2, 2, 2, 1, 0])

    # Picture 1 is next to picture 0, and falls to 2.6.
    method = Method(crowding=0.3)
    assert decision.ranking(scores, slots, NO_EPISODES, tiers, method, 9) == [0, 2, 1, 3, 4]

    # Picture 3 is of a new episode, and rises to 2.7.
    method = Method(crowding=0.3, new_episode=0.7)
    spans = np.array([[0, 1], [200, 200]])
    assert decision.ranking(scores, slots, spans, tiers, method, 9) == [0, 2, 3, 1, 4]


def test_a_minute_has_the_mean_of_its_pictures():
    means = decision.minute_means(np.array([0.2, 0.6, 0.9]), slots=np.array([0, 0, 2]), length=3)
    assert means == pytest.approx([0.4, 0, 0.9])


@pytest.mark.parametrize(
    ("slots", "neighbour"), [([0, 5], 0.815), ([0, 6], 0.5), ([1439, 1440], 0.5)]
)
def test_a_head_is_smoothed_within_the_bridge_and_the_day(slots, neighbour):
    """A sure picture counts 0.7 + 0.3 / 2, and its neighbour then 0.9 * 0.85 + 0.1 / 2."""
    sure_first = decision.smoothed(np.array([1, 0.5]), np.array(slots), Method())
    sure_last = decision.smoothed(np.array([0.5, 1]), np.array(slots), Method())
    assert sure_first == pytest.approx([0.85, neighbour])
    assert sure_last == pytest.approx([neighbour, 0.85])


@pytest.mark.parametrize(("diversity", "order"), [(1, [1, 3, 0, 2]), (0, [1, 0, 2, 3])])
def test_a_picture_loses_within_15_minutes_of_a_listed_one(diversity, order):
    scores = np.array([0.95, 1, 0.9, 0.8])
    slots = np.array([85, 100, 115, 116])
    tiers = np.ones(4)
    method = Method(diversity=diversity)
    assert decision.ranking(scores, slots, NO_EPISODES, tiers, method, 4) == order


def test_smoothing_agrees_with_a_sum_over_all_paths():
    probabilities = np.array([0.9, 0.2, 0.7, 0.4])
    pictures = np.arange(4)
    # Three pictures in ten are glances, which speak for both states alike.
    likelihoods = np.stack([0.85 - 0.7 * probabilities, 0.15 + 0.7 * probabilities], axis=1)

    totals = np.zeros((4, 2))
    for states in product(range(2), repeat=4):
        # A new activity starts one time in ten, and half of those change the state.
        transitions = np.where(np.diff(states), 0.05, 0.95)
        totals[pictures, states] += likelihoods[pictures, states].prod() * transitions.prod()
    expected = totals[:, 1] / totals.sum(axis=1)
    assert decision.smoothed(probabilities, pictures, Method()) == pytest.approx(expected)


def test_an_episode_survives_four_minutes_and_lasts_two():
    minutes = np.zeros(40)
    minutes[[1, 6, 12, 13]] = 0.6
    minutes[20] = 0.9
    minutes[[30, 31]] = 0.5
    assert decision.episodes(minutes, Method()).tolist() == [[1, 6], [12, 13]]
    assert decision.episodes(minutes, Method(threshold=0.7), min_minutes=1).tolist() == [[20, 20]]
    assert decision.episodes(np.zeros(40), Method()).shape == (0, 2)


@given(st.integers(0, 10**6))
def test_the_ranking_takes_the_highest_gain_at_each_step(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(14)
    slots = np.sort(rng.integers(0, 120, 14))
    tiers = rng.integers(0, 3, 14)
    spans = np.array([[10, 30], [31, 50], [80, 100]])
    listed = []

    def is_of_new_episode(row):
        for first, last in spans:
            if first <= slots[row] <= last:
                return not any(first <= slots[other] <= last for other in listed)
        return False

    def gain(row):
        is_crowded = any(abs(slots[row] - slots[other]) <= 15 for other in listed)
        bonus = 0.3 if is_of_new_episode(row) else 0
        penalty = 0.3 if is_crowded else 0
        return tiers[row], scores[row] + 0.5 * (bonus - penalty)

    for _ in range(min(9, np.count_nonzero(tiers))):
        unlisted = set(range(14)) - set(listed)
        listed.append(max(unlisted, key=gain))
    assert decision.ranking(scores, slots, spans, tiers, Method(diversity=0.5), 9) == listed
