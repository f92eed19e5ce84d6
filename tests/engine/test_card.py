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
        on_card = torch.ones(2, device="cuda") * 2
        assert on_card.is_cuda
        assert on_card.cpu().numpy().tolist() == [2, 2]
        with pytest.raises(RuntimeError):
            on_card + torch.ones(2)
        with pytest.raises(TypeError):
            on_card.numpy()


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
    for largest_batch in (24, 7):
        folder = tmp_path / str(largest_batch)
        with pretend_card(most_items=largest_batch):
            weights.append(tuned_weights(demo("plant2014"), folder, precision=32))
    # The batch of 24 is halved until it fits.
    assert "adds up 4 batch(es) of at most 6" in capsys.readouterr().err
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_a_card_without_bf16_tunes_in_fp16(demo, tmp_path):
    with pretend_card(capability=(7, 5)):
        with devices.running(ImageSettings()) as runtime:
            assert runtime.precision == "32"
            assert runtime.tuning_precision == "fp16"
        assert tuned_weights(demo("plant2014"), tmp_path).isfinite().all()
    stage = torch.load(tmp_path / "backbone.ckpt", map_location="cpu")
    assert all(group["foreach"] for group in stage["optimizer_states"][0]["param_groups"])


def plan_for(network):
    """Plan a step of 32 items, each of one pixel."""

    def trial_loss(plan):
        return network(torch.ones(plan.batch, 1, 1, 1).cuda()).sum()

    settings = ImageSettings(finetune=True, batch_size=32)
    with devices.running(settings) as runtime:
        return memory.plan(runtime, settings, network, trial_loss)


@pytest.mark.parametrize(
    ("largest_batch", "expected"), [(32, (32, 1, False)), (9, (8, 4, False)), (3, (2, 16, True))]
)
def test_the_plan_halves_the_batch_and_then_turns_checkpointing_on(largest_batch, expected):
    network = torch.nn.Conv2d(1, 1, 1)
    with pretend_card(most_items=largest_batch):
        plan = plan_for(network)
    assert (plan.batch, plan.accumulate, plan.checkpointing) == expected
    assert network.weight.grad is None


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
    # An item takes 1.2 of the 20 GB that are free.
    # So 32 items spill, 16 leave 0.8 GB, and 8 leave 10.4 GB.
    card = SimpleNamespace(reserved=0)

    def reserve(module, inputs):
        card.reserved = 1.2e9 * len(inputs[0])

    def release():
        card.reserved = 0

    def free_and_total(device):
        return max(0, 20e9 - card.reserved), 24e9

    network = torch.nn.Conv2d(1, 1, 1)
    network.register_forward_pre_hook(reserve)
    with pretend_card(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "empty_cache", release)
        if driver_counts_it:
            patch.setattr(torch.cuda, "mem_get_info", free_and_total)
        else:
            patch.setattr(torch.cuda, "memory_reserved", lambda _: card.reserved)
        assert plan_for(network).batch == 8


def test_no_plan_runs_a_compiled_backbone(demo, tmp_path, monkeypatch):
    events = []
    real_plan = memory.plan

    def pretend_to_compile(backbone):
        def compiled_call(*inputs):
            events.append("compiled")
            return backbone._call_impl(*inputs)

        backbone._compiled_call_impl = compiled_call

    def watched_plan(*arguments):
        events.append("plan begins")
        chosen = real_plan(*arguments)
        events.append("plan ends")
        return chosen

    monkeypatch.setattr(torch.nn.Module, "compile", pretend_to_compile)
    monkeypatch.setattr(memory, "plan", watched_plan)
    with pretend_card():
        tuned_weights(demo("plant2014"), tmp_path, compile=True, refit=True, precision=32)
    without_repeats = [event for event, _ in groupby(events)]
    # Once for the tuning, and once for the refit.
    assert without_repeats == ["plan begins", "plan ends", "compiled"] * 2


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
        answers = firstrun.identify(model, photo)
        assert {tensor.device.type for tensor in model.state_dict().values()} == {home}
        assert torch.equal(backbone(images), before)
    assert answers[0]["probability"] == pytest.approx(expected[0]["probability"], abs=0.05)


VIEWING_BACKBONE = """import torch
class Viewing(torch.nn.Conv2d):
    def forward(self, images):
        return super().forward(images).view(len(images), -1)
def Net():
    return Viewing(3, 4, 8, 8)
"""


def test_a_backbone_that_calls_view(demo, tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "viewing.py", VIEWING_BACKBONE)

    def features():
        test = demo("plant2014").test
        return firstrun.features("plant2014", test, backbone="viewing:Net", image_size=16)["photo"]

    with pretend_card():
        on_card = features()
    with torch.no_grad():
        on_cpu = features()
    assert on_card == pytest.approx(on_cpu, abs=0.1)
    assert np.ptp(on_card) > 1  # Or constant features would pass.


def test_doctor_names_a_driver_that_is_too_old(cli, monkeypatch):
    def too_old(*_, **__):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", too_old)
    monkeypatch.setattr(devices.torch, "ones", too_old)
    _, out, _ = cli("doctor")
    assert "Update the driver" in out


def test_mps_is_refused_in_one_line(demo, cli, tmp_path):
    words = ["--data", demo("plant2014").train, "--out", tmp_path / "model", "--config", "smoke"]
    status, _, err = cli("train", "plant2014", *words, "device=mps")
    assert status == 2
    assert "use device=cpu" in err.splitlines()[-1]


def test_under_a_trainers_bf16_the_backbone_is_rough_and_the_head_exact(trained):
    model, _ = trained("plant2014")
    module = firstrun.load(model)
    first_layer = module.network.backbone.net.layers[0]
    head = module.head.linear
    dtypes = {}

    def record_dtype(layer, inputs, output):
        dtypes[layer] = output.dtype

    first_layer.register_forward_hook(record_dtype)
    head.register_forward_hook(record_dtype)
    with torch.autocast("cpu", torch.bfloat16):
        module(torch.rand(2, 3, 48, 48))
    assert dtypes[first_layer] == torch.bfloat16
    assert dtypes[head] == torch.float32


@pytest.mark.skipif(sys.platform != "linux", reason="glibc")
def test_only_the_command_line_changes_the_allocator(demo, tmp_path, monkeypatch):
    import ctypes
    from unittest.mock import MagicMock

    from firstrun import cluster

    libc = MagicMock()
    real_library = ctypes.CDLL

    def open_library(name, *args, **kwargs):
        if name is None:  # The process itself, which is how the C library is reached.
            return libc
        return real_library(name, *args, **kwargs)

    monkeypatch.setattr(ctypes, "CDLL", open_library)
    firstrun.features("plant2014", demo("plant2014").test, config="smoke")
    assert not libc.mallopt.called
    cluster.keep_freed_memory()
    assert libc.mallopt.call_count == 2
