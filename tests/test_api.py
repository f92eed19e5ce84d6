"""Backbones, labelled tables and folders as people bring them: each gives the right result, or a refusal."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import written
from PIL import Image
from safetensors.torch import load_file, save_file

import firstrun
from firstrun.datasets import PlantDataModule
from firstrun.datasets.plants.records import read_all
from firstrun.datasets.rooms.frame import OBJECTS, ROOMS
from firstrun.models.common.loading import load_backbone

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
}


def saved_vit(folder, rename=lambda key: key, **processor):
    torch.manual_seed(0)
    network = transformers.ViTModel(transformers.ViTConfig(**SMALL)).eval()
    network.save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}, **processor).save_pretrained(
        folder
    )
    renamed = {
        rename(key): value
        for key, value in load_file(folder / "model.safetensors").items()
        if rename(key)
    }
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    return network


@pytest.mark.parametrize("processor", [{}, {"do_normalize": False}, {"do_rescale": False}], ids=str)
@pytest.mark.parametrize("prefix", ["", "module._orig_mod."])
@torch.no_grad()
def test_a_backbone_computes_what_its_library_does(prefix, processor, tmp_path):
    network, photo = (
        saved_vit(tmp_path, lambda key: prefix + key, **processor),
        Image.new("RGB", (32, 32), (200, 90, 10)),
    )
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(photo, return_tensors="pt")
    ours = load_backbone(str(tmp_path), 32, True).eval()(
        torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 255
    )
    torch.testing.assert_close(
        ours[:, :16], network(**inputs).last_hidden_state[:, 0], atol=1e-3, rtol=0
    )


def test_a_folder_that_does_not_fill_its_backbone_is_refused(tmp_path):
    saved_vit(tmp_path, lambda key: "" if ".1." in key else key)
    with pytest.raises(firstrun.InputError, match=tmp_path.name):
        load_backbone(str(tmp_path), 32, True)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(firstrun.InputError) as refused:
        load_backbone(str(tmp_path), 32, True)
    assert "hf download" not in str(refused.value)


def test_dinov3_gives_several_layers(tmp_path):
    transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**SMALL)).save_pretrained(tmp_path)
    written(
        tmp_path,
        "preprocessor_config.json",
        json.dumps({"image_processor_type": "ViTImageProcessor"}),
    )
    one, two = (load_backbone(str(tmp_path), 32, True, layers=layers) for layers in (1, 2))
    assert two(torch.rand(1, 3, 32, 32)).shape[1] == sum(two.blocks) > sum(one.blocks)


@torch.no_grad()
def test_an_open_clip_folder_gives_its_image_tower(tmp_path):
    """The tower is worked out here as open_clip does it, with torch's own attention."""
    torch.manual_seed(0)
    width, mean, std, nn = 64, [0.4, 0.5, 0.6], [0.2, 0.3, 0.25], torch.nn
    mlp = nn.ModuleDict(
        {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
    )
    block = nn.ModuleDict({"attn": nn.MultiheadAttention(width, 1, batch_first=True), "mlp": mlp})
    block.update({name: nn.LayerNorm(width) for name in ("ln_1", "ln_2")})
    tower = nn.ModuleDict(
        {
            "conv1": nn.Conv2d(3, width, 16, 16, bias=False),
            "ln_pre": nn.LayerNorm(width),
            "ln_post": nn.LayerNorm(width),
        }
    )
    more = {
        "class_embedding": torch.randn(width),
        "positional_embedding": torch.randn(5, width),
        "proj": torch.randn(width, 8),
    }
    state = tower.state_dict() | more | block.state_dict(prefix="transformer.resblocks.0.")
    torch.save(
        {f"visual.{key}": value for key, value in state.items()},
        tmp_path / "open_clip_pytorch_model.bin",
    )
    vision = {"image_size": 32, "layers": 1, "width": width, "patch_size": 16}
    config = {
        "model_cfg": {"embed_dim": 8, "vision_cfg": vision},
        "preprocess_cfg": {"mean": mean, "std": std},
    }
    written(tmp_path, "open_clip_config.json", json.dumps(config))

    image = torch.rand(1, 3, 32, 32)
    patches = (
        tower.conv1((image - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None])
        .flatten(2)
        .mT
    )
    x = tower.ln_pre(
        torch.cat([more["class_embedding"][None, None], patches], 1) + more["positional_embedding"]
    )
    x = x + block.attn(*[block.ln_1(x)] * 3)[0]
    x = x + mlp.c_proj(nn.functional.gelu(mlp.c_fc(block.ln_2(x))))
    ours = load_backbone(str(tmp_path), 32, True).eval()(image)
    torch.testing.assert_close(ours[:, :width], tower.ln_post(x)[:, 0], atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_timm_checkpoint_serves_as_a_backbone(tmp_path):
    network = timm.create_model("test_vit", num_classes=3, img_size=48).eval()
    torch.save(
        {"arch": "test_vit", "state_dict": network.state_dict(prefix="module.")},
        tmp_path / "a.pth.tar",
    )
    image, config = torch.rand(1, 3, 48, 48), timm.data.resolve_model_data_config(network)
    mean, std = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    token = network.forward_features((image - mean) / std)[:, 0]
    ours = load_backbone(str(tmp_path / "a.pth.tar"), 48, True).eval()(image)
    torch.testing.assert_close(ours[:, : token.shape[1]], token)


@pytest.fixture
def perfect(demo):
    import pandas

    data = demo("plant2025")
    truth, species = (
        firstrun.read_run("plant2025", data.truth),
        (data.test / "species_ids.csv").read_text().split()[1:],
    )
    items = firstrun.items("plant2025", data.test)
    return data, pandas.DataFrame(
        [[float(one in truth[item]) for one in species] for item in items], items, species
    )


def test_the_labels_on_a_table_are_obeyed(perfect, tmp_path):
    data, frame = perfect
    turned = frame.iloc[::-1, ::-1]
    turned.to_csv(tmp_path / "a.csv")
    np.savetxt(
        tmp_path / "b.csv", frame.iloc[:, ::-1], delimiter=",", header=",".join(turned.columns)
    )
    np.savez(
        tmp_path / "c.npz",
        items=list(turned.index),
        classes=list(turned.columns),
        probabilities=turned,
    )
    unlabelled = type(frame)(frame.to_numpy())
    for table in (turned, turned.rename(columns=int), unlabelled, *sorted(tmp_path.glob("?.*"))):
        for classes in (None, data.test / "species_ids.csv"):
            [run] = firstrun.write_run("plant2025", table, data.test, tmp_path / "runs", classes)
            assert firstrun.score("plant2025", run, data.truth).score == 1


def test_a_partial_match_or_a_run_that_check_refuses_is_not_written(perfect, demo, tmp_path):
    data, frame = perfect
    with pytest.raises(firstrun.InputError, match="stray"):
        firstrun.write_run(
            "plant2025", frame.rename(index={frame.index[0]: "stray"}), data.test, tmp_path
        )
    with pytest.raises(firstrun.InputError, match="stray"):
        firstrun.write_run(
            "plant2025",
            frame.rename(columns={frame.columns[0]: "stray"}),
            data.test,
            tmp_path,
            list(frame),
        )
    frames = demo("robot2014").test
    names = ["Coridor", *ROOMS[1:], *OBJECTS]
    with pytest.raises(firstrun.InputError, match="Coridor"):
        firstrun.write_run(
            "robot2014",
            np.eye(len(names))[[0] * len(firstrun.items("robot2014", frames))],
            frames,
            tmp_path,
            names,
        )
    assert list(tmp_path.iterdir()) == []


def test_a_plot_truth_as_pandas_and_spreadsheets_save_it(tmp_path):
    run = written(
        tmp_path, "run.csv", "quadrat_id,species_ids\nA,[1360001]\nB,[1360001]\nC,[1360001]\n"
    )
    rows = [
        ",species_ids,quadrat_id,Usage",
        "0,[2],A,Public",
        "1,[1360001.0],B,Private",
        "2,[np.int64(1360001)],C,Private",
    ]
    assert firstrun.score(
        "plant2025", run, written(tmp_path, "a.csv", "\n".join(rows))
    ).score == pytest.approx(2 / 3)
    with pytest.raises(firstrun.InputError, match="line 2"):
        firstrun.score(
            "plant2025", run, written(tmp_path, "b.csv", "quadrat_id,species_ids\nA,[1.36E+06]\n")
        )


def test_class_folders_as_people_keep_them(tmp_path):
    deep = "Oak/" + "d/" * 20 + "3.jpg"
    for name in ("Ash/leaves/1.jpg", "Ash/flower/2.jpg", deep, "Oak/4.jpg"):
        written(tmp_path, name, "")
    written(tmp_path, "Oak/4.xml", "<annotation><filename>4.jpg</filename></annotation>")
    written(tmp_path, "export.csv", "camera,iso\nx,100\n")
    written(tmp_path, "observations.csv", "file,observation\n1.jpg,NA\n2.jpg,NA\n")
    photos = read_all(tmp_path)
    expected = {
        "1.jpg": ("Ash", "Leaf"),
        "2.jpg": ("Ash", "Flower"),
        "3.jpg": ("Oak", ""),
        "4.jpg": ("Oak", ""),
    }
    assert {photo.name: (photo.species, photo.view) for photo in photos} == expected
    assert len({photo.observation for photo in photos}) == 4
    written(tmp_path, "Oak/" + "d/" * 40 + "5.jpg", "")
    with pytest.raises(firstrun.InputError, match="folders below"):
        read_all(tmp_path)


def test_kaggles_folders_in_a_datamodule_and_no_photo_to_identify(demo, trained):
    data = PlantDataModule(demo("plant2025").train, test=demo("plant2025").test, image_size=32)
    assert (len(data.classes), len(data.test_set)) == (
        8,
        len(firstrun.items("plant2025", demo("plant2025").test)),
    )
    with pytest.raises(firstrun.InputError, match="at least one"):
        firstrun.identify(trained("plant2014")[0], [])
