"""Every baseline is an ordinary Lightning module, and the cache knows a network by what it does."""

import json
import logging
import sys

import lightning
import numpy as np
import pytest
import torch
from helpers import assert_same_answers, written

import firstrun
from firstrun.tasks import all_tasks

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


@pytest.mark.parametrize("task", all_tasks())
def test_lightning_opens_saves_and_opens_again(task, demo, trained, tmp_path):
    model, expected = trained(task)
    contents = torch.load(model / "model.ckpt", weights_only=True)
    assert {"state_dict", "hyper_parameters"} <= contents.keys()

    module_class = type(firstrun.load(model))
    trainer = lightning.Trainer(**QUIET)
    trainer.strategy.connect(module_class.load_from_checkpoint(model / "model.ckpt"))
    again = tmp_path / "again.ckpt"
    trainer.save_checkpoint(again)

    data = demo(task)
    runs = firstrun.predict(task, data.test, tmp_path, again, **data.options.get("predict", {}))
    assert_same_answers(task, runs[0], expected[0])


def test_the_remembered_frames_are_in_the_state(trained):
    model, _ = trained("robot2009")
    module = firstrun.load(model)
    images = torch.rand(2, 3, 48, 48)
    state = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    before = module(images)
    module.memory["regions"].zero_()
    assert not torch.equal(module(images), before)
    module.load_state_dict(state)
    assert torch.equal(module(images), before)


def test_a_model_that_was_tuned_further_opens_with_its_new_weights(demo, trained, tmp_path):
    from firstrun.datasets import PlantDataModule

    model, _ = trained("plant2014")
    module = firstrun.load(model).train().requires_grad_()
    before = module.network.backbone.net.layers[0].weight.detach().clone()
    trainer = lightning.Trainer(max_steps=2, **QUIET)
    trainer.fit(module, PlantDataModule(demo("plant2014").train, image_size=48))
    trainer.save_checkpoint(tmp_path / "tuned.ckpt")

    again = firstrun.load(tmp_path / "tuned.ckpt")
    assert not torch.equal(again.network.backbone.net.layers[0].weight, before)
    images = torch.rand(2, 3, 48, 48)
    torch.testing.assert_close(again(images), module.eval()(images))


def test_a_method_that_does_not_export_says_so(tmp_path):
    from firstrun.models.rooms.svm import OrganisersBaseline

    with pytest.raises(firstrun.InputError, match="does not export"):
        OrganisersBaseline({"method": "svm"}, ["a"], ["b"], ["photo"]).to_onnx(tmp_path / "a.onnx")


@pytest.mark.filterwarnings("ignore")
def test_onnx_without_dynamo_makes_its_folder_and_takes_any_batch(trained, tmp_path):
    import onnxruntime

    model, _ = trained("plant2014")
    module = firstrun.load(model)
    images = torch.rand(3, 3, 48, 48)
    module.to_onnx(tmp_path / "new/a.onnx", dynamo=False)
    session = onnxruntime.InferenceSession(tmp_path / "new/a.onnx")
    [logits] = session.run(None, {"image": images.numpy()})
    assert logits == pytest.approx(module(images).detach().numpy(), abs=1e-2)


def test_editing_a_backbones_helper_gives_new_features(demo, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    written(tmp_path, "pooling_helper.py", "pool = lambda images: images.mean((2, 3))")
    import pooling_helper

    class Net(torch.nn.Module):
        def forward(self, images):
            return sys.modules["pooling_helper"].pool(images)

    test = demo("plant2014").test
    means = firstrun.features("plant2014", test, backbone=Net, image_size=16)["photo"]
    pooling_helper.pool = lambda images: 2 * images.mean((2, 3))
    doubled = firstrun.features("plant2014", test, backbone=Net, image_size=16)["photo"]
    assert means.any()
    assert np.allclose(doubled, 2 * means)


def test_a_setting_without_effect_is_named_through_logging(demo, tmp_path, caplog):
    data = demo("plant2014")
    with caplog.at_level(logging.WARNING, "firstrun"):
        firstrun.train("plant2014", data.train, tmp_path, "smoke", method="plain", rule="attention")
    assert any("rule=attention" in record.message for record in caplog.records)


@pytest.mark.download
def test_a_hub_backbones_revision_is_pinned_and_recorded(demo, tmp_path):
    from firstrun.models.common.hub import REVISIONS

    data = demo("plant2014")
    model = tmp_path / "model"
    firstrun.train("plant2014", data.train, model, image_size=28, device="cpu")
    firstrun.predict("plant2014", data.test, tmp_path, model, device="cpu")
    pinned = REVISIONS["facebook/dinov2-small"]
    [backbone] = json.loads((tmp_path / "firstrun_run1.json").read_text())["backbones"]
    assert backbone["revision"] == pinned
    assert firstrun.load(model).hparams.backbone["revision"] == pinned
