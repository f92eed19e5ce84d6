"""`firstrun compare`: its statistics, and its tables."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import written
from scipy import stats

import firstrun
from firstrun.datasets.lifelog import adlt_scoring
from firstrun.datasets.scores import Scores
from firstrun.report.comparison import compare_scores
from firstrun.report.significance import holm, interval, paired_p
from firstrun.tasks import find


def test_the_interval_agrees_with_scipy():
    count = 80
    units = np.random.default_rng(0).exponential(size=count)
    bootstrap = stats.bootstrap([units], np.mean, method="percentile", random_state=1)
    expected = np.array(bootstrap.confidence_interval)

    averaged = Scores(task="", score=0, metrics={}, items=[], units=dict.fromkeys(range(count)))
    assert interval(units, averaged) == pytest.approx(expected, rel=0.02)

    summed = replace(averaged, summed=True)
    assert interval(units, summed) == pytest.approx(count * expected, rel=0.02)

    # Every unit scores 0.7 times its weight, so every resample has the weighted mean 0.7.
    weighted = replace(averaged, weights=dict(enumerate(units)))
    assert interval(0.7 * units, weighted) == pytest.approx((0.7, 0.7))


# On 9 units both tests are exact. On 60, both draw at random.
@pytest.mark.parametrize(("count", "tolerance"), [(9, 1e-9), (60, 0.02)])
def test_the_paired_test_agrees_with_scipy(count, tolerance):
    differences = np.random.default_rng(1).normal(0.2, 1, count)
    expected = stats.permutation_test(
        [differences], np.sum, permutation_type="samples", random_state=0
    )
    assert paired_p(differences) == pytest.approx(expected.pvalue, abs=tolerance)


def test_equal_runs_do_not_differ():
    assert paired_p(np.zeros(20)) == 1


def test_names_stay_text_and_published_results_are_marked():
    truth = {1: (2, 4)}  # Topic 1 took place 2 times, for 4 minutes.
    runs = [
        (Path("=1+1|a_b&c.csv"), adlt_scoring.score({1: (1, 4)}, truth)),  # (0.5 + 1) / 2
        (Path("b.csv"), adlt_scoring.score({1: (2, 4)}, truth)),
    ]
    benchmark = find("adlt2018").benchmark
    comparison = compare_scores(
        benchmark, runs, group_by=None, baseline=None, metrics=(), published=True
    )

    header, *rows = csv.reader(comparison.text("csv").splitlines())
    assert [row[1:3] for row in rows] == [
        ["b.csv", "1.0"],
        ["'=1+1|a_b&c.csv", "0.75"],  # The quote keeps a spreadsheet from reading a formula.
        ["CIE@UTB", "0.556"],
    ]
    assert "only on the official test set" in rows[-1][header.index("note")]
    assert r"=1+1\|a\_b\&c.csv" in comparison.text("markdown")
    assert r"=1+1$|$a\_b\&c.csv" in comparison.text("latex")


def test_holm_on_paper():
    # In rising order: 4 * 0.01, 3 * 0.03, then 2 * 0.04 raised to the 0.09 before it, and 1 * 0.6.
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_teams_are_rows_with_a_mean_a_deviation_and_a_difference(tmp_path):
    """Every true figure is 10, so one team's runs score 1, 0.9 and 0.8, and the other's all 0.5."""
    truth = written(tmp_path, "truth.txt", "1,10,10\n2,10,10\n")
    answers_of_teams = {"my_new": (10, 9, 8), "old": (5, 5, 5)}
    for team, answers in answers_of_teams.items():
        for number, answer in enumerate(answers, start=1):
            text = f"1,{answer},{answer}\n2,{answer},{answer}\n"
            written(tmp_path, f"runs/{team}_run{number}.csv", text)

    comparison = firstrun.compare(
        "adlt2018",
        tmp_path / "runs",
        truth,
        group_by="team",
        baseline="old",
        metrics=["times_score"],
        published=False,
    )
    new, old = json.loads(json.dumps(comparison.rows))  # The rows hold only plain values.
    assert new["run"] == "my_new"
    assert old["run"] == "old"
    assert new["runs"] == 3
    assert new["score"] == pytest.approx(0.9)
    assert new["deviation"] == pytest.approx(0.1)
    assert new["difference"] == pytest.approx(0.4)
    assert new["diff_low"] == pytest.approx(0.4)  # Both topics differ by the same.
    assert new["times_score"] == pytest.approx(0.9)
    assert r"my\_new & $\mathbf{0.900} \pm 0.100$" in comparison.text("latex")
