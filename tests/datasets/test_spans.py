from contextlib import suppress
from datetime import date

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st

from firstrun.datasets.spans import parse
from firstrun.datasets.topics import from_query, read_topics
from firstrun.errors import InputError

SPANS = {
    "2016-08-15 to 2016-08-19": "2016-08-15 to 2016-08-19",
    "2016-09-05 - 2016-09-09": "2016-09-05 to 2016-09-09",
    "2016-09-19 to 2016-09-25, 16:00 to 20:00": "2016-09-19 to 2016-09-25, 16:00-20:00",
    "Weekends": "Sat Sun",
    "Every Saturday": "Sat",
    "on weekend days": "Sat Sun",
    "from 29th Aug to 4th Sep": "29 Aug to 4 Sep",
    "from 19th Sept to 25 Sept": "19 Sep to 25 Sep",
    "From 13 August to 16 August": "13 Aug to 16 Aug",
    "from 11:00am to 3:00pm": "all days, 11:00-15:00",
    "between 15 and 19 August 2016": "2016-08-15 to 2016-08-19",
    "Aug 15\u201319": "15 Aug to 19 Aug",
    "15/08/2016 to 19/08/2016": "2016-08-15 to 2016-08-19",
    "Monday to Wednesday, 11-3pm": "Mon Tue Wed, 11:00-15:00",
    "except weekends": "Mon Tue Wed Thu Fri",
    "after 12pm": "all days, 12:00-24:00",
    "in September": "1 Sep to 30 Sep",
}


@pytest.mark.parametrize(("text", "meaning"), SPANS.items())
def test_spans_alone_and_inside_a_sentence(text, meaning):
    assert str(parse(text, True)[0]) == meaning
    assert str(from_query(f"Find the moments when I sat in the sun {text}.").span) == meaning


@pytest.mark.parametrize(
    "text",
    [
        "last week",
        "05/09/2016",
        "2016-02-30",
        "2016-08-19 to 2016-08-15",
        "at 25:00",
        "from 9 to 5",
        "last Monday",
        "on the 15th",
    ],
)
def test_what_is_not_understood_is_quoted(text, tmp_path):
    for field in (f"<adl>eating</adl><span>{text}</span>", f"<description>I was eating {text}</description>"):
        with pytest.raises(InputError, match=f"line 2: cannot understand the span in .*{text}"):
            read_topics(written(tmp_path, "t.xml", f"<topics>\n<topic><id>1</id>{field}</topic></topics>"))


def test_both_end_days_count_and_hours_can_cross_midnight():
    span = parse("29 Aug to 4 Sep, 22:00 to 02:00", True)[0]
    assert [span.has_day(date(2016, *day)) for day in ((8, 28), (8, 29), (9, 4), (9, 5))] == [False, True, True, False]
    assert sum(span.minutes()) == 240


@given(
    st.lists(
        st.sampled_from(
            [
                "15",
                "31st",
                "feb",
                "Aug",
                "2016",
                "0000-01-01",
                "to",
                "-",
                "and",
                "between",
                "after",
                "before",
                "3pm",
                "24:00",
                "not",
                "monday",
                "night",
                ",",
                "9999-12-31",
            ]
        )
    )
)
def test_any_words_give_a_span_or_a_value_error(words):
    with suppress(ValueError):
        span = parse(" ".join(words), True)[0]
        assert any(span.minutes()) and str(span)


def test_the_real_topics(real):
    spans = {
        name: [str(t.span) for t in read_topics(real / f"lifelog2018/{name}_topics_2018.xml")]
        for name in ("adlt", "lmrt")
    }
    assert spans["adlt"] == [
        *("2016-08-15 to 2016-08-19", "2016-08-29 to 2016-09-04", "2016-09-26 to 2016-10-02"),
        *("2016-09-19 to 2016-09-25, 16:00-20:00", "Sat Sun", "Sat Sun", "2016-09-05 to 2016-09-09"),
    ]
    assert spans["lmrt"] == ["all days", "all days, 11:00-15:00", *["all days"] * 8]
    assert [t.number for t in read_topics(real / "lifelog2018/ntcir12_topics_dryrun.xml")] == list(range(1, 11))


def test_yaml_topics_add_prompts_places_and_hours(tmp_path):
    text = "\ufeffTopics:\r\n- ID: T.007\r\n  title: Café\r\n  prompts: [a cup]\r\n"
    text += "  places: Costa\r\n  hours: 16:00-18:30\r\n"
    [topic] = read_topics(written(tmp_path, "t.YAML", text))
    assert (topic.number, topic.prompts, topic.places, str(topic.span)) == (
        7,
        ("a cup",),
        ("Costa",),
        "all days, 16:00-18:30",
    )
    with pytest.raises(InputError, match=r"line 2: unknown key 'promts'; did you mean prompts"):
        read_topics(written(tmp_path, "t.yaml", "- id: 1\n  promts: a cup\n"))
