from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstrun.models.lifelog import decision
from firstrun.models.lifelog.log import minute_means
from firstrun.models.lifelog.settings import Method


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ("-----++++-++++-----", (1, 9)),
        ("-----++++   ++++-----", (1, 11)),
        ("-----++++xxxxxx++++-----", (1, 14)),
        ("xxxx", (0, 0)),
        ("++++          ++++", (2, 8)),
        ("+++++------------+++++", (2, 10)),
        ("-------+-------", (0, 0)),
    ],
)
def test_episodes_bridge_glances_and_gaps(marks, expected):
    """A mark for each minute: + shows the activity, - another, x cannot be read, and a space has no picture."""
    marks = np.array(list(marks))
    slots, marks = 600 + np.flatnonzero(marks != " "), marks[marks != " "]
    chances = decision.smoothed(
        np.select([marks == "+", marks == "-"], [0.99, 0.01], 0.5), slots, Method()
    )
    spans = decision.episodes(minute_means(chances, slots, 1440)[0], Method())
    assert (len(spans), int((spans[:, 1] - spans[:, 0] + 1).sum())) == expected


def test_minutes_outside_the_span_do_not_count():
    parts = decision.within(
        np.array([[0, 3], [5, 6], [8, 8]]), np.array([1, 1, 0, 1, 1, 0, 0, 1, 1], bool)
    )
    assert [own.tolist() for own in parts] == [[0, 1, 3], [8]]


def test_the_ranking_covers_moments_and_puts_those_outside_the_span_last():
    scores, slots = np.array([3.0, 2.9, 2.8, 2.0, 9.0, 9.0]), np.array([0, 1, 100, 200, 300, 400])
    tiers, none = np.array([2, 2, 2, 2, 1, 0]), np.empty((0, 2), int)
    assert decision.ranking(scores, slots, none, tiers, Method(crowding=0.3), 9) == [0, 2, 1, 3, 4]
    bonus = Method(crowding=0.3, new_episode=0.7)
    assert decision.ranking(scores, slots, np.array([[0, 1], [200, 200]]), tiers, bonus, 9) == [
        0,
        2,
        3,
        1,
        4,
    ]


def test_a_faint_topic_counts_from_half_its_peak_unless_a_threshold_is_set():
    clear, faint = (
        np.array([0.9] * 3 + [0] * 9 + [0.47] * 3),
        np.array([0.14, 0.16, 0.3, 0.16, 0.14]),
    )
    assert [decision.likeliest_episodes(own, Method()).tolist() for own in (clear, faint)] == [
        [[0, 2]],
        [[1, 3]],
    ]
    assert not len(decision.likeliest_episodes(faint, Method(threshold=0.5)))


@pytest.mark.parametrize(
    ("slots", "carried"), [([0, 5], 0.815), ([0, 6], 0.5), ([1439, 1440], 0.5)]
)
def test_a_head_is_smoothed_within_the_bridge_and_the_day(slots, carried):
    """A sure picture counts 0.7 + 0.3 / 2, and its neighbour then 0.9 * 0.85 + 0.1 / 2."""
    assert decision.smoothed(np.array([1, 0.5]), np.array(slots), Method()) == pytest.approx(
        [0.85, carried]
    )
    assert decision.smoothed(np.array([0.5, 1]), np.array(slots), Method()) == pytest.approx(
        [carried, 0.85]
    )


@pytest.mark.parametrize(("diversity", "order"), [(1, [1, 3, 0, 2]), (0, [1, 0, 2, 3])])
def test_a_picture_loses_within_15_minutes_of_a_listed_one(diversity, order):
    scores, slots = np.array([0.95, 1, 0.9, 0.8]), np.array([85, 100, 115, 116])
    method, no_episodes = Method(diversity=diversity), np.empty((0, 2), int)
    assert decision.ranking(scores, slots, no_episodes, np.ones(4), method, 4) == order


def test_smoothing_agrees_with_a_sum_over_all_paths():
    chances = np.array([0.9, 0.2, 0.7, 0.4])
    seen, totals = np.stack([0.85 - 0.7 * chances, 0.15 + 0.7 * chances], 1), np.zeros((4, 2))
    for path in product(range(2), repeat=4):
        totals[range(4), path] += (
            seen[range(4), path].prod() * np.where(np.diff(path), 0.05, 0.95).prod()
        )
    assert decision.smoothed(chances, np.arange(4), Method()) == pytest.approx(
        totals[:, 1] / totals.sum(1)
    )


def test_an_episode_survives_four_minutes_and_lasts_two():
    minutes = np.zeros(40)
    minutes[[1, 6, 12, 13, 20, 30, 31]] = 0.6, 0.6, 0.6, 0.6, 0.9, 0.5, 0.5
    assert decision.episodes(minutes, Method()).tolist() == [[1, 6], [12, 13]]
    assert decision.episodes(minutes, Method(threshold=0.7), least=1).tolist() == [[20, 20]]
    assert decision.episodes(0 * minutes, Method()).shape == (0, 2)


@given(st.integers(0, 10**6))
def test_the_ranking_takes_the_highest_gain_at_each_step(seed):
    generator = np.random.default_rng(seed)
    scores, slots, tiers = (
        generator.random(14),
        np.sort(generator.integers(0, 120, 14)),
        generator.integers(0, 3, 14),
    )
    spans, listed = np.array([[10, 30], [31, 50], [80, 100]]), []

    def gain(row):
        crowded = any(abs(slots[row] - slots[other]) <= 15 for other in listed)
        new = any(
            a <= slots[row] <= b and not any(a <= slots[other] <= b for other in listed)
            for a, b in spans
        )
        return tiers[row], scores[row] + 0.5 * (0.6 * new - 0.3 * crowded)

    for _ in range(min(9, np.count_nonzero(tiers))):
        listed.append(max(set(range(14)) - {*listed}, key=gain))
    assert decision.ranking(scores, slots, spans, tiers, Method(diversity=0.5), 9) == listed
