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
from firstrun.models.common.branches import PhotoEncoder
from firstrun.models.common.learner import Learner
from firstrun.models.common.loading import fetching, load_backbone


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.parametrize(
    ("owner", "step"), [(PhotoEncoder, "averaged"), (Learner, "training_step")]
)
def test_a_signal_stops_the_work_and_says_how_to_go_on(
    number, status, owner, step, demo, tmp_path, empty_cache, cli
):
    words = [
        "train",
        "plant2014",
        "--data",
        demo("plant2014").train,
        "--out",
        tmp_path / "m",
        "--config",
        "smoke",
    ]
    usual, original = (
        signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL,
        getattr(owner, step),
    )
    before = signal.signal(number, usual)  # A job in the background starts with SIGINT ignored.
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                owner,
                step,
                lambda self, batch, views=None: (
                    os.kill(os.getpid(), number) or original(self, batch, *filter(None, [views]))
                ),
            )
            found, _, err = cli(*words)
        assert signal.getsignal(number) == usual
    finally:
        signal.signal(number, before)
    assert (
        found == status
        and "Run the same command" in err
        and not (tmp_path / "m/model.ckpt").exists()
    )
    assert cli(*words, "epochs=1")[0] == 0


def test_a_batch_script_is_one_process_and_srun_is_many(monkeypatch):
    for name, value in {
        "SLURM_NTASKS": "4",
        "SLURM_JOB_NAME": "train.sh",
        "SLURM_PROCID": "0",
    }.items():
        monkeypatch.setenv(name, value)
    trainer = devices.Runtime(Settings(devices=2), torch.device("cpu"), world=2).trainer(
        together=True
    )
    assert (
        cluster.layout(2) == (1, 2)
        and not trainer.strategy.cluster_environment.creates_processes_externally
    )
    for name, value in {"SLURM_STEP_ID": "0", "SLURM_NNODES": "2", "SLURM_PROCID": "3"}.items():
        monkeypatch.setenv(name, value)
    assert cluster.layout(1) == (2, 2) and not cluster.is_rank_zero()


def test_a_card_that_torch_cannot_use_is_explained(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(firstrun.InputError, match=r"no kernel image.*driver 580.*device=cpu"):
        devices.usable_gpus(Settings())
    assert devices.usable_gpus(Settings(device="cpu")) == 0


def test_a_card_without_bf16_tunes_in_fp16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    card = torch.device("cuda", 0)
    for settings, expected in ((Settings(), "fp16"), (Settings(precision="32"), "32")):
        assert (
            devices.Runtime(settings, card, devices._precision(settings, card)).tuning_precision
            == expected
        )


def test_the_thread_that_reads_ahead_takes_its_ranks_gpu(monkeypatch):
    chosen = {}
    monkeypatch.setattr(
        torch.cuda,
        "set_device",
        lambda device: chosen.update({threading.get_ident(): device.index}),
    )
    assert list(
        feed.read_ahead((chosen[threading.get_ident()] for _ in "ab"), torch.device("cuda", 3))
    ) == [3, 3]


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
    digest, asked = load_backbone(name, 56, True).digest(), []
    monkeypatch.setattr(type(get_session()), "send", lambda *words, **_: asked.append(words))
    assert load_backbone(name, 56, True).digest() == digest and not asked


def test_doctor_estimates_and_claims_no_measurement_without_a_gpu(cli):
    status, out, _ = cli("doctor", "robot2014", "--config", "smoke", "finetune=true", "device=cpu")
    assert status == 0 and f"torch {torch.__version__.partition('+')[0]}" in out
    assert "Estimated disk" in out and "Measured" not in out


@pytest.mark.cuda
def test_doctor_times_real_steps(cli):
    out = cli("doctor", "plant2014", "--config", "smoke", "finetune=true")[1]
    assert ", OK" in out and "Measured" in out
