from contextlib import suppress

import pytest
from helpers import spellings, written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.io.tables import as_number, as_whole

RUNS = {
    "robot2014": ("1 Toilet !Chair Urinal\n2 Unknown Chair !Urinal\n", " "),
    "robot2009": ("1 KT\n2 UK\n", " "),
    "plant2014": ("7;30;1;0.5\n7;31;2;0.25\n8;31;1;1\n", ";"),
    "adlt2018": ("1,3,40\n2,1,5\n", ","),
    "lmrt2018": ("1,u1_2016-08-15_050835_1,0.9\n1,u1_2016-08-15_050922_1,0.8\n", ","),
    "sem2015": ("café\t0.0\n02\t-3.5\n03\tNA\n", "\t"),
}


@pytest.mark.parametrize("task", RUNS)
def test_ordinary_spellings_read_the_same(task, tmp_path):
    text, separator = RUNS[task]
    clean = firstrun.read_run(task, written(tmp_path, "run.txt", text))
    for spelling in [*spellings(text, separator), text.replace(separator, ";").replace(".", ",")]:
        assert firstrun.read_run(task, written(tmp_path, "run.txt", spelling)) == clean, repr(spelling)


@pytest.mark.parametrize("task", RUNS)
def test_a_damaged_line_is_named(task, tmp_path):
    text, separator = RUNS[task]
    path = written(tmp_path, "run.txt", text.replace("\n", f"\n1x{separator}?{separator}?\n", 1))
    with pytest.raises(firstrun.InputError, match=r"run\.txt, line 2: "):
        firstrun.read_run(task, path)


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("adlt2018", "n/a,3,40\n2,1,5\n"),
        ("adlt2018", "topic,times,minutes\n,3,40\n2,1,5\n"),
        ("lmrt2018", "#REF!,u1_2016-08-15_050835_1,0.9\n1,u1_2016-08-15_050922_1,0.8\n"),
        ("robot2009", "l KT\n2 KT\n"),
    ],
)
def test_a_damaged_first_row_is_no_header(task, text, tmp_path):
    with pytest.raises(firstrun.InputError, match=f"line {len(text.splitlines()) - 1}: cannot read"):
        firstrun.read_run(task, written(tmp_path, "run.txt", text))


@pytest.mark.parametrize("text", ['"1 KT"\n"2 UK"\n', "1 KT,,\n2 UK,,\n", '"1 KT";\n"2 UK";\n'])
def test_lines_that_a_spreadsheet_held_in_one_cell(text, tmp_path):
    assert firstrun.read_run("robot2009", written(tmp_path, "run.txt", text)) == {1: "KT", 2: "UK"}


@pytest.mark.parametrize("task", RUNS)
def test_other_encodings_and_huge_files_are_refused(task, tmp_path):
    with pytest.raises(firstrun.InputError, match="not UTF-8"):
        firstrun.read_run(task, path := written(tmp_path, "run.txt", RUNS[task][0].encode("utf-16")))
    with path.open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(firstrun.InputError, match="over the limit"):
        firstrun.read_run(task, path)


@pytest.mark.parametrize("task", RUNS)
@given(data=st.data())
def test_any_edit_is_read_or_explained(task, tmp_path, data):
    text = RUNS[task][0]
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 9))
    noise = data.draw(st.text('01.,;\t \n"!-eNA²\0é', max_size=6))
    path = written(tmp_path, "a_run1.run", text[:start] + noise + text[start + length :])
    faults = firstrun.check(task, path)
    with suppress(firstrun.InputError):
        firstrun.read_run(task, path)
        return
    assert faults, "check accepted a run that cannot be read"


@pytest.mark.parametrize("text", ["nan", "inf", "1_000", "1,000.5", "", "1e999"])
def test_doubtful_numbers_are_no_numbers(text):
    assert as_number(text) is None


def test_thousands_are_not_mistaken_for_units():
    assert [as_whole(text) for text in ("7", "007", "7.0", "7,000", "7.5")] == [7, 7, 7, None, None]
