"""What commits e6c9b57, fa20ac3, f3be1f5 and de8c162 stored still works; and what they promised, but for CHANGELOG."""

import inspect
import json
import re
import shutil
import zipfile
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import assert_same_answers, flags, written

import firstrun
from firstrun.config import presets
from firstrun.configuring import Request
from firstrun.migrations.folders import RETIRED_KEYS
from firstrun.tasks import find

HERE = Path(__file__).parent
REFERENCE = (HERE / "reference-format1.txt").read_text()
TASKS = ["robot2014", "robot2009", "plant2014", "adlt2018", "lmrt2018", "sem2015"]
GROUPS = {"All": TASKS, "The robots": TASKS[:2], "Lifelog": TASKS[3:5]}
MODELS = [*TASKS, "tuned"]
VARIANTS = [
    "plant2025",
    "plants-plain",
    "plants-lda",
    "plants-tuned",
    "rooms-plain",
    "rooms-svm",
    "places-plain",
]
THIRD = ["plant2025", "plants-plain", "plants-lda", "rooms-plain", "rooms-svm", "places-plain"]
FORMAT_3 = [
    f"format3/{name}" for name in (*TASKS, *THIRD, "dinov2-frozen", "dinov2-tuned", "dinov2-paired")
]
FORMAT_4 = [
    f"format4/{name}" for name in (*TASKS, *THIRD, "dinov2-frozen", "dinov2-tuned", "tuned-bf16")
]
FORMAT_2 = [f"format2/{name}" for name in TASKS + VARIANTS]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    for number in (1, 2, 3, 4):
        shutil.unpack_archive(HERE / f"format{number}.tar.xz", folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, monkeypatch):
    """How each model was made, and what it scored. Paths are relative to the current folder."""
    monkeypatch.chdir(unpacked)
    indices = (
        json.loads(path.read_text())
        for path in [Path("index.json"), *Path().glob("format?/index.json")]
    )
    return {name: case for index in indices for name, case in index.items()}


def scores(case, model, out):
    runs = firstrun.predict(
        case["task"], case["test"], out, model, **case["options"].get("predict", {})
    )
    return [
        firstrun.score(case["task"], run, case["truth"]).score
        for run in runs[: len(case["scores"])]
    ]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_scores_as_it_did(name, released, tmp_path):
    assert scores(released[name], f"{name}/model", tmp_path) == pytest.approx(
        released[name]["scores"], rel=0.02
    )


@pytest.mark.parametrize("name", MODELS + FORMAT_2 + FORMAT_3 + FORMAT_4)
def test_a_model_answers_as_it_did(name, released, tmp_path):
    """Those of format 1 are held to what fa20ac3 answered."""
    case, options = released[name], released[name]["options"].get("predict", {})
    runs = firstrun.predict(
        case["task"], case["test"], tmp_path, f"{name}/model", device="cpu", **options
    )
    for run in runs[: find(case["task"]).benchmark.scored_files]:
        assert_same_answers(
            case["task"],
            run,
            Path(name, "runs" if name in FORMAT_3 + FORMAT_4 else "runs2", run.name),
        )


@pytest.mark.parametrize("name", ["dinov2-tuned", "plant2014", "robot2014", "lmrt2018", "sem2015"])
def test_a_folder_of_format_4_resumes(name, released, tmp_path, capsys):
    case, model = (
        released[f"format4/{name}"],
        shutil.copytree(f"format4/{name}/model", tmp_path / "model"),
    )
    epochs = json.loads((model / "model.json").read_text())["settings"]["epochs"]
    options = case["options"].get("train", {}) | case["settings"] | {"epochs": epochs + 1}
    firstrun.train(case["task"], case["train"], model, "smoke", device="cpu", **options)
    assert f"Resuming from epoch {epochs} of {epochs + 1}" in capsys.readouterr().err


def as_if_saved_from_a_gpu(stage):
    """torch keeps each tensor's device as text, after its length."""
    with zipfile.ZipFile(stage) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(stage, "w") as archive:
        for name, data in members.items():
            archive.writestr(
                name, data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0") if "pkl" in name else data
            )


@pytest.mark.parametrize("name", ["tuned-bf16", "dinov2-tuned"])
def test_a_tuning_of_format_4_in_half_precision_is_named_and_not_resumed(
    name, released, tmp_path, capsys
):
    case, model = (
        released[f"format4/{name}"],
        shutil.copytree(f"format4/{name}/model", tmp_path / "model"),
    )
    if name == "dinov2-tuned":
        firstrun.load(model)
        assert "half precision" not in capsys.readouterr().err
        as_if_saved_from_a_gpu(model / "backbone.ckpt")

    firstrun.load(model)
    assert "was fine-tuned in half precision" in capsys.readouterr().err
    with pytest.raises(firstrun.InputError, match="train again, with a new --out"):
        firstrun.train("plant2014", case["train"], model, "smoke", **case["settings"])


@pytest.mark.parametrize(
    "name", ["robot2009", "format2/robot2009", "format3/plants-lda", "format3/dinov2-paired"]
)
def test_an_old_model_can_be_saved_in_todays_format(name, released, tmp_path):
    from firstrun.engine.checkpoints import save_model

    case = released[name]
    save_model(tmp_path, firstrun.load(f"{name}/model"))
    run = firstrun.predict(
        case["task"], case["test"], tmp_path / "runs", tmp_path / "model.ckpt", device="cpu"
    )[0]
    assert_same_answers(
        case["task"], run, Path(name, "runs" if name in FORMAT_3 else "runs2", run.name)
    )


def test_a_tuning_under_the_oldest_transformers_goes_on(released, tmp_path, capsys):
    case, model = (
        released["format3/dinov2-tuned"],
        shutil.copytree("format3/dinov2-tuned/model", tmp_path / "model"),
    )
    firstrun.train("plant2014", case["train"], model, "smoke", **case["settings"] | {"epochs": 3})
    assert "Resuming from epoch 2 of 3 (backbone)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "text"),
    [("adlt2018", "sharpness: 9\nswitch: 0.1"), ("robot2009", "tta: 2\nrelight: 2")],
)
def test_a_configuration_with_keys_that_are_gone_opens(task, text, tmp_path):
    assert (
        Request.of(find(task), written(tmp_path, "own.yaml", f"{text}\nseed: 7"), {})
        .for_training()
        .seed
        == 7
    )


@pytest.mark.parametrize("name", ["plant2014", "plants-lda", "lmrt2018", "sem2015"])
def test_a_folder_of_format_2_resumes(name, released, tmp_path, capsys):
    case, model = (
        released[f"format2/{name}"],
        shutil.copytree(f"format2/{name}/model", tmp_path / "model"),
    )
    options = case["options"].get("train", {}) | case["settings"]
    firstrun.train(case["task"], case["train"], model, "smoke", epochs=10, **options)
    assert json.loads((model / "model.json").read_text())["format"] == 4


def test_a_configuration_of_format_1_does_not_inherit_lda(tmp_path):
    def settings(text):
        chosen = Request.of(
            find("plant2014"), written(tmp_path, "own.yaml", text), {}
        ).for_training()
        return chosen.lda, chosen.layers

    assert settings("backbone: fisher\npretrained: false\nimage_size: 288\ntta: 4\n") == (False, 1)
    assert settings("backbone: resnet50d\npretrained: false\nfinetune: true\n") == (False, 1)
    assert settings("backbone: hf:facebook/dinov2-base\n") == (True, 4)


def test_a_seeded_folder_of_format_1_keeps_its_split_and_takes_the_same_command_again(
    released, tmp_path
):
    model = shutil.copytree("plant2014/model", tmp_path / "model")
    description = json.loads((model / "model.json").read_text())
    description["settings"]["seed"] = 5
    written(model, "model.json", json.dumps(description))
    for _ in range(3):
        firstrun.train("plant2014", released["plant2014"]["train"], model, "smoke", seed=5)
        assert json.loads((model / "model.json").read_text())["settings"]["split_seed"] == 5


def test_the_weight_average_of_format_1_goes_on_from_its_step(released):
    from firstrun.engine.checkpoints import load
    from firstrun.migrations.folders import upgrade_stage

    # 72 training photos in batches of 16 make five steps an epoch, and one epoch was done.
    assert (
        upgrade_stage(load(Path("killed/model/backbone.ckpt"), ""))["averaging_state"]["n_averaged"]
        == 5
    )


def test_a_threshold_for_a_lifelog_model_of_format_1_gets_a_warning(released, tmp_path, capsys):
    case = released["adlt2018"]
    firstrun.predict(
        "adlt2018",
        case["test"],
        tmp_path,
        "adlt2018/model",
        threshold=0.1,
        **case["options"]["predict"],
    )
    assert "threshold was on another scale" in capsys.readouterr().err


@pytest.mark.parametrize("name", MODELS)
def test_a_run_is_read_scored_and_reported(name, released, tmp_path, cli):
    case = released[name]
    run = f"{name}/runs/firstrun_run1{find(case['task']).benchmark.run_files[0]}"
    assert firstrun.score(case["task"], run, case["truth"]).score == pytest.approx(
        case["scores"][0]
    )
    status, _, err = cli(
        "report",
        case["task"],
        f"{name}/runs",
        "--truth",
        case["truth"],
        "--out",
        tmp_path / "a.html",
    )
    assert (status, err) == (0, "") and "data:image/" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("name", TASKS)
def test_a_finished_folder_takes_more_epochs(name, released, tmp_path):
    case, model = released[name], shutil.copytree(f"{name}/model", tmp_path / "model")
    firstrun.train(
        name, case["train"], model, "smoke", epochs=10, **case["options"].get("train", {})
    )
    assert scores(case, model, tmp_path)[0] >= 0.9 * case["scores"][0]


def test_a_killed_training_resumes(released, tmp_path, capsys):
    case, model = released["tuned"], shutil.copytree("killed/model", tmp_path / "model")
    firstrun.train("plant2014", case["train"], model, "smoke", **case["settings"])
    assert "Resuming from epoch 1 of 6 (backbone)" in capsys.readouterr().err
    assert scores(case, model, tmp_path) == pytest.approx(case["scores"], abs=0.05)


def test_a_lifelog_folder_refuses_other_labels(released, tmp_path):
    case, model = released["lmrt2018"], shutil.copytree("lmrt2018/model", tmp_path / "model")
    fewer = written(
        tmp_path,
        "labels.csv",
        Path(case["options"]["train"]["labels"]).read_text().partition("\n")[2],
    )
    with pytest.raises(firstrun.InputError, match="was trained on other data"):
        firstrun.train("lmrt2018", case["train"], model, "smoke", labels=fewer)


def table(heading):
    rows = REFERENCE.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    assert rows
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def names(cell):
    return re.findall(r"`([^`]+)`", cell)


def tasks_in(cell):
    return [task for part in cell.split(", ") for task in GROUPS.get(part) or names(part)]


def usage(cli, capsys, *words):
    with pytest.raises(SystemExit):
        cli(*words, "--help")
    return capsys.readouterr().out


def test_every_command_and_flag_is_there(cli, capsys):
    for line in (
        line for cell, _ in table("Command") for line in names(cell) if "--clear" not in line
    ):
        command, *rest = line.split()
        for task in [[task] for task in TASKS] if rest[0] == "TASK" else [[]]:
            assert set(re.findall(r"--[\w-]+", line)) <= set(
                re.findall(r"--[\w-]+", usage(cli, capsys, command, *task))
            )
    for tasks, option, commands, _ in table("Task | Option"):
        commands = commands.split(", ") + ["compare", "report"] * ("score" in commands)
        for task in tasks_in(tasks):
            assert all(
                f"{names(option)[0]} " in usage(cli, capsys, command, task) for command in commands
            )


def test_every_preset_and_key_is_there():
    for cell, tasks, _ in table("Preset"):
        assert all(set(names(cell)) <= presets(task).keys() for task in tasks_in(tasks))
    for tasks, cell in table("Tasks | Keys"):
        for task in tasks_in(tasks):
            keys = set(names(cell)) - {
                *RETIRED_KEYS.get(task, ()),
                *["diversity"] * (task == "adlt2018"),
            }
            assert keys <= {key.name for key in fields(find(task).settings)}


def test_every_python_name_keeps_its_arguments():
    for cell, _ in table("Name"):
        name, _, arguments = names(cell)[0].partition("(")
        assert name in firstrun.__all__
        if arguments:
            parameters = list(inspect.signature(getattr(firstrun, name)).parameters.values())
            now = [
                str(parameter.replace(annotation=parameter.empty)).replace("'", '"')
                for parameter in parameters
            ]
            promised = arguments.removesuffix(")").split(", ")
            assert now[: len(promised) - 1] == promised[:-1] and promised[-1] in now
    assert [key.name for key in fields(firstrun.Fault)] == ["path", "line", "message"]
    assert {"task", "score", "metrics", "items"} <= {key.name for key in fields(firstrun.Scores)}


@pytest.mark.parametrize("task", TASKS[3:5])
def test_the_lifelogs_keys_and_topic_lists_are_accepted(task, released, tmp_path, cli):
    topic = "- {id: 1, title: cooking, places: [Home], prompts: [a stove], exclude: [driving], hours: [8am to 8pm]}\n"
    options = {"data": released[task]["test"], "checkpoint": f"{task}/model", "out": tmp_path}
    keys = ["threshold=0.1", "bridge=3", *["diversity=2"] * (task == "lmrt2018")]
    assert (
        cli(
            "predict", task, *flags(options), "--topics", written(tmp_path, "t.yaml", topic), *keys
        )[0]
        == 0
    )
    assert firstrun.check(task, tmp_path / "firstrun_run1.csv", released[task]["test"]) == []
