"""What earlier releases stored still works, and what the first one promised still holds.

The archives of formats 1 to 4 were made by the commits e6c9b57, fa20ac3, f3be1f5 and de8c162. The
promises are those of reference-format1.txt, but for the changes that CHANGELOG names.
"""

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

ROBOTS = ["robot2014", "robot2009"]
LIFELOGS = ["adlt2018", "lmrt2018"]
TASKS = [*ROBOTS, "plant2014", *LIFELOGS, "sem2015"]  # Those of the first release.
GROUPS = {"All": TASKS, "The robots": ROBOTS, "Lifelog": LIFELOGS}  # As the reference calls them.

# The folders of the stored models. Every format after the first has those of VARIANTS.
VARIANTS = ["plant2025", "plants-plain", "plants-lda", "rooms-plain", "rooms-svm", "places-plain"]
DINOV2 = ["dinov2-frozen", "dinov2-tuned"]
FORMAT_1 = [*TASKS, "tuned"]
FORMAT_2 = [f"format2/{name}" for name in (*TASKS, *VARIANTS, "plants-tuned")]
FORMAT_3 = [f"format3/{name}" for name in (*TASKS, *VARIANTS, *DINOV2, "dinov2-paired")]
FORMAT_4 = [f"format4/{name}" for name in (*TASKS, *VARIANTS, *DINOV2, "tuned-bf16")]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """A folder with the archives of all formats."""
    folder = tmp_path_factory.mktemp("format1")
    for number in (1, 2, 3, 4):
        shutil.unpack_archive(HERE / f"format{number}.tar.xz", folder, filter="data")
    return folder


@pytest.fixture
def released(unpacked, monkeypatch):
    """How each model was made, and what it scored. Paths are relative to the current folder."""
    monkeypatch.chdir(unpacked)
    cases = {}
    for index in [Path("index.json"), *Path().glob("format?/index.json")]:
        cases |= json.loads(index.read_text())
    return cases


def copy_of_model(name, tmp_path):
    return shutil.copytree(f"{name}/model", tmp_path / "model")


def description_of(model):
    return json.loads((model / "model.json").read_text())


def options_of(case, command):
    return case["options"].get(command, {})


def scores(case, model, out):
    """Predict with a model, and score as many of its runs as the case has scores for."""
    task = case["task"]
    runs = firstrun.predict(task, case["test"], out, model, **options_of(case, "predict"))
    scored_runs = runs[: len(case["scores"])]
    return [firstrun.score(task, run, case["truth"]).score for run in scored_runs]


def stored_run(name, run):
    """Return the run that a model gave then; for format 1, what fa20ac3 answered with it."""
    folder = "runs" if name in FORMAT_3 + FORMAT_4 else "runs2"
    return Path(name, folder, run.name)


# Stored models.


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_model_scores_as_it_did(name, released, tmp_path):
    case = released[name]
    assert scores(case, f"{name}/model", tmp_path) == pytest.approx(case["scores"], rel=0.02)


@pytest.mark.parametrize("name", FORMAT_1 + FORMAT_2 + FORMAT_3 + FORMAT_4)
def test_a_model_answers_as_it_did(name, released, tmp_path):
    case = released[name]
    task = case["task"]
    options = options_of(case, "predict")
    runs = firstrun.predict(task, case["test"], tmp_path, f"{name}/model", device="cpu", **options)
    for run in runs[: find(task).benchmark.scored_files]:
        assert_same_answers(task, run, stored_run(name, run))


@pytest.mark.parametrize(
    "name", ["robot2009", "format2/robot2009", "format3/plants-lda", "format3/dinov2-paired"]
)
def test_an_old_model_can_be_saved_in_todays_format(name, released, tmp_path):
    from firstrun.engine.checkpoints import save_model

    case = released[name]
    save_model(tmp_path, firstrun.load(f"{name}/model"))
    runs = firstrun.predict(
        case["task"], case["test"], tmp_path / "runs", tmp_path / "model.ckpt", device="cpu"
    )
    assert_same_answers(case["task"], runs[0], stored_run(name, runs[0]))


def test_a_threshold_for_a_lifelog_model_of_format_1_gets_a_warning(released, tmp_path, capsys):
    case = released["adlt2018"]
    options = case["options"]["predict"]
    firstrun.predict("adlt2018", case["test"], tmp_path, "adlt2018/model", threshold=0.1, **options)
    assert "threshold was on another scale" in capsys.readouterr().err


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_run_is_read_scored_and_reported(name, released, tmp_path, cli):
    case = released[name]
    task = case["task"]
    ending = find(task).benchmark.run_files[0]
    score = firstrun.score(task, f"{name}/runs/firstrun_run1{ending}", case["truth"]).score
    assert score == pytest.approx(case["scores"][0])

    page = tmp_path / "a.html"
    status, _, err = cli("report", task, f"{name}/runs", "--truth", case["truth"], "--out", page)
    assert status == 0
    assert err == ""
    assert "data:image/" in page.read_text()


# Trainings that go on.


@pytest.mark.parametrize("name", ["dinov2-tuned", "plant2014", "robot2014", "lmrt2018", "sem2015"])
def test_a_folder_of_format_4_resumes(name, released, tmp_path, capsys):
    case = released[f"format4/{name}"]
    model = copy_of_model(f"format4/{name}", tmp_path)
    epochs = description_of(model)["settings"]["epochs"]
    options = options_of(case, "train") | case["settings"] | {"epochs": epochs + 1}
    firstrun.train(case["task"], case["train"], model, "smoke", device="cpu", **options)
    assert f"Resuming from epoch {epochs} of {epochs + 1}" in capsys.readouterr().err


def as_if_saved_from_a_gpu(stage):
    """Rewrite a checkpoint's devices. torch keeps each as text, after four bytes of its length."""
    with zipfile.ZipFile(stage) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(stage, "w") as archive:
        for name, data in members.items():
            if "pkl" in name:
                data = data.replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0")
            archive.writestr(name, data)


@pytest.mark.parametrize("name", ["tuned-bf16", "dinov2-tuned"])
def test_a_tuning_of_format_4_in_half_precision_is_named_and_not_resumed(
    name, released, tmp_path, capsys
):
    case = released[f"format4/{name}"]
    model = copy_of_model(f"format4/{name}", tmp_path)
    if name == "dinov2-tuned":  # Its precision was left to the device, and the CPU took float32.
        firstrun.load(model)
        assert "half precision" not in capsys.readouterr().err
        as_if_saved_from_a_gpu(model / "backbone.ckpt")

    firstrun.load(model)
    assert "was fine-tuned in half precision" in capsys.readouterr().err
    with pytest.raises(firstrun.InputError, match="train again, with a new --out"):
        firstrun.train("plant2014", case["train"], model, "smoke", **case["settings"])


def test_a_tuning_under_the_oldest_transformers_goes_on(released, tmp_path, capsys):
    case = released["format3/dinov2-tuned"]
    model = copy_of_model("format3/dinov2-tuned", tmp_path)
    settings = case["settings"] | {"epochs": 3}
    firstrun.train("plant2014", case["train"], model, "smoke", **settings)
    assert "Resuming from epoch 2 of 3 (backbone)" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["plant2014", "plants-lda", "lmrt2018", "sem2015"])
def test_a_folder_of_format_2_resumes(name, released, tmp_path):
    case = released[f"format2/{name}"]
    model = copy_of_model(f"format2/{name}", tmp_path)
    options = options_of(case, "train") | case["settings"]
    firstrun.train(case["task"], case["train"], model, "smoke", epochs=10, **options)
    assert description_of(model)["format"] == 4


def test_a_seeded_folder_of_format_1_keeps_its_split_and_takes_the_same_command_again(
    released, tmp_path
):
    model = copy_of_model("plant2014", tmp_path)
    description = description_of(model)
    description["settings"]["seed"] = 5
    written(model, "model.json", json.dumps(description))
    for _ in range(3):
        firstrun.train("plant2014", released["plant2014"]["train"], model, "smoke", seed=5)
        assert description_of(model)["settings"]["split_seed"] == 5


def test_the_weight_average_of_format_1_goes_on_from_its_step(released):
    from firstrun.engine.checkpoints import load
    from firstrun.migrations.folders import upgrade_stage

    stage = upgrade_stage(load(Path("killed/model/backbone.ckpt"), ""))
    # 72 training photos in batches of 16 make five steps an epoch, and one epoch was done.
    assert stage["averaging_state"]["n_averaged"] == 5


@pytest.mark.parametrize("task", TASKS)
def test_a_finished_folder_takes_more_epochs(task, released, tmp_path):
    case = released[task]
    model = copy_of_model(task, tmp_path)
    firstrun.train(task, case["train"], model, "smoke", epochs=10, **options_of(case, "train"))
    assert scores(case, model, tmp_path)[0] >= 0.9 * case["scores"][0]


def test_a_killed_training_resumes(released, tmp_path, capsys):
    case = released["tuned"]
    model = copy_of_model("killed", tmp_path)
    firstrun.train("plant2014", case["train"], model, "smoke", **case["settings"])
    assert "Resuming from epoch 1 of 6 (backbone)" in capsys.readouterr().err
    assert scores(case, model, tmp_path) == pytest.approx(case["scores"], abs=0.05)


def test_a_lifelog_folder_refuses_other_labels(released, tmp_path):
    case = released["lmrt2018"]
    model = copy_of_model("lmrt2018", tmp_path)
    labels = Path(case["options"]["train"]["labels"]).read_text()
    _, _, without_first_line = labels.partition("\n")
    fewer = written(tmp_path, "labels.csv", without_first_line)
    with pytest.raises(firstrun.InputError, match="was trained on other data"):
        firstrun.train("lmrt2018", case["train"], model, "smoke", labels=fewer)


# Configurations.


def settings_from(task, text, tmp_path):
    """Return the settings that a user's configuration file gives a training."""
    config = written(tmp_path, "own.yaml", text)
    return Request.of(find(task), config, {}).for_training()


@pytest.mark.parametrize(
    ("task", "text"),
    [("adlt2018", "sharpness: 9\nswitch: 0.1"), ("robot2009", "tta: 2\nrelight: 2")],
)
def test_a_configuration_with_keys_that_are_gone_opens(task, text, tmp_path):
    assert settings_from(task, f"{text}\nseed: 7", tmp_path).seed == 7


@pytest.mark.parametrize(
    ("text", "lda", "layers"),
    [
        ("backbone: fisher\npretrained: false\nimage_size: 288\ntta: 4\n", False, 1),
        ("backbone: resnet50d\npretrained: false\nfinetune: true\n", False, 1),
        ("backbone: hf:facebook/dinov2-base\n", True, 4),
    ],
)
def test_a_configuration_of_format_1_does_not_inherit_lda(text, lda, layers, tmp_path):
    settings = settings_from("plant2014", text, tmp_path)
    assert settings.lda == lda
    assert settings.layers == layers


# The promises of the first release's reference.


def reference_table(heading):
    """Return the cells of each row, in the reference's table whose heading starts so."""
    _, _, from_heading = REFERENCE.partition(f"\n| {heading} |")
    text, _, _ = from_heading.partition("\n\n")
    lines = text.splitlines()[2:]  # Without the rest of the heading, and the rule below it.
    assert lines

    rows = []
    for line in lines:
        cells = re.split(r"(?<!\\)\|", line)[1:-1]  # At each bar that no backslash escapes.
        rows.append([cell.strip() for cell in cells])
    return rows


def names_in(cell):
    """Return whatever stands between backticks."""
    return re.findall(r"`([^`]+)`", cell)


def tasks_in(cell):
    tasks = []
    for part in cell.split(", "):
        tasks += GROUPS.get(part) or names_in(part)
    return tasks


def flags_in(text):
    """Return the words that start with two hyphens."""
    return set(re.findall(r"--[\w-]+", text))


def usage(cli, capsys, *words):
    with pytest.raises(SystemExit):
        cli(*words, "--help")
    return capsys.readouterr().out


def test_every_command_and_flag_is_there(cli, capsys):
    for cell, _ in reference_table("Command"):
        for line in names_in(cell):
            if "--clear" in line:
                continue
            command, first_argument, *_ = line.split()
            if first_argument != "TASK":
                assert flags_in(line) <= flags_in(usage(cli, capsys, command))
                continue
            for task in TASKS:
                assert flags_in(line) <= flags_in(usage(cli, capsys, command, task))


def test_every_option_of_a_task_is_there(cli, capsys):
    for tasks_cell, option_cell, commands_cell, _ in reference_table("Task | Option"):
        option = names_in(option_cell)[0]
        commands = commands_cell.split(", ")
        if "score" in commands:
            commands += ["compare", "report"]
        for task in tasks_in(tasks_cell):
            for command in commands:
                assert f"{option} " in usage(cli, capsys, command, task)


def test_every_preset_is_there():
    for presets_cell, tasks_cell, _ in reference_table("Preset"):
        for task in tasks_in(tasks_cell):
            assert set(names_in(presets_cell)) <= presets(task).keys()


def test_every_key_is_there():
    for tasks_cell, keys_cell in reference_table("Tasks | Keys"):
        for task in tasks_in(tasks_cell):
            promised = set(names_in(keys_cell)) - set(RETIRED_KEYS.get(task, ()))
            if task == "adlt2018":
                promised.discard("diversity")
            assert promised <= {key.name for key in fields(find(task).settings)}


def arguments_of(function):
    """Return a function's arguments as the reference writes them: with defaults, without types."""
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        untyped = parameter.replace(annotation=parameter.empty)
        arguments.append(str(untyped).replace("'", '"'))
    return arguments


def test_every_python_name_keeps_its_arguments():
    for cell, _ in reference_table("Name"):
        name, _, signature = names_in(cell)[0].partition("(")
        assert name in firstrun.__all__
        if not signature:
            continue
        # New arguments may have come before the last one, which is often **options.
        *leading, last = signature.removesuffix(")").split(", ")
        arguments = arguments_of(getattr(firstrun, name))
        assert arguments[: len(leading)] == leading
        assert last in arguments

    assert [key.name for key in fields(firstrun.Fault)] == ["path", "line", "message"]
    assert {"task", "score", "metrics", "items"} <= {key.name for key in fields(firstrun.Scores)}


@pytest.mark.parametrize("task", LIFELOGS)
def test_the_lifelogs_keys_and_topic_lists_are_accepted(task, released, tmp_path, cli):
    data = released[task]["test"]
    topic = (
        "- {id: 1, title: cooking, places: [Home], prompts: [a stove], exclude: [driving], "
        "hours: [8am to 8pm]}\n"
    )
    topics = written(tmp_path, "t.yaml", topic)
    options = flags({"data": data, "checkpoint": f"{task}/model", "out": tmp_path})
    keys = ["threshold=0.1", "bridge=3"]
    if task == "lmrt2018":
        keys.append("diversity=2")

    status, _, _ = cli("predict", task, *options, "--topics", topics, *keys)
    assert status == 0
    assert firstrun.check(task, tmp_path / "firstrun_run1.csv", data) == []


def test_lightning_opens_an_old_paired_model_that_was_saved_again(released, tmp_path):
    import torch

    from firstrun.engine.checkpoints import save_model

    module = firstrun.load("format3/dinov2-paired/model")
    save_model(tmp_path, module)
    again = type(module).load_from_checkpoint(tmp_path / "model.ckpt")
    images = torch.randn(2, 3, 28, 28)
    assert torch.equal(again.eval()(images), module(images))
