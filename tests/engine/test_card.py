"""The CUDA branches, on a pretend card."""

import sys

import numpy as np
import pytest
import torch
from helpers import written
from pretend import pretend_card

import firstrun
from firstrun.config import ImageSettings
from firstrun.engine import devices, memory
from firstrun.tasks import all_tasks

TUNED = {"finetune": True, "epochs": 1, "head_epochs": 2, "backbone_lr": 1e-3, "total_batch": 24, "batch_size": 24}


def test_the_pretence_refuses_what_a_card_would():
    with pretend_card():
        there = torch.ones(2, device="cuda") * 2
        assert there.is_cuda and there.cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()


@pytest.mark.parametrize("task", sorted(all_tasks().keys() - {"plant2011", "adlt2018"}))
def test_each_family_trains_and_predicts_in_bf16(task, demo, trained, tmp_path, empty_cache):
    data, on_cpu = demo(task), trained(task)[1][0]
    with pretend_card():
        firstrun.train(task, data.train, tmp_path / "model", "smoke", **data.options.get("train", {}))
        runs = firstrun.predict(task, data.test, tmp_path, tmp_path / "model", **data.options.get("predict", {}))
    scores = [firstrun.score(task, run, data.truth).score for run in (runs[0], on_cpu)]
    assert scores[0] == pytest.approx(scores[1], rel=0.15)


def tuned_weights(data, folder, **settings):
    firstrun.train("plant2014", data.train, folder, "smoke", **TUNED | settings)
    return firstrun.load(folder).network.backbone.net.layers[0].weight.detach()


def test_a_small_card_takes_the_same_steps_in_smaller_batches(demo, tmp_path, capsys):
    weights = []
    for most in (24, 7):
        with pretend_card(most_items=most):
            weights.append(tuned_weights(demo("plant2014"), tmp_path / str(most), precision=32))
    assert "adds up 4 batch(es) of at most 6" in capsys.readouterr().err
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_a_card_without_bf16_tunes_in_fp16(demo, tmp_path):
    with pretend_card((7, 5)):
        with devices.running(ImageSettings()) as runtime:
            assert (runtime.precision, runtime.tuning_precision) == ("32", "fp16")
        assert tuned_weights(demo("plant2014"), tmp_path).isfinite().all()


@pytest.mark.parametrize(("most", "expected"), [(32, (32, 1, False)), (9, (8, 4, False)), (3, (2, 16, True))])
def test_the_plan_halves_the_batch_and_then_turns_checkpointing_on(most, expected):
    settings, network = ImageSettings(finetune=True, batch_size=32), torch.nn.Conv2d(1, 1, 1)
    with pretend_card(most_items=most), devices.running(settings) as runtime:
        plan = memory.plan(runtime, settings, network, lambda p: network(torch.ones(p.batch, 1, 1, 1).cuda()).sum())
    assert (plan.batch, plan.accumulate, plan.checkpointing) == expected and network.weight.grad is None


def test_the_plan_runs_no_compiled_block(monkeypatch):
    from firstrun.cli.doctor import untrained_network

    settings, events = ImageSettings(backbone="tiny", image_size=32, finetune=True, compile=True), []
    network = untrained_network(settings)
    network.register_forward_pre_hook(lambda *_: events.append("step"))
    monkeypatch.setattr(torch.nn.Module, "compile", lambda _: events.append("compile"))
    with pretend_card(), devices.running(settings) as runtime:
        network.plan(runtime, settings)
    assert events == ["step", "step", "compile"]


def test_a_backbone_that_calls_view(demo, tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    forward = "def forward(self, x): return super().forward(x).view(len(x), -1)"
    written(tmp_path, "viewing.py", f"import torch\nclass C(torch.nn.Conv2d):\n {forward}\nNet = lambda: C(3, 4, 8, 8)")
    features = []
    for card in (pretend_card, torch.no_grad):
        with card():
            table = firstrun.features("plant2014", demo("plant2014").test, backbone="viewing:Net", image_size=16)
        features.append(table["photo"])
    assert features[0] == pytest.approx(features[1], abs=0.1) and np.ptp(features[0]) > 1


def test_doctor_names_a_driver_that_is_too_old(cli, monkeypatch):
    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", too_old)
    monkeypatch.setattr(devices.torch, "ones", lambda *_, **__: too_old())
    assert "Update the driver" in cli("doctor")[1]


def test_mps_is_refused_in_one_line(demo, cli, tmp_path):
    words = ["--data", demo("plant2014").train, "--out", tmp_path / "model", "--config", "smoke", "device=mps"]
    status, _, err = cli("train", "plant2014", *words)
    assert status == 2 and "use device=cpu" in err.splitlines()[-1]


def test_under_a_trainers_bf16_the_backbone_is_rough_and_the_head_exact(trained):
    module, seen = firstrun.load(trained("plant2014")[0]), {}
    for name, layer in {"backbone": module.network.backbone.net.layers[0], "head": module.head.linear}.items():
        layer.register_forward_hook(lambda _, __, out, name=name: seen.update({name: out.dtype}))
    with torch.autocast("cpu", torch.bfloat16):
        module(torch.rand(2, 3, 48, 48))
    assert seen == {"backbone": torch.bfloat16, "head": torch.float32}


@pytest.mark.skipif(sys.platform != "linux", reason="glibc")
def test_only_the_command_line_changes_the_allocator(demo, tmp_path, monkeypatch):
    import ctypes
    from unittest.mock import MagicMock

    from firstrun import cluster

    libc, real = MagicMock(), ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *a, **k: libc if name is None else real(name, *a, **k))
    firstrun.features("plant2014", demo("plant2014").test, config="smoke")
    assert not libc.mallopt.called
    cluster.keep_freed_memory()
    assert libc.mallopt.call_count == 2
