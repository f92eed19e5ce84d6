"""`module.write_run` knows whose outputs it was given."""

import shutil

import lightning
import pytest
import torch
from helpers import assert_same_answers, written

import firstrun


def predicted(module, data):
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    return trainer.predict(module, data)


@pytest.fixture
def module(trained):
    return firstrun.load(trained("plant2014")[0])


@pytest.fixture
def data(module, demo):
    return module.datamodule(demo("plant2014").test)


def shuffled_outputs(module, data):
    return predicted(module, torch.utils.data.DataLoader(data.test_set, batch_size=7, shuffle=True))


def averaged(batches):
    joined = torch.cat(batches)
    return ((joined + joined.clone()) / 2).cpu().double()


def test_a_shuffled_loader_gives_the_same_run_however_it_is_joined(module, data, tmp_path):
    in_order = module.write_run(predicted(module, data), data, tmp_path, run=1)
    shuffled = shuffled_outputs(module, data)
    for join in (list, torch.cat, torch.concat, torch.vstack, averaged):
        runs = module.write_run(join(shuffled), data, tmp_path, run=2)
        assert_same_answers("plant2014", in_order[0], runs[0])


def test_the_function_write_run_sorts_them_too(module, data, tmp_path):
    runs = []
    for run, outputs in enumerate((predicted(module, data), shuffled_outputs(module, data)), 1):
        table = torch.cat(outputs)
        runs += firstrun.write_run(
            "plant2014", table, data.test_folder, tmp_path, module.classes, run=run
        )[:1]
    assert_same_answers("plant2014", *runs)


def test_outputs_that_have_lost_their_items_are_refused(module, data, tmp_path):
    first = torch.cat(shuffled_outputs(module, data))
    second = torch.cat(shuffled_outputs(module, data))
    for outputs in (first.numpy(), first.flip(0), (first + second) / 2):
        with pytest.raises(firstrun.InputError, match="no longer know their items"):
            module.write_run(outputs, data, tmp_path)


def test_outputs_for_other_photos_are_refused(module, demo, tmp_path):
    photos = sorted(demo("plant2014").test.glob("*.jpg"))
    # The two folders have the same three names, for different photos.
    for number in range(3):
        written(tmp_path, f"first/{number}.jpg", photos[number].read_bytes())
        written(tmp_path, f"second/{number}.jpg", photos[number + 3].read_bytes())
    outputs = predicted(module, module.datamodule(tmp_path / "first"))
    with pytest.raises(firstrun.InputError):
        module.write_run(outputs, module.datamodule(tmp_path / "second"), tmp_path / "runs")


@pytest.mark.parametrize("spoil", [torch.log, lambda rows: rows * torch.nan])
def test_what_are_no_probabilities_is_refused(spoil, module, demo, tmp_path):
    data = module.datamodule(demo("plant2014").test)
    outputs = [spoil(batch) for batch in predicted(module, data)]
    with pytest.raises(firstrun.InputError, match="not a probability"):
        module.write_run(outputs, data, tmp_path)
    assert not list(tmp_path.iterdir())


def test_skip_bad_holds_in_a_trainer(demo, trained, tmp_path):
    folder = shutil.copytree(demo("plant2014").test, tmp_path / "test")
    min(folder.glob("*.jpg")).write_bytes(b"cut")
    model, whole_runs = trained("plant2014")
    module = firstrun.load(model, skip_bad=True)
    data = module.datamodule(folder)
    runs = module.write_run(predicted(module, data), data, tmp_path / "runs")
    answered = firstrun.read_run("plant2014", runs[0]).keys()
    assert answered == firstrun.read_run("plant2014", whole_runs[0]).keys()
