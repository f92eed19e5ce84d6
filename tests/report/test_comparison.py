import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import written
from scipy import stats

import firstrun
from firstrun.datasets.lifelog import adlt_scoring as adlt2018
from firstrun.datasets.scores import Scores
from firstrun.report.comparison import compare_scores, holm, interval, paired_p
from firstrun.tasks import find


def test_the_interval_agrees_with_scipy():
    units = np.random.default_rng(0).exponential(size=80)
    expected = stats.bootstrap(
        [units], np.mean, method="percentile", random_state=1
    ).confidence_interval
    mean = Scores("", 0, {}, [], dict.fromkeys(range(80)))
    assert interval(units, mean) == pytest.approx(expected, rel=0.02)
    assert interval(units, replace(mean, summed=True)) == pytest.approx(
        80 * np.array(expected), rel=0.02
    )
    weighted = replace(mean, weights=dict(enumerate(units)))
    assert interval(0.7 * units, weighted) == pytest.approx((0.7, 0.7))


@pytest.mark.parametrize("count", [9, 60])
def test_the_paired_test_agrees_with_scipy(count):
    differences = np.random.default_rng(1).normal(0.2, 1, count)
    expected = stats.permutation_test(
        [differences], np.sum, permutation_type="samples", random_state=0
    ).pvalue
    assert paired_p(differences) == pytest.approx(expected, abs=1e-9 if count < 15 else 0.02)


def test_equal_runs_do_not_differ():
    assert paired_p(np.zeros(20)) == 1


def test_names_stay_text_and_published_results_are_marked():
    runs = [
        (Path(name), adlt2018.score({1: (n, 4)}, {1: (2, 4)}))
        for n, name in enumerate(["=1+1|a_b&c.csv", "b.csv"], 1)
    ]
    tables = {
        form: compare_scores(find("adlt2018").benchmark, runs, None, None, (), True).text(form)
        for form in ("csv", "markdown", "latex")
    }
    rows = list(csv.reader(tables["csv"].splitlines()))
    assert [row[1:3] for row in rows[1:]] == [
        ["b.csv", "1.0"],
        ["'=1+1|a_b&c.csv", "0.75"],
        ["CIE@UTB", "0.556"],
    ]
    assert "only on the official test set" in rows[-1][rows[0].index("note")]
    assert r"=1+1\|a\_b\&c.csv" in tables["markdown"] and r"=1+1$|$a\_b\&c.csv" in tables["latex"]


def test_holm_on_paper():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_teams_are_rows_with_a_mean_a_deviation_and_a_difference(tmp_path):
    truth = written(tmp_path, "truth.txt", "1,10,10\n2,10,10\n")
    for team, answers in {"my_new": (10, 9, 8), "old": (5, 5, 5)}.items():
        for number, answer in enumerate(answers, 1):
            written(
                tmp_path,
                f"runs/{team}_run{number}.csv",
                f"1,{answer},{answer}\n2,{answer},{answer}\n",
            )
    options = {
        "group_by": "team",
        "baseline": "old",
        "metrics": ["times_score"],
        "published": False,
    }
    comparison = firstrun.compare("adlt2018", tmp_path / "runs", truth, **options)
    new, old = json.loads(json.dumps(comparison.rows))
    figures = [
        new[key] for key in ("runs", "score", "deviation", "difference", "diff_low", "times_score")
    ]
    assert (new["run"], old["run"]) == ("my_new", "old") and figures == pytest.approx(
        [3, 0.9, 0.1, 0.4, 0.4, 0.9]
    )
    assert r"my\_new & $\mathbf{0.900} \pm 0.100$" in comparison.text("latex")
