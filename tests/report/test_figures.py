"""A figure says what it rests on, and only repeats of one method are averaged."""

import json
import shlex
import shutil

import numpy as np
import pytest

import firstrun
from firstrun.configuring import Request
from firstrun.datasets.plants.records import read_all
from firstrun.tasks import find


@pytest.fixture(scope="module")
def sweep(demo, tmp_path_factory):
    """A folder with a model and its runs, for two seeds at each of two sizes, all of one team."""
    folder = tmp_path_factory.mktemp("sweep")
    data = demo("plant2014")
    for run, (size, seed) in enumerate([(16, 0), (16, 1), (32, 0), (32, 1)], start=1):
        model = folder / f"model{run}"
        settings = {"image_size": size, "seed": seed, "lda": True}
        firstrun.train("plant2014", data.train, model, "smoke", **settings)
        firstrun.predict("plant2014", data.test, folder / "runs", model, run=run)
    return folder


@pytest.mark.parametrize(("group_by", "start"), [("team", "firstrun "), ("settings", "")])
def test_runs_are_averaged_only_over_their_seeds(group_by, start, sweep, demo):
    truth = demo("plant2014").truth
    rows = firstrun.compare("plant2014", sweep / "runs", truth, group_by=group_by).rows
    ranked = {row["run"]: row for row in rows if row["rank"]}
    assert ranked.keys() == {f"{start}image_size=16", f"{start}image_size=32"}

    runs = [sweep / f"runs/firstrun_run{run}.run" for run in (1, 2)]
    first, second = (firstrun.score("plant2014", run, truth).score for run in runs)
    assert ranked[f"{start}image_size=16"]["score"] == pytest.approx((first + second) / 2)


def test_models_are_grouped_by_their_settings_too(sweep):
    rows = firstrun.compare("plant2014", sorted(sweep.glob("model?")), group_by="settings").rows
    assert {(row["run"], row["runs"]) for row in rows} == {
        ("image_size=16", 2),
        ("image_size=32", 2),
    }


def test_identical_runs_get_no_deviation(sweep, demo, tmp_path):
    for run in (1, 2):
        shutil.copy(sweep / "runs/firstrun_run1.run", tmp_path / f"me_run{run}.run")
    comparison = firstrun.compare("plant2014", tmp_path, demo("plant2014").truth, group_by="team")
    assert comparison.rows[0]["deviation"] is None
    assert "had no effect" in comparison.text()
    assert r"\pm" not in comparison.text("latex")


@pytest.mark.parametrize(
    ("task", "settings", "has_effect"),
    [
        ("plant2014", {}, False),
        ("plant2014", {"lda": False}, True),
        ("plant2014", {"finetune": True}, True),
        ("plant2014", {"backbone": "tiny"}, True),
        ("plant2014", {"pretrained": False}, True),
        ("robot2009", {}, False),
        ("robot2014", {}, True),
        ("robot2014", {"method": "plain"}, False),
    ],
)
def test_a_seed_without_effect_gets_a_warning(task, settings, has_effect, capsys):
    request = Request.of(find(task), None, {"seed": 3, **settings})
    request.warn_of_unused(request.for_training())
    assert ("seed: no effect" in capsys.readouterr().err) != has_effect


def test_a_part_of_one_unit_has_no_interval_and_no_test(demo, trained, tmp_path):
    data = demo("plant2011")
    chance = tmp_path / "chance_run1.txt"
    chance.write_text(data.chance[".txt"])
    runs = [trained("plant2011")[1][0], chance]
    comparison = firstrun.compare("plant2011", runs, data.truth, by="author")
    parts = [row for row in comparison.rows if row["author"] != "all"]
    assert {(row["units"], row["ci_low"], row["diff_low"], row["p_holm"]) for row in parts} == {
        (1, None, None, None)
    }
    assert "no interval" in comparison.text("latex")


def test_the_caption_names_the_units_that_were_used(demo, trained):
    _, (run, _) = trained("plant2014")
    caption = firstrun.compare("plant2014", run, demo("plant2014").truth, by="author").caption
    assert "Unit: author" in caption
    assert "its unit: observation" in caption
    # Its held-out items are single plants, and no transects.
    assert "transect" not in firstrun.compare("plant2025", trained("plant2025")[0]).caption


@pytest.mark.parametrize("file", ["", "held_out.npz"])
def test_a_model_of_another_task_is_refused(file, trained):
    with pytest.raises(firstrun.InputError, match="for robot2014, not plant2014"):
        firstrun.compare("plant2014", trained("robot2014")[0] / file)


@pytest.mark.parametrize("as_folder", [False, True])
def test_the_files_of_a_users_folds_are_pooled(as_folder, sweep, tmp_path):
    columns = dict(np.load(sweep / "model1/held_out.npz"))
    for fold in np.unique(columns["fold"]):
        rows = columns["fold"] == fold
        by_item = {key: values[rows] for key, values in columns.items() if len(values) == len(rows)}
        np.savez(tmp_path / f"net50_fold{fold}.npz", **(columns | by_item))

    folds = [tmp_path] if as_folder else sorted(tmp_path.iterdir())
    comparison = firstrun.compare("plant2014", [sweep / "model1", *folds])
    model, pooled = comparison.rows
    assert pooled["run"] == (tmp_path.name if as_folder else "net50_fold*.npz")
    assert pooled["score"] == model["score"]
    assert f"On the {len(columns['items'])} held-out" in comparison.caption


def test_train_says_how_few_species_it_could_validate(demo, tmp_path, cli):
    seen = set()
    photos = read_all(demo("plant2014").train)
    for photo in photos:
        if photo.species == photos[0].species or photo.species not in seen:
            (tmp_path / "train" / photo.species).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo.path, tmp_path / "train" / photo.species)
        seen.add(photo.species)
    words = ["--data", tmp_path / "train", "--out", tmp_path / "model", "--config", "smoke"]
    _, out, err = cli("train", "plant2014", *words, "lda=true")
    assert "only 1 of the 9 species" in err
    assert "held_out_species" in out


def test_the_records_say_what_ran_and_their_command_repeats_it(sweep, cli):
    description = json.loads((sweep / "model4/model.json").read_text())
    record = json.loads((sweep / "runs/firstrun_run4.json").read_text())
    for entries in (description, record):
        assert entries["runtime"]["device"] in ("cpu", "cuda")
        assert entries["runtime"]["precision"] in ("32", "bf16")
        assert "torch" in entries["versions"]
        assert entries["seconds"] >= 0

    run = sweep / "runs/firstrun_run4.run"
    text = run.read_text()
    run.unlink()
    for entries in (description, record):
        status, _, _ = cli(*shlex.split(entries["command"])[1:])
        assert status == 0
    assert run.read_text() == text


def test_a_model_as_the_config_repeats_its_training(sweep, demo, tmp_path, capsys):
    train = demo("plant2014").train
    firstrun.train("plant2014", train, tmp_path / "again", sweep / "model4")
    assert "other data" not in capsys.readouterr().err
    with np.load(tmp_path / "again/held_out.npz") as again:
        expected = np.load(sweep / "model4/held_out.npz")["probabilities"]
        assert again["probabilities"].tolist() == expected.tolist()

    firstrun.train("plant2014", train, tmp_path / "fewer", sweep / "model4", limit=60)
    assert "trained on other data" in capsys.readouterr().err
