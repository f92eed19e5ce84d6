"""Signals, schedulers, old cards, full disks and missing networks."""

import os
import shutil
import signal
import threading

import pytest
import torch
from huggingface_hub import get_session

import firstrun
from firstrun import cluster
from firstrun.config import Settings
from firstrun.engine import devices, feed
from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.common.hub import fetching
from firstrun.models.common.learner import Learner
from firstrun.models.common.loading import load_backbone

DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
@pytest.mark.parametrize(
    ("owner", "step"), [(PhotoEncoder, "averaged"), (Learner, "training_step")]
)
def test_a_signal_stops_the_work_and_says_how_to_go_on(
    signal_number, expected_status, owner, step, demo, tmp_path, empty_cache, cli
):
    """The signal arrives while features are extracted, or while Lightning trains."""
    data = demo("plant2014").train
    model = tmp_path / "m"
    words = ["train", "plant2014", "--data", data, "--out", model, "--config", "smoke"]
    original_step = getattr(owner, step)

    def signalled_step(self, batch, views=None):
        os.kill(os.getpid(), signal_number)
        if views:
            return original_step(self, batch, views)
        return original_step(self, batch)

    # A job in the background starts with SIGINT ignored.
    handler_before = signal.signal(signal_number, DEFAULT_HANDLERS[signal_number])
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, step, signalled_step)
            status, _, err = cli(*words)
        assert signal.getsignal(signal_number) == DEFAULT_HANDLERS[signal_number]
    finally:
        signal.signal(signal_number, handler_before)

    assert status == expected_status
    assert "Run the same command" in err
    assert not (model / "model.ckpt").exists()

    status, _, _ = cli(*words, "epochs=1")
    assert status == 0


def test_a_batch_script_is_one_process_and_srun_is_many(monkeypatch):
    # What a batch script sees. Lightning must start the second process itself.
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "train.sh")
    monkeypatch.setenv("SLURM_PROCID", "0")
    runtime = devices.Runtime(Settings(devices=2), torch.device("cpu"), world=2)
    trainer = runtime.trainer(together=True)
    assert cluster.layout(2) == (1, 2)
    assert not trainer.strategy.cluster_environment.creates_processes_externally

    # What srun adds, in the last of 4 processes on 2 machines.
    monkeypatch.setenv("SLURM_STEP_ID", "0")
    monkeypatch.setenv("SLURM_NNODES", "2")
    monkeypatch.setenv("SLURM_PROCID", "3")
    assert cluster.layout(1) == (2, 2)
    assert not cluster.is_rank_zero()


def test_a_card_that_torch_cannot_use_is_explained(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(firstrun.InputError, match=r"no kernel image.*driver 580.*device=cpu"):
        devices.usable_gpus(Settings())
    assert devices.usable_gpus(Settings(device="cpu")) == 0


@pytest.mark.parametrize(("precision", "expected"), [("auto", "fp16"), ("32", "32")])
def test_a_card_without_bf16_tunes_in_fp16(precision, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))  # bf16 needs 8.0.
    card = torch.device("cuda", 0)
    settings = Settings(precision=precision)
    runtime = devices.Runtime(settings, card, devices._precision(settings, card))
    assert runtime.tuning_precision == expected


def test_the_thread_that_reads_ahead_takes_its_ranks_gpu(monkeypatch):
    gpu_of_thread = {}

    def set_device(device):
        gpu_of_thread[threading.get_ident()] = device.index

    def batches():
        """Yield, in place of each batch, the GPU of the thread that reads it."""
        for _ in range(2):
            yield gpu_of_thread[threading.get_ident()]

    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    assert list(feed.read_ahead(batches(), torch.device("cuda", 3))) == [3, 3]


def test_a_full_disk_is_found_before_the_work(demo, tmp_path, empty_cache, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(firstrun.InputError, match=r"need .* GB, and 0\.0 GB are free"):
        firstrun.train("plant2014", demo("plant2014").train, tmp_path / "m", "smoke", finetune=True)


def test_the_hint_for_downloading_has_timms_full_id():
    with (
        pytest.raises(firstrun.InputError, match=r"hf download timm/resnet18\.a1_in1k "),
        fetching("resnet18"),
    ):
        raise OSError("no network")


@pytest.mark.download
@pytest.mark.parametrize("name", ["resnet18", "hf:facebook/dinov2-small"])
def test_a_cached_backbone_asks_the_network_nothing(name, monkeypatch):
    digest = load_backbone(name, 56, pretrained=True).digest()

    requests = []
    monkeypatch.setattr(type(get_session()), "send", lambda *args, **_: requests.append(args))
    assert load_backbone(name, 56, pretrained=True).digest() == digest
    assert requests == []


def test_doctor_estimates_and_claims_no_measurement_without_a_gpu(cli):
    status, out, _ = cli("doctor", "robot2014", "--config", "smoke", "finetune=true", "device=cpu")
    torch_version = torch.__version__.partition("+")[0]  # Without the build, such as +cpu.
    assert status == 0
    assert f"torch {torch_version}" in out
    assert "Estimated disk" in out
    assert "Measured" not in out


@pytest.mark.cuda
def test_doctor_times_real_steps(cli):
    _, out, _ = cli("doctor", "plant2014", "--config", "smoke", "finetune=true")
    assert ", OK" in out
    assert "Measured" in out
