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
    (model, runs), data, trainer = trained(task), demo(task), lightning.Trainer(**QUIET)
    kind = type(firstrun.load(model))
    assert {"state_dict", "hyper_parameters"} <= torch.load(
        model / "model.ckpt", weights_only=True
    ).keys()
    trainer.strategy.connect(kind.load_from_checkpoint(model / "model.ckpt"))
    trainer.save_checkpoint(tmp_path / "again.ckpt")
    again = firstrun.predict(
        task, data.test, tmp_path, tmp_path / "again.ckpt", **data.options.get("predict", {})
    )
    assert_same_answers(task, again[0], runs[0])


def test_the_remembered_frames_are_in_the_state(trained):
    module, images = firstrun.load(trained("robot2009")[0]), torch.rand(2, 3, 48, 48)
    state, before = {name: own.clone() for name, own in module.state_dict().items()}, module(images)
    module.memory["regions"].zero_()
    assert not torch.equal(module(images), before)
    module.load_state_dict(state)
    assert torch.equal(module(images), before)


def test_a_model_that_was_tuned_further_opens_with_its_new_weights(demo, trained, tmp_path):
    from firstrun.datasets import PlantDataModule

    module, trainer = (
        firstrun.load(trained("plant2014")[0]).train(),
        lightning.Trainer(max_steps=2, **QUIET),
    )
    before = module.network.backbone.net.layers[0].weight.detach().clone()
    trainer.fit(module.requires_grad_(), PlantDataModule(demo("plant2014").train, image_size=48))
    trainer.save_checkpoint(tmp_path / "tuned.ckpt")
    again, images = firstrun.load(tmp_path / "tuned.ckpt"), torch.rand(2, 3, 48, 48)
    assert not torch.equal(again.network.backbone.net.layers[0].weight, before)
    torch.testing.assert_close(again(images), module.eval()(images))


def test_a_method_that_does_not_export_says_so(tmp_path):
    from firstrun.models.rooms.svm import OrganisersBaseline

    with pytest.raises(firstrun.InputError, match="does not export"):
        OrganisersBaseline({"method": "svm"}, ["a"], ["b"], ["photo"]).to_onnx(tmp_path / "a.onnx")


@pytest.mark.filterwarnings("ignore")
def test_onnx_without_dynamo_makes_its_folder_and_takes_any_batch(trained, tmp_path):
    import onnxruntime

    module, images = firstrun.load(trained("plant2014")[0]), torch.rand(3, 3, 48, 48)
    module.to_onnx(tmp_path / "new/a.onnx", dynamo=False)
    [logits] = onnxruntime.InferenceSession(tmp_path / "new/a.onnx").run(
        None, {"image": images.numpy()}
    )
    assert logits == pytest.approx(module(images).detach().numpy(), abs=1e-2)


def test_editing_a_backbones_helper_gives_new_features(demo, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    written(tmp_path, "pooling_helper.py", "pool = lambda images: images.mean((2, 3))")
    import pooling_helper

    class Net(torch.nn.Module):
        def forward(self, images):
            return sys.modules["pooling_helper"].pool(images)

    means = firstrun.features("plant2014", demo("plant2014").test, backbone=Net, image_size=16)[
        "photo"
    ]
    pooling_helper.pool = lambda images: 2 * images.mean((2, 3))
    doubled = firstrun.features("plant2014", demo("plant2014").test, backbone=Net, image_size=16)[
        "photo"
    ]
    assert np.allclose(doubled, 2 * means) and means.any()


def test_a_setting_without_effect_is_named_through_logging(demo, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "firstrun"):
        firstrun.train(
            "plant2014",
            demo("plant2014").train,
            tmp_path,
            "smoke",
            method="plain",
            rule="attention",
        )
    assert any("rule=attention" in record.message for record in caplog.records)


@pytest.mark.download
def test_a_hub_backbones_revision_is_pinned_and_recorded(demo, tmp_path):
    from firstrun.models.common.hub import REVISIONS

    data = demo("plant2014")
    firstrun.train("plant2014", data.train, tmp_path / "model", image_size=28, device="cpu")
    firstrun.predict("plant2014", data.test, tmp_path, tmp_path / "model", device="cpu")
    [backbone] = json.loads((tmp_path / "firstrun_run1.json").read_text())["backbones"]
    assert (
        backbone["revision"]
        == REVISIONS["facebook/dinov2-small"]
        == firstrun.load(tmp_path / "model").hparams.backbone["revision"]
    )
