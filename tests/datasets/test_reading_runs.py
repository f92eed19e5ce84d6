"""Reading runs: every ordinary spelling is forgiven, and whatever is doubtful is named."""

import re

import pytest
from helpers import spellings, written
from hypothesis import given
from hypothesis import strategies as st

import firstrun
from firstrun.io.tables import as_number, as_whole

# A correct run of each task, and its separator.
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
    with_decimal_commas = text.replace(separator, ";").replace(".", ",")
    for spelling in [*spellings(text, separator), with_decimal_commas]:
        path = written(tmp_path, "run.txt", spelling)
        assert firstrun.read_run(task, path) == clean, repr(spelling)


@pytest.mark.parametrize("task", RUNS)
def test_a_damaged_line_is_named(task, tmp_path):
    text, separator = RUNS[task]
    lines = text.splitlines(keepends=True)
    lines.insert(1, f"1x{separator}?{separator}?\n")
    path = written(tmp_path, "run.txt", "".join(lines))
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
    damaged_line = len(text.splitlines()) - 1  # It is always the last but one.
    with pytest.raises(firstrun.InputError, match=f"line {damaged_line}: cannot read"):
        firstrun.read_run(task, written(tmp_path, "run.txt", text))


@pytest.mark.parametrize("text", ['"1 KT"\n"2 UK"\n', "1 KT,,\n2 UK,,\n", '"1 KT";\n"2 UK";\n'])
def test_lines_that_a_spreadsheet_held_in_one_cell(text, tmp_path):
    assert firstrun.read_run("robot2009", written(tmp_path, "run.txt", text)) == {1: "KT", 2: "UK"}


@pytest.mark.parametrize("task", RUNS)
def test_other_encodings_and_huge_files_are_refused(task, tmp_path):
    text, _ = RUNS[task]
    path = written(tmp_path, "run.txt", text.encode("utf-16"))
    with pytest.raises(firstrun.InputError, match="not UTF-8"):
        firstrun.read_run(task, path)

    with path.open("wb") as file:
        file.truncate(2 << 30)  # 2 GiB, in a sparse file.
    with pytest.raises(firstrun.InputError, match="over the limit"):
        firstrun.read_run(task, path)


@pytest.mark.parametrize("task", RUNS)
@given(data=st.data())
def test_any_edit_is_read_or_explained(task, tmp_path, data):
    text, _ = RUNS[task]
    start = data.draw(st.integers(0, len(text)))
    length = data.draw(st.integers(0, 9))
    noise = data.draw(st.text('01.,;\t \n"!-eNA²\0é', max_size=6))
    path = written(tmp_path, "a_run1.run", text[:start] + noise + text[start + length :])
    faults = firstrun.check(task, path)
    try:
        firstrun.read_run(task, path)
    except firstrun.InputError:
        assert faults, "check accepted a run that cannot be read"


@pytest.mark.parametrize("text", ["nan", "inf", "1_000", "1,000.5", "", "1e999"])
def test_doubtful_numbers_are_no_numbers(text):
    assert as_number(text) is None


def test_thousands_are_not_mistaken_for_units():
    assert as_whole("7") == 7
    assert as_whole("007") == 7
    assert as_whole("7.0") == 7
    assert as_whole("7,000") is None
    assert as_whole("7.5") is None


@pytest.mark.parametrize(
    ("task", "text", "fault"),
    [
        ("robot2014", "1 Hall Chair\n1 Hall Chair\n", "frame 1 is there twice"),
        (
            "robot2014",
            "1 Hall Chair\n0 Hall Chair\n",
            "the frame number '0' is not a whole number of at least 1",
        ),
        (
            "robot2014",
            "1 Hall Chair\n2 Hall Chair !Chair\n",
            "an object is claimed both present and absent",
        ),
        (
            "robot2014",
            "1 Hall Chair\n2\n",
            "'2' has 1 field(s); a line should read `number Room Object",
        ),
        ("robot2009", "1 KT\n1 KT\n", "frame 1 is there twice"),
        ("robot2009", "1 KT\n0 KT\n", "the frame number '0' is not a whole number of at least 1"),
        (
            "robot2009",
            "1 KT\n2 KT CR\n",
            "'2 KT CR' has 3 field(s); a line should read `number [ROOM]`",
        ),
        (
            "plant2011",
            "1.jpg A b 1 1\n1.jpg A c 0 1\n",
            "the rank '0' is not a whole number of at least 1",
        ),
        (
            "plant2011",
            "1.jpg A b 1 1\n1.jpg A c 2 x\n",
            "the score 'x' is not a number; a line should read `N.jpg",
        ),
        ("plant2011", "1.jpg A b 1 1\n1.jpg A b 2 1\n", "query 1.jpg has this class twice"),
        ("plant2014", "1;7;1;0.5\n1;8;1;0.5\n", "query 1 has this rank twice"),
        (
            "plant2014",
            "1;7;1;0.5\n1;8;x;0.5\n",
            "the rank 'x' is not a whole number of at least 1; a line should read `q",
        ),
        ("plant2014", "1;7;1;0.5\n2;8;0;0.5\n", "some queries' ranks start at 0 and some do not"),
        ("adlt2018", "1,2,3\n1,2,3\n", "topic 1 is there twice"),
        (
            "adlt2018",
            "1,2,3\nx,2,3\n",
            "the topic 'x' is not a number; a line should read `topic,times,minutes`",
        ),
        ("adlt2018", "1,2,3\n2,x,3\n", "the number of times 'x'"),
        ("adlt2018", "1,2,3\n2,2,x\n", "the number of minutes 'x'"),
        ("adlt2018", "1,2,3\n2,2\n", "2 field(s)"),
        ("lmrt2018", "1,a,1\n1,A,1\n", "topic 1 lists 'A' twice"),
        (
            "lmrt2018",
            "1,a,1\n1,b,x\n",
            "the confidence 'x' is not a number; a line should read `topic,image id",
        ),
        ("lmrt2018", "1,a,1\n1,b,1,2\n", "'1,b,1,2' has 4 field(s)"),
        ("sem2015", "a\t0\na\t1\n", "gallery 'a' is there twice"),
        (
            "sem2015",
            "a\t0\nb\tx\n",
            "the offset 'x' is not a number; a line should read `gallery<TAB>seconds`",
        ),
        ("sem2015", "a\t0\nb\t-2e12\n", "the offset '-2e12' is over 1e+12"),
        ("sem2015", "a\t0\nb\t1\t2\n", r"'b\t1\t2' has 3 field(s)"),
    ],
)
def test_a_line_that_cannot_be_scored_is_named_with_its_cause(task, text, fault, tmp_path):
    with pytest.raises(firstrun.InputError, match=re.escape(f"run.txt, line 2: {fault}")):
        firstrun.read_run(task, written(tmp_path, "run.txt", text))


@pytest.mark.parametrize(
    ("task", "run", "truth", "fault"),
    [
        (
            "robot2014",
            "1 Hall Chair\n2 Hall Chair\n",
            "photo,room,objects\n1.png,Hall,Chair\n",
            "frame 2",
        ),
        ("robot2009", "1 KT\n2 KT\n", "1 KT\n", "frame 2"),
        ("adlt2018", "1,2,3\n2,2,3\n", "1,2,3\n", "topic 2"),
        ("lmrt2018", "1,a,1\n2,a,1\n", "1,a,1\n", "topic 2"),
        ("sem2015", "a\t0\nb\t1\n", "a\t0\n", "gallery 'b'"),
    ],
)
def test_a_line_that_the_truth_lacks_is_named(task, run, truth, fault, tmp_path):
    run_file = written(tmp_path, "run.txt", run)
    truth_file = written(tmp_path, "truth.csv", truth)
    with pytest.raises(firstrun.InputError, match=f"run.txt, line 2: {fault} is not in the truth"):
        firstrun.score(task, run_file, truth_file)


@pytest.mark.parametrize(
    ("task", "header"),
    [
        ("robot2009", "frame room"),
        ("plant2014", "query;ClassId;rank;score"),
        ("adlt2018", "topic,times,minutes"),
        ("lmrt2018", "topic,image id,confidence"),
        ("sem2015", "gallery\tseconds"),
    ],
)
def test_a_header_sets_the_order_of_the_columns(task, header, tmp_path, caplog):
    text, separator = RUNS[task]
    clean = firstrun.read_run(task, written(tmp_path, "run.txt", text))
    assert not caplog.messages

    backwards = ""
    for line in [header, *text.splitlines()]:
        fields = line.split(separator)
        backwards += separator.join(reversed(fields)) + "\n"
    assert firstrun.read_run(task, written(tmp_path, "run.txt", backwards)) == clean
