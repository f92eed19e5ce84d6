"""The log as evidence, feedback, and what a query means."""

import numpy as np
import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.tags import read_feedback
from firstrun.datasets.lifelog.topics import from_query
from firstrun.models.lifelog import decision
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.log import Log, lead, minute_means, stays
from firstrun.models.lifelog.settings import Method
from firstrun.models.lifelog.wording import whole_wording


@pytest.fixture
def logged(tmp_path):
    """A table by the minute, and no pictures: at home, 30 minutes on a bus, at work, and 30 on the bus again."""
    stretches = (
        [("Home", "")] * 60
        + [("", "transport")] * 30
        + [("Work", "")] * 120
        + [("", "transport")] * 30
    )
    rows = [
        f"u1_20180503_{7 + n // 60:02}{n % 60:02},2018-05-03_{8 + n // 60:02}:{n % 60:02},{place},{movement}\n"
        for n, (place, movement) in enumerate(stretches)
    ]
    return written(
        tmp_path, "log/minutes.csv", "minute_ID,local_time,name,activity\n" + "".join(rows)
    ).parent


def test_a_place_that_the_topic_names_must_hold(logged):
    log = Log(read_collection(logged))
    at_home, elsewhere = (
        log.context(whole_wording(from_query(text)), Method())
        for text in ("eating at Home", "eating at a friend's home")
    )
    assert at_home[480:720].tolist() == [1] * 60 + [0] * 180 and elsewhere.all()


@pytest.mark.download
def test_a_log_without_pictures_counts_the_rides_and_returns_the_answer(logged):
    answer = firstrun.predict(
        "adlt2018", logged, query="travelling on public transport", device="cpu"
    )
    assert answer["times"] == 2 and answer["minutes"] == pytest.approx(60, abs=6)


@pytest.mark.download
def test_a_topic_in_another_language_is_refused(logged):
    with pytest.raises(firstrun.InputError, match="siglip2"):
        firstrun.predict(
            "adlt2018", logged, query="Finde die Momente, in denen ich mit dem Bus gefahren bin"
        )


def test_a_stay_ends_at_a_movement():
    assert stays(np.array([0, 1, 0, 0, 0, 0, 2]), np.array([0, 0, 0, 1, 1, 0, 0])).tolist()[:4] == [
        1,
        1,
        1,
        0,
    ]


def test_the_competition_and_the_minutes_on_paper():
    assert np.exp(lead(np.log([[6.0, 1, 2]]))) == pytest.approx([2])
    means, known = minute_means(np.array([0.2, 0.6, 0.9]), np.array([0, 0, 2]), 3)
    assert means == pytest.approx([0.4, 0, 0.9]) and known.tolist() == [True, False, True]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=60), st.integers(0, 60), st.integers(0, 60))
def test_a_part_of_a_day_never_counts_more_than_the_whole(chances, start, stop):
    spans, minutes = (
        decision.likeliest_episodes(np.array(chances), Method()),
        np.arange(len(chances)),
    )
    part, whole = (
        decision.within(spans, own) for own in ((start <= minutes) & (minutes < stop), minutes >= 0)
    )
    assert len(part) <= len(whole) and sum(map(len, part)) <= sum(map(len, whole))


def test_feedback_as_people_save_it_and_with_a_damaged_first_line(demo, tmp_path):
    collection = read_collection(demo("lmrt2018").test)
    first, second = collection.ids[:2]
    path = written(
        tmp_path, "a.csv", f"Image;Topic;Relevant\r\n{first};T.001;YES\r\n\r\n{second};1;no\r\n"
    )
    assert read_feedback(path, collection, [1]) == {1: {0: True, 1: False}}
    with pytest.raises(firstrun.InputError, match="line 1"):
        read_feedback(
            written(tmp_path, "b.csv", f"n/a,{first},yes\n1,{second},no\n"), collection, [1]
        )


def test_feedback_moves_the_query():
    """The words fit all alike. Pictures 0 and 1 are of one kind, and 2 and 3 of another."""
    embeddings = np.array([[0.6, 0.8, 0], [0.6, 0.8, 0], [0.6, 0, 0.8], [0.6, 0, 0.8]])
    evidence = Evidence(embeddings, np.arange(4) * 100, lambda texts: np.eye(3)[[0] * len(texts)])
    for verdict in (True, False):
        scores = evidence.relevance(
            whole_wording(from_query("a dog")), Method(feedback=0), {2: verdict}
        )
        assert (scores[3] > scores[1]) == verdict


@pytest.mark.parametrize(
    ("query", "denied", "dated"),
    [
        ("a beach with no people", ["people"], False),
        ("a forget-me-not", [], False),
        ("lunch with April", [], False),
        ("lunch in April", [], True),
        ("a dog in 2022", [], True),
    ],
)
def test_negations_and_dates_and_what_only_looks_so(query, denied, dated):
    topic = from_query(query)
    assert (list(whole_wording(topic).denied), str(topic.span) != "all days") == (denied, dated)
