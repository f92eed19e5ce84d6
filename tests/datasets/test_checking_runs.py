"""`check` accepts a correct run of every task, and names each fault of a wrong one."""

import pytest
from helpers import written

import firstrun

OBJECTS = "!Extinguisher !Chair !Printer !Bookshelf Urinal Trash !Phone !Fridge"
# Lines of an LMRT run, for topic 1, which needs ten images.
LINES = [f"1,u1_2016-08-15_0508{digit}0_1,0.5\n" for digit in range(10)]
TEN = "".join(LINES)
NINE = "".join(LINES[:9])
# The task, the run file's name and text, and the cause of its fault, or None if it is correct.
CASES = [
    ("robot2014", "a.results", f"1 Toilet {OBJECTS}\n", None),
    ("robot2014", "a.results", f"\ufeff1 Toilet {OBJECTS}\n", "byte-order mark"),
    ("robot2014", "a.results", f"1 HallEntrance {OBJECTS}\n", "write Hall"),
    ("robot2014", "a.results", f"1 Hall {OBJECTS.replace(' !Fridge', '')}\n", "leaves out Fridge"),
    (
        "robot2014",
        "a.results",
        f"1 Hall {OBJECTS.replace('Urinal Trash', 'Trash Urinal')}\n",
        "in the order",
    ),
    ("robot2014", "a.results", f"2 Hall {OBJECTS}\n", "no line for frame 1"),
    ("robot2014", "a.results", f"1 Hall {OBJECTS}\n" * 2, "already on line 1"),
    ("robot2009", "a.results", "1 KT\n2\n3 UK\n", None),
    ("robot2009", "a.results", "1 Unknown\n", "neither UK"),
    ("plant2014", "a_run1.run", "1;8;2;0.1\n1;7;1;0.9\n", None),
    ("plant2014", "a_run5.run", "1;7;1;0.9\n", "file name"),
    ("plant2014", "a_run1.run", "1.jpg;7;1;0.9\n", "_image.run"),
    ("plant2014", "a_run1.run", "1;7;0.9;1\n1;8;0.1;2\n", "swapped"),
    ("plant2014", "a_run1.run", "1;7;1;0.9\n1;8;1;0.1\n", "no tie"),
    ("plant2014", "a_run1.run", "1;7;1;0.9\n1;8;3;0.1\n", "gap"),
    ("plant2014", "a_run1.run", "1;7;1;0.9\n1;7;2;0.1\n", "class twice"),
    (
        "plant2014",
        "a_run1.run",
        "".join(f"1;{rank};{rank};0.1\n" for rank in range(1, 502)),
        "more than 500",
    ),
    ("adlt2018", "a.csv", "1,2,30\n*****\nnotes\n", None),
    ("adlt2018", "a.csv", "1,0,30\n", "at least 1"),
    ("adlt2018", "a.csv", "1,2,30.5\n", "whole number"),
    ("adlt2018", "a.csv", "T.001,2,30\n", "plain integer"),
    ("adlt2018", "a.csv", "1,2,30\n\n2,1,1\n", "blank line"),
    ("lmrt2018", "a.csv", TEN, None),
    ("lmrt2018", "a.csv", "".join(LINES[1:]), "at least 10"),
    ("lmrt2018", "a.csv", TEN.replace("0.5", "1.5", 1), "between 0 and 1"),
    ("lmrt2018", "a.csv", TEN + TEN, "already on line"),
    ("sem2015", "a_offsets.txt", "a\t0\nb\tNA\n", None),
    ("sem2015", "a_offsets.txt", "a\t0\nb\t1,5\n", "decimal point"),
    ("sem2015", "a_offsets.txt", "a\t0\n", "no line for gallery b"),
    ("sem2015", "a_offsets.txt", "a\t1\nb\t2\n", "offset of 0"),
    ("sem2015", "b_offsets.txt", "a\t0\nb\t2\n", "beside the offsets"),
]


@pytest.mark.parametrize(
    ("task", "name", "text", "cause"), CASES, ids=[f"{task}-{cause}" for task, _, _, cause in CASES]
)
def test_check_names_the_fault(task, name, text, cause, tmp_path, cli):
    written(tmp_path, "a_clusters.txt", "a/1.jpg\t1\nb/1.jpg\t1\n")
    status, out, _ = cli("check", task, written(tmp_path, name, text))
    if cause is None:
        assert status == 0, out
        assert "OK" in out
    else:
        assert status == 1, out
        assert cause in out


def test_plant_queries_and_classes_are_checked_against_the_data(demo, tmp_path):
    run = written(tmp_path, "a_run1.run", "5;999;1;1\n")
    faults = firstrun.check("plant2014", run, demo("plant2014").test)
    first_words = [fault.message.split()[:2] for fault in faults]
    assert first_words == [["no", "line"], ["unknown", "query"], ["unknown", "class"]]


def test_the_real_drafts_fail_for_the_right_reasons(real, cli):
    folder = real / "lifelog2018"
    for flags in ([], ["--data", folder / "allowed_image_ids.txt"]):
        status, out, _ = cli("check", "lmrt2018", folder / "draft_run_mixed_topic_ids.csv", *flags)
        assert status == 1
        assert "'001' is not a plain integer" in out
        assert "no line for topic 2;" in out
        assert "suffix" not in out

        status, out, _ = cli("check", "lmrt2018", folder / "draft_run_wrong_image_ids.csv", *flags)
        assert status == 1
        assert "lacks its suffix" in out


@pytest.mark.parametrize(
    ("task", "name", "text", "faults"),
    [
        (
            "robot2014",
            "a.results",
            f"1 Videoconference {OBJECTS}\n2 Unknown {OBJECTS} Trash\n3 Hal {OBJECTS} Fone\n4\n",
            [
                "2: Trash is listed 2 times",
                "3: unknown room 'Hal'; did you mean Hall?",
                "3: unknown object 'Fone'; did you mean Phone?",
                "4: '4' does not have the form `number Room",
            ],
        ),
        (
            "robot2009",
            "a.results",
            "01 kt\n1 KT\n3 XX\n4 KT CR\n",
            [
                "None: no line for frame 2",
                "2: frame 1 is already on line 1",
                "3: 'XX' is neither UK nor one of BO, CR,",
                "4: '4 KT CR' does not have the form `number [ROOM]`",
            ],
        ),
        (
            "plant2011",
            "a.txt",
            "1.png A b 1 1\n2.jpg A b 0 1\n3.jpg A b 1 x\n3.jpg A c 1 1\n4.jpg A 1 1\n",
            [
                "1: the picture '1.png' is not named",
                "2: the rank '0'",
                "3: the score 'x'",
                "4: query 3.jpg has this rank twice",
                "5: '4.jpg A 1 1' does not have the form `N.jpg",
            ],
        ),
        (
            "plant2014",
            "a_run1_image.run",
            '1;7;1;1\n1;8;3;x\n2;7;0;1\n"3"; 9;1;1\n4;7\n',
            [
                "None: the queries are observations, "
                "so the file name must end in .run, without _image",
                "2: the score 'x'",
                "2: query 1 has a gap",
                "3: the rank '0'",
                "4: the query '\"3\"' has spaces or",
                "4: the class ' 9' has spaces or",
                "5: '4;7' does not have the form `query;",
            ],
        ),
        (
            "plant2014",
            "a_run1.run",
            "1;7;1;1\n1;8;0.5;2\n1;9;0.2;3\n",
            ["2: the rank and score columns are swapped"],
        ),
        ("plant2025", "a.csv", '"quadrat_id","species_ids"\n', ["None: names no quadrat"]),
        (
            "adlt2018",
            "a.csv",
            "1,2,3\n1,x,3\n3,2,0\n4,1\n",
            [
                "None: no line for topic 2",
                "2: topic 1 is already on line 1",
                "2: the number of times 'x'",
                "3: the number of minutes '0'",
                "4: '4,1' does not have the form `topic,times,minutes`",
            ],
        ),
        (
            "lmrt2018",
            "a.csv",
            f"{NINE}1,u1_2016-08-15_050800_1,0\n1,u1_2016-08-15_050900,1\n1,cat,x\n1,dog,-0.1\n1\n",
            [
                "None: topic 1 has 9 distinct valid image ids",
                "10: in topic 1, image u1_2016-08-15_050800_1 is already",
                "11: the image id u1_2016-08-15_050900 lacks its suffix",
                "12: the confidence 'x'",
                "12: 'cat' is not an image id like u1_",
                "13: the confidence -0.1 is not between",
                "13: 'dog' is not",
                "14: '1' does not have the form `topic,image id,confidence`",
            ],
        ),
        (
            "sem2015",
            "a_offsets.txt",
            "a\t0\na\t0\nb\t2e12\nc\tx\nd\n",
            [
                "2: gallery a is already on line 1",
                "3: the offset is over 1e+12",
                "4: the offset 'x' is not a number",
                "5: 'd' does not have the form `gallery<TAB>seconds`",
                "None: no line for gallery c",
            ],
        ),
    ],
)
def test_check_lists_every_fault_with_its_line(task, name, text, faults, tmp_path):
    written(tmp_path, "a_clusters.txt", "a/1.jpg\t1\nb/1.jpg\t1\n")
    run = written(tmp_path, name, text)
    found = [f"{fault.line}: {fault.message}" for fault in firstrun.check(task, run)]
    assert len(found) == len(faults), found
    for message, expected_start in zip(found, faults, strict=True):
        assert message.startswith(expected_start)


def test_an_event_is_checked_against_its_folder_and_its_reference(tmp_path):
    for name in ("event/a/1.jpg", "event/b/1.jpg"):
        written(tmp_path, name, "")
    written(tmp_path, "a_clusters.txt", "a/1.jpg\t1\na/2.jpg\t1\n")
    run = written(tmp_path, "a_offsets.txt", "a\t5\nc\t0\n")
    faults = firstrun.check("sem2015", run, tmp_path / "event", reference="a")
    # A fault of the whole file has no line, and is sorted first.
    causes = [(fault.line or 0, fault.message.split(";")[0]) for fault in faults]
    assert sorted(causes) == [
        (0, "no line for file b/1.jpg"),
        (0, "no line for gallery b"),
        (1, "the reference gallery a must have an offset of 0"),
        (2, "the file 'a/2.jpg' is not in the event"),
        (2, "the gallery 'c' is not in the event"),
    ]


@pytest.mark.parametrize(("task", "text"), [("adlt2018", "1,2,3\n"), ("lmrt2018", TEN)])
def test_a_lifelog_run_is_checked_against_its_topics(task, text, tmp_path):
    xml = "<topics><topic><id>2</id><title>Cooking</title></topic></topics>"
    topics = written(tmp_path, "topics.xml", xml)
    faults = firstrun.check(task, written(tmp_path, "a.csv", text), topics=topics)
    assert faults[0].message.startswith("no line for topic 2")
    assert faults[1].line == 1  # It answers topic 1, which is not among the topics.


def test_rising_confidences_pass_with_a_warning(tmp_path, caplog):
    run = written(tmp_path, "a.csv", TEN)
    assert firstrun.check("lmrt2018", run) == []
    assert firstrun.read_run("lmrt2018", run)
    assert not caplog.messages

    # The first two lines have 0.4, so the confidence rises on the third.
    run = written(tmp_path, "a.csv", TEN.replace("0.5", "0.4", 2))
    assert firstrun.check("lmrt2018", run) == []
    assert firstrun.read_run("lmrt2018", run)
    places = [message.split(": confidences rise")[0] for message in caplog.messages]
    assert places == [f"{run}", f"{run}, line 3"]


@pytest.mark.parametrize(("task", "text"), [("adlt2018", "1,2,3\n"), ("lmrt2018", TEN)])
def test_missing_topics_are_counted_up_to_ten_thousand(task, text, tmp_path):
    topic_20000 = "".join(f"20000{line[1:]}\n" for line in text.splitlines())
    faults = firstrun.check(task, written(tmp_path, "a.csv", text + topic_20000))
    # Topics 2 to 10,000 are 9,999, and eight of them are named.
    assert faults[0].message.startswith("no line for topic 2, 3, 4, 5, 6, 7, 8, 9 and 9991 more;")
