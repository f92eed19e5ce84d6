"""Precision, compiling, feeding and augmentation, on whichever device there is."""

import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import finished

import firstrun
from firstrun.config import Settings
from firstrun.engine.devices import Runtime, running
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.models.common.encoders import DepthEncoder, PhotoEncoder
from firstrun.models.common.loading import load_backbone, restore_backbone
from firstrun.models.common.tunable import Tunable


def tiny():
    return load_backbone("tiny", 32, pretrained=False)


def tuned_probabilities(data, folder, **settings):
    model = folder / "model"
    tuning = {"finetune": True, "epochs": 2, "head_epochs": 8}
    firstrun.train("plant2014", data.train, model, "smoke", **tuning, **settings)
    firstrun.predict("plant2014", data.test, folder, model, rule="product", device="cpu")
    with np.load(folder / "firstrun_run1_details.npz") as details:
        return details["probabilities"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_streamed_pixels_train_the_same_model_as_resident_ones(device, demo, tmp_path):
    data = demo("plant2014")
    hardware = {"device": device, "precision": 32}
    resident = tuned_probabilities(data, tmp_path / "device", pixels="device", **hardware)
    streamed = tuned_probabilities(data, tmp_path / "stream", pixels="stream", **hardware)
    tolerance = 0 if device == "cpu" else 0.05
    assert resident == pytest.approx(streamed, abs=tolerance)


def test_bf16_stays_close_and_gives_float32():
    encoder = PhotoEncoder(tiny())
    pixels = torch.randint(255, (4, 32, 32, 3), dtype=torch.uint8)
    exact = encoder(pixels)
    with Runtime(Settings(), torch.device("cpu"), "bf16").accelerating(encoder.backbone):
        rough = encoder(pixels)
    assert torch.equal(encoder(pixels), exact)
    assert rough.dtype == torch.float32
    assert not torch.equal(rough, exact)
    torch.testing.assert_close(rough, exact, atol=0.1, rtol=0.05)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on a CPU")
@pytest.mark.traces
def test_compiling_keeps_results_and_checkpoint_keys():
    backbone = tiny()
    images = torch.rand(2, 3, 32, 32)
    keys = list(backbone.state_dict())
    with torch.no_grad():
        expected = backbone(images)
        with Runtime(Settings(compile=True), torch.device("cpu")).accelerating(backbone):
            torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)
            assert list(backbone.state_dict()) == keys


def test_augmentation_differs_by_sample_and_is_shared_by_photo_and_depth():
    photo_encoder = PhotoEncoder(tiny())
    depth_encoder = DepthEncoder(tiny())
    # Eight equal frames, whose left side is white and near, and whose right is black and far.
    is_left = torch.arange(40).expand(8, 40, 40)[..., None] < 17
    photos = (255 * is_left).to(torch.uint8).expand(-1, -1, -1, 3)
    millimetres = torch.where(is_left, 1000, 4000).short()

    torch.manual_seed(0)
    geometry, _ = Tunable({"photo": photo_encoder}, 2, 1).train().changes(is_left)
    is_bright = photo_encoder.prepare(photos, geometry)[:, 0] > 0.5
    is_near = depth_encoder.prepare(millimetres, geometry)[:, 2] > 0.5

    assert (is_bright == is_near).float().mean() > 0.97
    assert len(is_bright.flatten(1).unique(dim=0)) == 8


def test_processes_share_an_epoch_and_validate_every_row():
    arrays = DeviceArrays({"row": np.arange(11)}, Runtime(Settings(), torch.device("cpu")))

    def rows_of(rank, seed):
        rows = []
        for batch in Feed(arrays, np.arange(11), 4, seed, rank, 2):  # Batches of 4, 2 processes.
            rows += batch["row"].tolist()
        return sorted(rows)

    # Row 0 is repeated to make the shares equal; validation drops the repeat.
    assert rows_of(rank=0, seed=None) == [0, 2, 4, 6, 8, 10]
    assert rows_of(rank=1, seed=None) == [0, 1, 3, 5, 7, 9]

    # Training leaves the odd row out.
    first = rows_of(rank=0, seed=0)
    second = rows_of(rank=1, seed=0)
    assert len(first) == len(second) == 5
    assert set(first).isdisjoint(second)


def test_backbones_from_both_libraries_and_a_folder_restore_without_a_download(tmp_path):
    from transformers import ViTConfig, ViTModel

    config = ViTConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=32,
    )
    ViTModel(config).save_pretrained(tmp_path)
    preprocessing = '{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}'
    (tmp_path / "preprocessor_config.json").write_text(preprocessing)
    resnet = load_backbone("test_resnet", 64, pretrained=False)
    vit = load_backbone("test_vit", 64, pretrained=False)
    from_folder = load_backbone(str(tmp_path), 64, pretrained=True)
    assert from_folder.spec["mean"] == [0.1, 0.2, 0.3]

    shutil.rmtree(tmp_path)
    images = torch.rand(2, 3, 64, 64)
    for backbone in (resnet, vit, from_folder):
        restored = restore_backbone(backbone.spec | {"tuned": True})
        restored.load_state_dict(backbone.state_dict())
        torch.testing.assert_close(restored(images), backbone(images))


def test_running_out_of_memory_names_the_setting():
    with (
        pytest.raises(firstrun.InputError, match=r"lower batch_size \(now 64\)"),
        running(Settings()),
    ):
        raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    "line",
    [
        "matmul.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_either_of_torchs_tf32_switches_is_accepted_and_restored(line):
    script = f"""import torch
from firstrun.engine.precision import true_float32, tuned_convolutions
matmul = torch.backends.cuda.matmul
{line}
def state():
    switches = (matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv)
    return [switch.fp32_precision for switch in switches]
before = state()
with true_float32(), tuned_convolutions():
    assert not matmul.allow_tf32
    assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.benchmark
    assert torch.get_float32_matmul_precision() == "highest"
assert state() == before
assert not torch.backends.cudnn.benchmark
"""
    finished([sys.executable, "-c", script])
