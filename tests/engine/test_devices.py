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
    return load_backbone("tiny", 32, False)


def tuned_chances(data, folder, **settings):
    firstrun.train(
        "plant2014",
        data.train,
        folder / "model",
        "smoke",
        finetune=True,
        epochs=2,
        head_epochs=8,
        **settings,
    )
    firstrun.predict("plant2014", data.test, folder, folder / "model", rule="product", device="cpu")
    with np.load(folder / "firstrun_run1_details.npz") as details:
        return details["probabilities"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_streamed_pixels_train_the_same_model_as_resident_ones(device, demo, tmp_path):
    both = [
        tuned_chances(demo("plant2014"), tmp_path / kept, pixels=kept, device=device, precision=32)
        for kept in ("device", "stream")
    ]
    assert both[0] == pytest.approx(both[1], abs=0 if device == "cpu" else 0.05)


def test_bf16_stays_close_and_gives_float32():
    encoder, pixels = PhotoEncoder(tiny()), torch.randint(255, (4, 32, 32, 3), dtype=torch.uint8)
    exact = encoder(pixels)
    with Runtime(Settings(), torch.device("cpu"), "bf16").accelerating(encoder.backbone):
        rough = encoder(pixels)
    assert torch.equal(encoder(pixels), exact)
    assert rough.dtype == torch.float32 and not torch.equal(rough, exact)
    torch.testing.assert_close(rough, exact, atol=0.1, rtol=0.05)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler on a CPU")
@pytest.mark.traces
def test_compiling_keeps_results_and_checkpoint_keys():
    backbone, images = tiny(), torch.rand(2, 3, 32, 32)
    with torch.no_grad():
        expected, keys = backbone(images), list(backbone.state_dict())
        with Runtime(Settings(compile=True), torch.device("cpu")).accelerating(backbone):
            torch.testing.assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)
            assert list(backbone.state_dict()) == keys


def test_augmentation_differs_by_sample_and_is_shared_by_photo_and_depth():
    photo, depth = PhotoEncoder(tiny()), DepthEncoder(tiny())
    left = torch.arange(40).expand(8, 40, 40)[..., None] < 17
    torch.manual_seed(0)
    geometry, _ = Tunable({"photo": photo}, 2, 1).train().changes(left)
    bright = photo.prepare((255 * left).to(torch.uint8).expand(-1, -1, -1, 3), geometry)[:, 0] > 0.5
    near = depth.prepare(torch.where(left, 1000, 4000).short(), geometry)[:, 2] > 0.5
    assert (bright == near).float().mean() > 0.97 and len(bright.flatten(1).unique(dim=0)) == 8


def test_processes_share_an_epoch_and_validate_every_row():
    table = DeviceArrays({"row": np.arange(11)}, Runtime(Settings(), torch.device("cpu")))

    def rows(seed):
        return [
            sorted(
                n
                for batch in Feed(table, np.arange(11), 4, seed, rank, 2)
                for n in batch["row"].tolist()
            )
            for rank in (0, 1)
        ]

    assert rows(None) == [
        [0, 2, 4, 6, 8, 10],
        [0, 1, 3, 5, 7, 9],
    ]  # Equal shares; validation drops the repeat.
    first, second = rows(0)
    assert len(first) == len(second) == 5 and not {*first} & {*second}


def test_backbones_from_both_libraries_and_a_folder_restore_without_a_download(tmp_path):
    from transformers import ViTConfig, ViTModel

    ViTModel(
        ViTConfig(
            hidden_size=16,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=16,
            image_size=32,
        )
    ).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(
        '{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}'
    )
    backbones = [
        load_backbone("test_resnet", 64, False),
        load_backbone("test_vit", 64, False),
        load_backbone(str(tmp_path), 64, True),
    ]
    assert backbones[-1].spec["mean"] == [0.1, 0.2, 0.3]
    shutil.rmtree(tmp_path)
    images = torch.rand(2, 3, 64, 64)
    for backbone in backbones:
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
    return [s.fp32_precision for s in (matmul, torch.backends.mkldnn.matmul, torch.backends.cudnn.conv)]
before = state()
with true_float32(), tuned_convolutions():
    assert not matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32 and torch.backends.cudnn.benchmark
    assert torch.get_float32_matmul_precision() == "highest"
assert state() == before and not torch.backends.cudnn.benchmark
"""
    finished([sys.executable, "-c", script])
