import pytest
from helpers import written

import firstrun

OBJECTS = "!Extinguisher !Chair !Printer !Bookshelf Urinal Trash !Phone !Fridge"
TEN = "".join(f"1,u1_2016-08-15_0508{n}0_1,0.5\n" for n in range(10))
CASES = [
    ("robot2014", "a.results", f"1 Toilet {OBJECTS}\n", None),
    ("robot2014", "a.results", f"\ufeff1 Toilet {OBJECTS}\n", "byte-order mark"),
    ("robot2014", "a.results", f"1 HallEntrance {OBJECTS}\n", "write Hall"),
    ("robot2014", "a.results", f"1 Hall {OBJECTS.replace(' !Fridge', '')}\n", "leaves out Fridge"),
    ("robot2014", "a.results", f"1 Hall {OBJECTS.replace('Urinal Trash', 'Trash Urinal')}\n", "in the order"),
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
    ("plant2014", "a_run1.run", "".join(f"1;{n};{n};0.1\n" for n in range(1, 502)), "more than 500"),
    ("adlt2018", "a.csv", "1,2,30\n*****\nnotes\n", None),
    ("adlt2018", "a.csv", "1,0,30\n", "at least 1"),
    ("adlt2018", "a.csv", "1,2,30.5\n", "whole number"),
    ("adlt2018", "a.csv", "T.001,2,30\n", "plain integer"),
    ("adlt2018", "a.csv", "1,2,30\n\n2,1,1\n", "blank line"),
    ("lmrt2018", "a.csv", TEN, None),
    ("lmrt2018", "a.csv", TEN.split("\n", 1)[1], "at least 10"),
    ("lmrt2018", "a.csv", TEN.replace("0.5", "1.5", 1), "between 0 and 1"),
    ("lmrt2018", "a.csv", TEN + TEN, "already on line"),
    ("sem2015", "a_offsets.txt", "a\t0\nb\tNA\n", None),
    ("sem2015", "a_offsets.txt", "a\t0\nb\t1,5\n", "decimal point"),
    ("sem2015", "a_offsets.txt", "a\t0\n", "no line for gallery b"),
    ("sem2015", "a_offsets.txt", "a\t1\nb\t2\n", "offset of 0"),
    ("sem2015", "b_offsets.txt", "a\t0\nb\t2\n", "beside the offsets"),
]


@pytest.mark.parametrize(("task", "name", "text", "cause"), CASES, ids=[f"{c[0]}-{c[3]}" for c in CASES])
def test_check_names_the_fault(task, name, text, cause, tmp_path, cli):
    written(tmp_path, "a_clusters.txt", "a/1.jpg\t1\nb/1.jpg\t1\n")
    status, out, _ = cli("check", task, written(tmp_path, name, text))
    assert (status, (cause or "OK") in out) == (int(bool(cause)), True), out


def test_plant_queries_and_classes_are_checked_against_the_data(demo, tmp_path):
    faults = firstrun.check("plant2014", written(tmp_path, "a_run1.run", "5;999;1;1\n"), demo("plant2014").test)
    assert [fault.message.split()[:2] for fault in faults] == [
        ["no", "line"],
        ["unknown", "query"],
        ["unknown", "class"],
    ]


def test_the_real_drafts_fail_for_the_right_reasons(real, cli):
    folder = real / "lifelog2018"
    for data in ([], ["--data", folder / "allowed_image_ids.txt"]):
        status, out, _ = cli("check", "lmrt2018", folder / "draft_run_mixed_topic_ids.csv", *data)
        assert status == 1 and "'001' is not a plain integer" in out and "no line for topic 2;" in out
        assert "suffix" not in out
        status, out, _ = cli("check", "lmrt2018", folder / "draft_run_wrong_image_ids.csv", *data)
        assert status == 1 and "lacks its suffix" in out
