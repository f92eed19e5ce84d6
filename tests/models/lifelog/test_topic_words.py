"""Denials, dates and nights in the words that people use."""

from datetime import date, datetime, timedelta

import numpy as np
import pytest
from helpers import written

import firstrun
from firstrun.datasets.lifelog.collection import MINUTE, Collection
from firstrun.datasets.lifelog.topics import from_query, read_topics
from firstrun.models.lifelog.wording import whole_wording


@pytest.fixture
def meals(tmp_path):
    """Eating at home at 8:00, at work at 12:00, while walking at 15:00, and in a cafe at 18:00."""
    rows = ["minute_ID,local_time,name,activity,img00_id"]
    concepts = []
    for hour, setting in {8: "Home,", 12: "Work,", 15: ",walking", 18: "Cafe,"}.items():
        for minute in range(10):
            image = f"u1_{hour}_{minute}"
            rows.append(f"{image},2018-06-01_{hour:02}:{minute:02},{setting},{image}")
            concepts.append(f"{image},eating")
    written(tmp_path, "concepts.csv", "\n".join(concepts))
    return written(tmp_path, "minutes.csv", "\n".join(rows)).parent


@pytest.mark.parametrize(
    ("query", "hours"),
    [
        ("eating at home", [8]),
        ("eating but not at home", [12, 15, 18]),
        ("eating when I wasn\N{RIGHT SINGLE QUOTATION MARK}t at home", [12, 15, 18]),
        ("eating away from home", [12, 15, 18]),
        ("eating, except at work", [8, 15, 18]),
        ("eating, neither at home nor at work", [15, 18]),
        ("eating but not at home or work", [15, 18]),
        ("eating, not at home and not at work", [15, 18]),
        ("eating when I was not walking", [8, 12, 18]),
        ("When I was not at home", [12, 15, 18]),
    ],
)
def test_a_denied_place_or_movement_is_left_out(query, hours, meals):
    answer = firstrun.predict("adlt2018", meals, query=query, config="smoke")
    assert [int(episode["first_minute"][-5:-3]) for episode in answer["episodes"]] == hours


@pytest.mark.parametrize(
    ("query", "subject", "excluded"),
    [
        ("eating when I wasn't at home", "eating", ["at home"]),
        ("When I was not at home", "anything", ["at home"]),
        ("a car outside my home", "a car outside my home", []),
        ("I don't remember the sushi bar", "i do not remember the sushi bar", []),
        ("sitting outside the cafe", "sitting outside the cafe", []),
    ],
)
def test_what_is_denied_is_in_no_prompt(query, subject, excluded):
    wording = whole_wording(from_query(query))
    assert (wording.subject, wording.excluded) == (subject, excluded)
    assert not any(words in prompt for words in excluded for prompt in wording.prompts)


@pytest.mark.parametrize(
    ("query", "span"),
    [
        ("a party. It was May or June 2015", "2015-05-01 to 2015-06-30"),
        ("a party. It was April or May.", "1 Apr to 31 May"),
        ("snow in December or January 2020", "2019-12-01 to 2020-01-31"),
        ("tea on 3 or 4 May 2018", "2018-05-03 to 2018-05-04"),
        ("a fair. It was in 2019 in September", "2019-09-01 to 2019-09-30"),
        ("a fair in February, in 2019", "2019-02-01 to 2019-02-28"),
        ("a fair in 2015 on the 10th of March", "2015-03-10"),
        ("Photos from 2019", "2019-01-01 to 2019-12-31"),
        ("photos of cats from 19 Aug 2016", "2016-08-19"),
        ("cats from 2019 onwards", "2019-01-01 to the end"),
        ("cats from 2017 to 2019", "2017-01-01 to 2019-12-31"),
        ("cats from 2019 to now", "2019-01-01 to the end"),
        ("photos of cats from 19 Aug 2016 on.", "2016-08-19 to the end"),
        ("snow between October and April 2020", "2019-10-01 to 2020-04-30"),
        ("drinks after 8 PM Friday", "Fri, 20:00-24:00"),
        ("drinks in Dublin Saturday", "Sat"),
        ("dinner at TGI Fridays", "all days"),
        ("dinner at Ruby Tuesday on a Monday", "Mon"),
        ("dinner in Dublin on Fridays", "Fri"),
    ],
)
def test_dates_as_people_say_them(query, span):
    assert str(from_query(query).span) == span


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("drinks on Friday night", ["Fri 23:00", "Sat 00:30"]),
        ("drinks on 7 June 2024 from 22:00 to 02:00", ["Fri 23:00", "Sat 00:30"]),
        ("drinks on Friday, but not from 06:00 to 22:00", ["Fri 01:00", "Fri 23:00"]),
        ("drinks on Friday before 6am", ["Fri 01:00"]),
        ("drinks at night", ["Fri 01:00", "Fri 23:00", "Sat 00:30", "Sat 23:00"]),
    ],
)
def test_a_night_belongs_to_the_day_on_which_it_starts(query, expected, tmp_path):
    days = [date(2024, 6, 7), date(2024, 6, 8)]  # A Friday and a Saturday.
    collection = Collection(tmp_path, days, ["", ""], np.zeros((2, 1440), MINUTE))
    allowed = collection.allowed(from_query(query)).ravel()
    slots = [slot for slot in (60, 1380, 1470, 2820) if allowed[slot]]
    times = [datetime(2024, 6, 7) + timedelta(minutes=slot) for slot in slots]
    assert [f"{time:%a %H:%M}" for time in times] == expected


def test_one_topics_wording_does_not_stop_a_file(tmp_path, capsys):
    text = "- {id: 1, description: a cake two years ago}\n- {id: 2, description: tea in May 2018}\n"
    topics = read_topics(written(tmp_path, "topics.yaml", text))
    assert [str(topic.span) for topic in topics] == ["all days", "2018-05-01 to 2018-05-31"]
    assert "topic 1 is answered without the time" in capsys.readouterr().err
