"""The CUDA branches, on a pretend card."""

import sys
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import written
from pretend import allowing_tf32, any_card, pretend_card

import firstrun
from firstrun.config import ImageSettings
from firstrun.engine import devices, memory

TUNED = {
    "finetune": True,
    "epochs": 1,
    "head_epochs": 2,
    "backbone_lr": 1e-3,
    "total_batch": 24,
    "batch_size": 24,
}


def test_the_pretence_refuses_what_a_card_would():
    with pretend_card():
        there = torch.ones(2, device="cuda") * 2
        assert there.is_cuda and there.cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()


@pytest.mark.parametrize(
    ("capability", "expected"), [((8, 6), 1 + 2**-10), ((7, 5), 1 + 2**-10 + 2**-12)]
)
def test_the_pretence_rounds_to_ten_bits_while_tf32_is_allowed(capability, expected):
    value = 1 + 2**-10 + 2**-12
    with pretend_card(capability):
        matrix = torch.full((1, 1), value, device="cuda")
        one = torch.ones(1, 1, device="cuda")
        assert (matrix @ one).item() == value
        with allowing_tf32():
            assert (matrix @ one).item() == expected
            assert torch.einsum("ij,jk->ik", matrix, one).item() == expected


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
    stage = torch.load(tmp_path / "backbone.ckpt", map_location="cpu")
    assert all(group["foreach"] for group in stage["optimizer_states"][0]["param_groups"])


def plan_for(network):
    settings = ImageSettings(finetune=True, batch_size=32)
    with devices.running(settings) as runtime:
        return memory.plan(
            runtime, settings, network, lambda p: network(torch.ones(p.batch, 1, 1, 1).cuda()).sum()
        )


@pytest.mark.parametrize(
    ("most", "expected"), [(32, (32, 1, False)), (9, (8, 4, False)), (3, (2, 16, True))]
)
def test_the_plan_halves_the_batch_and_then_turns_checkpointing_on(most, expected):
    network = torch.nn.Conv2d(1, 1, 1)
    with pretend_card(most_items=most):
        plan = plan_for(network)
    assert (
        plan.batch,
        plan.accumulate,
        plan.checkpointing,
    ) == expected and network.weight.grad is None


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        "FIND was unable to find an engine to execute this computation",
        "CUDA error: out of memory",
    ],
)
def test_the_libraries_own_errors_count_as_a_full_card(message):
    with pretend_card(most_items=9, memory_error=RuntimeError(message)):
        assert plan_for(torch.nn.Conv2d(1, 1, 1)).batch == 8
    with (
        pytest.raises(firstrun.InputError, match="lower batch_size"),
        devices.running(ImageSettings(device="cpu")),
    ):
        raise RuntimeError(message)


def test_another_error_is_not_taken_for_a_full_card():
    fault = RuntimeError("CUDA error: an illegal memory access was encountered")
    with (
        pretend_card(most_items=9, memory_error=fault),
        pytest.raises(RuntimeError, match="illegal memory access"),
    ):
        plan_for(torch.nn.Conv2d(1, 1, 1))


@pytest.mark.parametrize("driver_counts_it", [True, False])
def test_a_card_that_spills_gets_a_batch_that_leaves_a_margin(driver_counts_it):
    # An item takes 1.2 of the 20 GB that are free. 32 items spill, 16 leave 0.8 GB, and 8 leave 10.4.
    network = torch.nn.Conv2d(1, 1, 1)
    card = SimpleNamespace(reserved=0)
    network.register_forward_pre_hook(
        lambda _, inputs: setattr(card, "reserved", 1.2e9 * len(inputs[0]))
    )
    with pretend_card(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "empty_cache", lambda: setattr(card, "reserved", 0))
        if driver_counts_it:
            patch.setattr(
                torch.cuda, "mem_get_info", lambda _: (max(0, 20e9 - card.reserved), 24e9)
            )
        else:
            patch.setattr(torch.cuda, "memory_reserved", lambda _: card.reserved)
        assert plan_for(network).batch == 8


def test_no_plan_runs_a_compiled_backbone(demo, tmp_path, monkeypatch):
    events = []
    plan = memory.plan

    def pretend_to_compile(backbone):
        backbone._compiled_call_impl = lambda *inputs: (
            events.append("compiled") or backbone._call_impl(*inputs)
        )

    def watched_plan(*arguments):
        events.append("plan begins")
        chosen = plan(*arguments)
        events.append("plan ends")
        return chosen

    monkeypatch.setattr(torch.nn.Module, "compile", pretend_to_compile)
    monkeypatch.setattr(memory, "plan", watched_plan)
    with pretend_card():
        tuned_weights(demo("plant2014"), tmp_path, compile=True, refit=True, precision=32)
    assert [event for event, _ in groupby(events)] == ["plan begins", "plan ends", "compiled"] * 2


@pytest.mark.parametrize("task", ["plant2014", "robot2014"])
@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_identify_leaves_a_model_as_it_was(task, home, demo, trained, empty_cache):
    photo = min(path for path in demo(task).test.rglob("*") if path.suffix in (".jpg", ".png"))
    folder = trained(task)[0]
    expected = firstrun.identify(folder, photo, device="cpu")
    with any_card():
        model = firstrun.load(folder).to(home)
        backbone = model.branches["photo"].backbone
        images = torch.rand(2, 3, 48, 48).to(home)
        before = backbone(images)
        answers = model.identify([photo])
        assert {tensor.device.type for tensor in model.state_dict().values()} == {home}
        assert torch.equal(backbone(images), before)
    assert answers[0]["probability"] == pytest.approx(expected[0]["probability"], abs=0.05)


def test_a_backbone_that_calls_view(demo, tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    forward = "def forward(self, x): return super().forward(x).view(len(x), -1)"
    written(
        tmp_path,
        "viewing.py",
        f"import torch\nclass C(torch.nn.Conv2d):\n {forward}\nNet = lambda: C(3, 4, 8, 8)",
    )
    features = []
    for card in (pretend_card, torch.no_grad):
        with card():
            table = firstrun.features(
                "plant2014", demo("plant2014").test, backbone="viewing:Net", image_size=16
            )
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
    words = [
        "--data",
        demo("plant2014").train,
        "--out",
        tmp_path / "model",
        "--config",
        "smoke",
        "device=mps",
    ]
    status, _, err = cli("train", "plant2014", *words)
    assert status == 2 and "use device=cpu" in err.splitlines()[-1]


def test_under_a_trainers_bf16_the_backbone_is_rough_and_the_head_exact(trained):
    module, seen = firstrun.load(trained("plant2014")[0]), {}
    for name, layer in {
        "backbone": module.network.backbone.net.layers[0],
        "head": module.head.linear,
    }.items():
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
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, *a, **k: libc if name is None else real(name, *a, **k)
    )
    firstrun.features("plant2014", demo("plant2014").test, config="smoke")
    assert not libc.mallopt.called
    cluster.keep_freed_memory()
    assert libc.mallopt.call_count == 2
