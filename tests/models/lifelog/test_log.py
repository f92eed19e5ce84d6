"""The log as evidence, feedback, and what a query means."""

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.tags import read_feedback
from firstrun.datasets.lifelog.topics import from_query
from firstrun.models.lifelog.evidence import Evidence
from firstrun.models.lifelog.log import Log, stays
from firstrun.models.lifelog.settings import Method
from firstrun.models.lifelog.wording import whole_wording


@pytest.fixture
def logged(tmp_path):
    """A table by the minute, without pictures. From 08:00: home, a bus, work, and the bus again."""
    home = [("Home", "")] * 60
    bus = [("", "transport")] * 30
    work = [("Work", "")] * 120
    lines = ["minute_ID,local_time,name,activity\n"]
    for elapsed, (place, movement) in enumerate(home + bus + work + bus):
        hours, minute = divmod(elapsed, 60)
        minute_id = f"u1_20180503_{7 + hours:02}{minute:02}"
        local_time = f"2018-05-03_{8 + hours:02}:{minute:02}"
        lines.append(f"{minute_id},{local_time},{place},{movement}\n")
    return written(tmp_path, "log/minutes.csv", "".join(lines)).parent


def wording_of(query):
    return whole_wording(from_query(query))


def test_a_place_that_the_topic_names_must_hold(logged):
    log = Log(read_collection(logged), Method())
    at_home = log.context(wording_of("eating at Home")).holds
    assert at_home[8 * 60 : 12 * 60].tolist() == [1] * 60 + [0] * 180

    elsewhere = log.context(wording_of("eating at a friend's home")).holds
    assert elsewhere.all()


@pytest.mark.download
def test_a_log_without_pictures_counts_the_rides_and_returns_the_answer(logged):
    query = "travelling on public transport"
    answer = firstrun.predict("adlt2018", logged, query=query, device="cpu")
    assert answer["times"] == 2
    assert answer["minutes"] == pytest.approx(2 * 30, abs=6)


@pytest.mark.download
def test_a_topic_in_another_language_is_refused(logged):
    query = "Finde die Momente, in denen ich mit dem Bus gefahren bin"
    with pytest.raises(firstrun.InputError, match="siglip2"):
        firstrun.predict("adlt2018", logged, query=query)


def stays_of(*days, goes_on):
    """Fill days of four parts of six hours: H is home, W work, > a movement and . unknown."""
    marks = np.array([list(day) for day in days]).repeat(360, axis=1)
    places = 1 * (marks == "H") + 2 * (marks == "W")
    filled = stays(places, movements=1 * (marks == ">"), goes_on=goes_on)
    # The middle of each part stands for it.
    return ["".join(".HW"[code] for code in day[180::360]) for day in filled]


@pytest.mark.parametrize(
    ("days", "goes_on", "expected"),
    [
        ([".H>W"], [], ["HH.W"]),
        # An evening is spent where the next morning begins.
        (["H>..", "W>HH"], [True], ["H.WW", "W.HH"]),
        # Without a next morning, it is spent where most days begin.
        (["H>..", "W>HH", "H>.."], [False, True], ["H.HH", "W.HH", "H.HH"]),
        # Nothing is made up between two journeys, or for a day without a log.
        (["H>.>", "H>HH", "...."], [True, True], ["H...", "H.HH", "...."]),
    ],
)
def test_a_stay_has_one_place(days, goes_on, expected):
    assert stays_of(*days, goes_on=goes_on) == expected


def test_feedback_as_people_save_it_and_with_a_damaged_first_line(demo, tmp_path):
    collection = read_collection(demo("lmrt2018").test)
    first, second = collection.ids[:2]

    text = f"Image;Topic;Relevant\r\n{first};T.001;YES\r\n\r\n{second};1;no\r\n"
    saved = written(tmp_path, "a.csv", text)
    assert read_feedback(saved, collection, topics=[1]) == {1: {0: True, 1: False}}

    damaged = written(tmp_path, "b.csv", f"n/a,{first},yes\n1,{second},no\n")
    with pytest.raises(firstrun.InputError, match="line 1"):
        read_feedback(damaged, collection, topics=[1])


@pytest.mark.parametrize("is_relevant", [True, False])
def test_feedback_moves_the_query(is_relevant):
    """The words fit all alike. Pictures 0 and 1 are of one kind, and 2 and 3 of another."""

    def embed(sentences):
        return np.array([[1.0, 0, 0]] * len(sentences))

    embeddings = np.array([[0.6, 0.8, 0], [0.6, 0.8, 0], [0.6, 0, 0.8], [0.6, 0, 0.8]])
    evidence = Evidence(embeddings, slots=100 * np.arange(4), embed=embed)
    scores = evidence.relevance(
        wording_of("a dog"), Method(feedback=0), judged={2: is_relevant}
    ).scores
    assert (scores[3] > scores[1]) == is_relevant


@pytest.mark.parametrize(
    ("query", "denied", "has_span"),
    [
        ("a beach with no people", ["people"], False),
        ("a forget-me-not", [], False),
        ("lunch with April", [], False),
        ("lunch in April", [], True),
        ("a dog in 2022", [], True),
    ],
)
def test_negations_and_dates_and_what_only_looks_so(query, denied, has_span):
    topic = from_query(query)
    assert list(whole_wording(topic).denied) == denied
    assert (str(topic.span) != "all days") == has_span
