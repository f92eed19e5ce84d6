"""PlantCLEF 2025: its score, its run and its tables."""

import re

import pytest
from helpers import written
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import firstrun
from firstrun.datasets.plants import plot_runs, plot_scoring
from firstrun.datasets.plants.plots import read_prior
from firstrun.datasets.plants.single_plants import read_table

HEADER = '"quadrat_id","species_ids"\n'
# One quadrat's named species and its true ones, out of six.
NAMED_AND_TRUE = st.tuples(st.sets(st.integers(0, 5)), st.sets(st.integers(0, 5), min_size=1))


def test_the_score_is_a_mean_over_transects(tmp_path, capsys):
    # The F1 of a is 1, of b and c 1/2, and of d, which has no line, 0.
    run = written(tmp_path, "run.csv", HEADER + '"a","[1, 2]"\n"b","[1]"\n"c","[3, 4, 5]"\n')
    rows = ['"a","[1, 2]"', '"b","[1, 2, 3]"', '"c","[3]"', '"d","[9]"']

    without_transects = written(tmp_path, "alike.csv", HEADER + "\n".join(rows))
    scores = firstrun.score("plant2025", run, without_transects)
    assert scores.score == pytest.approx((1 + 0.5 + 0.5 + 0) / 4)
    assert "counts alike" in capsys.readouterr().err

    lines = [f"{row},{transect}\n" for row, transect in zip(rows, "XXXY", strict=True)]
    scores = firstrun.score("plant2025", run, written(tmp_path, "truth.csv", "".join(lines)))
    expected = pytest.approx((2 / 3 + 0) / 2)  # X has a, b and c, and Y has d.
    assert scores.score == expected
    assert 1 - sum(item["lost"] for item in scores.items) == expected


@given(st.lists(NAMED_AND_TRUE, min_size=1))
def test_the_score_agrees_with_scikit_learn(quadrats):
    run = {}
    truth = {}
    is_named = []
    is_true = []
    for number, (named, true) in enumerate(quadrats):
        run[str(number)] = [str(species) for species in named]
        truth[str(number)] = [str(species) for species in true]
        is_named.append([species in named for species in range(6)])
        is_true.append([species in true for species in range(6)])

    expected = f1_score(is_true, is_named, average="samples")
    assert plot_scoring.score(run, truth, transects={}).score == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"quadrat_id","species_ids"\r\n\r\n"A-20200101","[7, 8]"\r\n"B","[9]"\r\n,\r\n',
        "A-20200101,[7, 8]\nB,[9]",
        "plot_id;species_ids\nA-20200101;[7,8]\nB;[9]\n",
        "My run\nQUADRAT_ID\tSPECIES_IDS\nA-20200101\t['7', '8']\nB\t[9.0]\n",
    ],
)
def test_a_run_as_people_save_it(text, tmp_path):
    answers = plot_runs.read(written(tmp_path, "a.csv", text))
    assert answers == {"A-20200101": ["7", "8"], "B": ["9"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1000001,", "[77,", "line 2: the species 77 is not in species_ids.csv"),
        (
            '"T1-1-20230701","[1000001, 1000002, 1000003]"\n',
            "",
            "no line for quadrat T1-1-20230701",
        ),
        ("T1-1-20240701", "T1-1-20230701", "line 3: quadrat T1-1-20230701 is already on line 2"),
        ("T1-1-20230701", "T9", "line 2: the quadrat 'T9' is not among"),
        ("1000003]", "1000003", "line 2: a broken list"),
        ("[1000001, 1000002, 1000003]", "[]", "line 2: an empty list"),
        ("1000002", "1000001", "line 2: the list names a species twice"),
        ('"T1-1-20230701"', "T1-1-20230701", "both fields in quotes"),
        (HEADER, "plot_id;species_ids\n", "line 1: this is the 2024 form"),
        (HEADER, "", "line 1: the first line must be the header"),
    ],
)
def test_check_names_the_fault(old, new, message, demo, tmp_path):
    data = demo("plant2025")
    run = written(tmp_path, "a_run1.csv", data.chance[".csv"].replace(old, new, 1))
    faults = firstrun.check("plant2025", run, data.test)
    assert any(message in str(fault) for fault in faults)


def test_the_training_table_as_people_save_it(tmp_path):
    long_cell = "x;" * 100_000
    text = (
        "image_name;organ;species_id;obs_id;url\n"
        f'1.jpg;habit;12;5;"{long_cell}"\n'
        "\n"
        "2.jpg;;13.0;;\n"
        ";;;;\n"
    )
    with_commas = text.replace(";", ",").replace("image_name", "Image_Name")
    from_spreadsheet = "\ufeff" + with_commas.replace("\n", "\r\n")
    for variant in (text, from_spreadsheet):
        rows = read_table(written(tmp_path, "a.csv", variant))
        # The line, the image, the species, the observation and the view.
        assert [row[:5] for row in rows] == [
            (2, "1.jpg", "12", "5", "Entire"),
            (4, "2.jpg", "13", "", ""),
        ]

    bad_lines = {"3.jpg;leaf": "has 2 fields", "3.jpg;leaf;oak;1;": "the species_id 'oak'"}
    for line, cause in bad_lines.items():
        with pytest.raises(firstrun.InputError, match=f"line 6: {cause}"):
            read_table(written(tmp_path, "a.csv", text + line))


def test_every_figure_on_paper(tmp_path, caplog):
    # The quadrats a and b share a transect, and weigh 1/4 each. The quadrat c weighs 1/2.
    truth = written(tmp_path, "truth.csv", 'a,"[1, 2, 3]",X\nb,[4],X\nc,[5],Y\n')
    scores = firstrun.score("plant2025", {"a": [1, 9.0], "c": ["5"]}, truth)

    assert scores.task == "plant2025"
    assert scores.items[0] == {
        "quadrat": "a",
        "transect": "X",
        "score": 0.4,  # 2 * 1 right / (2 named + 3 true)
        "weight": 0.25,
        "precision": 0.5,
        "recall": 1 / 3,
        "lost": 0.15,  # 0.25 * (1 - 0.4)
        "missed": ["2", "3"],
        "wrong": ["9"],
        "right": ["1"],
    }
    assert scores.units == {"X": 0.2, "Y": 1}  # X has 0.4 for a, and 0 for b.
    assert scores.metrics == {
        "f1": 0.6,
        "precision": 0.625,  # 1/8 from a, and 1/2 from c.
        "recall": pytest.approx(1 / 12 + 1 / 2),
        "quadrats": 3,
        "transects": 2,
        "per_transect": {"X": {"quadrats": 2, "score": 0.2}, "Y": {"quadrats": 1, "score": 1}},
    }
    assert caplog.messages == ["the run: no line for quadrat b, which scores 0"]

    without_transects = plot_scoring.score(run={}, truth={"a": ["1"]}, transects={})
    assert without_transects.metrics["transects"] == 0
    assert without_transects.items[0]["transect"] == ""


def test_the_run_is_written_as_kaggle_shows_it():
    text = plot_runs.text({"a": ["1", "2"], 'b"': ["3"]})
    assert text == HEADER + '"a","[1, 2]"\n"b""","[3]"\n'


@pytest.mark.parametrize(
    ("text", "expected_transects"),
    [
        ('transect,species_ids,quadrat_id\nX,"[7, 8]",a\n', {"a": "X"}),
        ('"quadrat_id","species_ids","Transect"\n"1","a","[7, 8]","X"\n', {"a": "X"}),
        ('"[np.int64(7), np.int64(8), 7]",a\n', {}),
        ("a,[7. 8.],NA\n", {}),
        ("quadrat_id,species_ids,remark\na,[7, 8],X\n", {}),
    ],
)
def test_columns_are_told_apart(text, expected_transects, tmp_path):
    answers, transects = plot_runs.read_with_transects(written(tmp_path, "a.csv", text))
    assert answers == {"a": ["7", "8"]}
    assert transects == expected_transects


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("a,[7]\nA,[8]\n", "line 2: the quadrat 'a' is there twice"),
        ("a,[7]\nc,[8]\n", "line 2: the quadrat 'c' is not in the truth"),
        ("a,[7]\nb,[8\n", "line 2: the list '[8' needs one pair of brackets"),
        ("a,[7]\nb,[oak]\n", "line 2: the species 'oak' is not a whole number"),
        ("a,[7],X\nb,[8]\n", "line 2: has no transect"),
        ("a,1234567\nb,[8]\n", "line 1: cannot read 'a,1234567'"),
    ],
)
def test_what_cannot_be_scored_is_named(text, fault, tmp_path):
    run = written(tmp_path, "a.csv", text)
    with pytest.raises(firstrun.InputError, match=re.escape(f"a.csv, {fault}")):
        plot_runs.read_with_transects(run, known=["a", "b"])


@pytest.mark.parametrize(
    ("label", "cause"), [("oak", "'oak' is not a whole number"), ("1.36E+06", "been rounded")]
)
def test_a_species_in_a_dict_must_be_an_id(label, cause):
    with pytest.raises(firstrun.InputError, match=cause):
        plot_scoring.score(run={"a": [label]}, truth={"a": ["1"]}, transects={})


def test_a_prior_may_have_a_column_of_remarks(tmp_path):
    table = written(tmp_path, "prior.csv", "species_id,weight,Remarks\n1,2,tall\n")
    assert read_prior(table) == {"": {"1": 2}}


def test_a_stray_quote_swallows_no_row_of_a_table(tmp_path):
    table = written(tmp_path, "prior.csv", 'species_id,weight,note\n1,2,"tall\n2,3,short\n')
    with pytest.raises(firstrun.InputError, match=r"line 2: .* a quote is missing"):
        read_prior(table)


@pytest.mark.parametrize("quadrat", ["1;", ";", "a;[b", "[a];"])
def test_a_quadrat_whose_id_holds_a_semicolon_is_read_back(quadrat, tmp_path):
    run = written(tmp_path, "a.csv", f'"quadrat_id","species_ids"\n"{quadrat}","[7, 8]"\n')
    answers = firstrun.read_run("plant2025", run)
    assert {name: list(species) for name, species in answers.items()} == {quadrat: ["7", "8"]}
