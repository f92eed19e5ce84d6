"""Backbones, labelled tables and folders as people bring them.

Each gives the right result, or a refusal.
"""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from helpers import written
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import firstrun
from firstrun.datasets import PlantDataModule
from firstrun.datasets.plants.records import read_all
from firstrun.datasets.room_labels import OBJECTS, ROOMS
from firstrun.models.common.loading import load_backbone

SMALL_VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
}


def save_vit(folder, rename, **processor_options):
    """Save a small ViT with its processor, and return it.

    `rename` gives the key under which each weight is stored, or None to leave it out.
    """
    torch.manual_seed(0)
    network = transformers.ViTModel(transformers.ViTConfig(**SMALL_VIT)).eval()
    network.save_pretrained(folder)
    size = {"height": 32, "width": 32}
    transformers.ViTImageProcessor(size=size, **processor_options).save_pretrained(folder)

    weights = load_file(folder / "model.safetensors")
    renamed = {rename(key): value for key, value in weights.items() if rename(key)}
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    return network


def normalised(images, mean, std):
    """Normalise each channel of (B, 3, H, W) images."""
    mean = torch.tensor(mean)[:, None, None]
    std = torch.tensor(std)[:, None, None]
    return (images - mean) / std


@pytest.mark.parametrize(
    "processor_options", [{}, {"do_normalize": False}, {"do_rescale": False}], ids=str
)
@pytest.mark.parametrize("prefix", ["", "module._orig_mod."])  # As DDP and torch.compile add.
@torch.no_grad()
def test_a_backbone_computes_what_its_library_does(prefix, processor_options, tmp_path):
    network = save_vit(tmp_path, lambda key: prefix + key, **processor_options)
    photo = Image.new("RGB", (32, 32), (200, 90, 10))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    inputs = processor(photo, return_tensors="pt")
    class_token = network(**inputs).last_hidden_state[:, 0]

    backbone = load_backbone(str(tmp_path), 32, pretrained=True).eval()
    images = torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 255  # (1, 3, H, W)
    features = backbone(images)  # They start with the class token.
    width = SMALL_VIT["hidden_size"]
    torch.testing.assert_close(features[:, :width], class_token, atol=1e-3, rtol=0)


def test_a_folder_that_does_not_fill_its_backbone_is_refused(tmp_path):
    save_vit(tmp_path, lambda key: None if ".1." in key else key)  # Without its second layer.
    with pytest.raises(firstrun.InputError, match=tmp_path.name):
        load_backbone(str(tmp_path), 32, pretrained=True)

    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(firstrun.InputError) as refusal:
        load_backbone(str(tmp_path), 32, pretrained=True)
    assert "hf download" not in str(refusal.value)


def test_dinov3_gives_several_layers(tmp_path):
    config = transformers.DINOv3ViTConfig(**SMALL_VIT)
    transformers.DINOv3ViTModel(config).save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor"}
    written(tmp_path, "preprocessor_config.json", json.dumps(processor))

    one_layer = load_backbone(str(tmp_path), 32, pretrained=True, layers=1)
    two_layers = load_backbone(str(tmp_path), 32, pretrained=True, layers=2)
    features = two_layers(torch.rand(1, 3, 32, 32))
    assert features.shape[1] == sum(two_layers.blocks)
    assert sum(two_layers.blocks) > sum(one_layer.blocks)


class OpenClipTower(nn.Module):
    """An image tower of one block, with open_clip's names and steps, and torch's own attention."""

    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, kernel_size=16, stride=16, bias=False)
        self.class_embedding = nn.Parameter(torch.randn(width))
        self.positional_embedding = nn.Parameter(torch.randn(5, width))  # Class token, 4 patches.
        self.ln_pre = nn.LayerNorm(width)

        block = nn.Module()
        block.ln_1 = nn.LayerNorm(width)
        block.attn = nn.MultiheadAttention(width, num_heads=1, batch_first=True)
        block.ln_2 = nn.LayerNorm(width)
        block.mlp = nn.Module()
        block.mlp.c_fc = nn.Linear(width, 4 * width)
        block.mlp.c_proj = nn.Linear(4 * width, width)
        self.transformer = nn.Module()
        self.transformer.resblocks = nn.ModuleList([block])

        self.ln_post = nn.LayerNorm(width)
        self.proj = nn.Parameter(torch.randn(width, 8))

    def forward(self, image):
        """Return the (1, width) class token of a (1, 3, 32, 32) image, before the projection."""
        patches = self.conv1(image).flatten(start_dim=2).mT  # (1, 4, width)
        tokens = torch.cat([self.class_embedding[None, None], patches], dim=1)
        tokens = self.ln_pre(tokens + self.positional_embedding)

        [block] = self.transformer.resblocks
        normed = block.ln_1(tokens)
        attended, _ = block.attn(normed, normed, normed)
        tokens = tokens + attended
        hidden = nn.functional.gelu(block.mlp.c_fc(block.ln_2(tokens)))
        tokens = tokens + block.mlp.c_proj(hidden)
        return self.ln_post(tokens)[:, 0]


@torch.no_grad()
def test_an_open_clip_folder_gives_its_image_tower(tmp_path):
    torch.manual_seed(0)
    width = 64
    mean = [0.4, 0.5, 0.6]
    std = [0.2, 0.3, 0.25]
    tower = OpenClipTower(width)
    torch.save(dict(tower.state_dict(prefix="visual.")), tmp_path / "open_clip_pytorch_model.bin")
    vision = {"image_size": 32, "layers": 1, "width": width, "patch_size": 16}
    config = {
        "model_cfg": {"embed_dim": 8, "vision_cfg": vision},
        "preprocess_cfg": {"mean": mean, "std": std},
    }
    written(tmp_path, "open_clip_config.json", json.dumps(config))

    image = torch.rand(1, 3, 32, 32)
    class_token = tower(normalised(image, mean, std))
    backbone = load_backbone(str(tmp_path), 32, pretrained=True).eval()
    features = backbone(image)
    torch.testing.assert_close(features[:, :width], class_token, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_timm_checkpoint_serves_as_a_backbone(tmp_path):
    network = timm.create_model("test_vit", num_classes=3, img_size=48).eval()
    checkpoint = tmp_path / "a.pth.tar"
    torch.save({"arch": "test_vit", "state_dict": network.state_dict(prefix="module.")}, checkpoint)

    image = torch.rand(1, 3, 48, 48)
    config = timm.data.resolve_model_data_config(network)
    tokens = network.forward_features(normalised(image, config["mean"], config["std"]))
    class_token = tokens[:, 0]

    backbone = load_backbone(str(checkpoint), 48, pretrained=True).eval()
    features = backbone(image)
    torch.testing.assert_close(features[:, : class_token.shape[1]], class_token)


@pytest.fixture
def perfect_frame(demo):
    """A data frame of the demo's quadrats by species, with 1 where the species is present."""
    import pandas

    data = demo("plant2025")
    truth = firstrun.read_run("plant2025", data.truth)
    _header, *species_ids = (data.test / "species_ids.csv").read_text().split()
    quadrats = firstrun.items("plant2025", data.test)
    rows = []
    for quadrat in quadrats:
        rows.append([float(species in truth[quadrat]) for species in species_ids])
    return pandas.DataFrame(rows, index=quadrats, columns=species_ids)


def test_the_labels_on_a_table_are_obeyed(perfect_frame, demo, tmp_path):
    import pandas

    data = demo("plant2025")
    reversed_frame = perfect_frame.iloc[::-1, ::-1]

    pandas_csv = tmp_path / "a.csv"
    reversed_frame.to_csv(pandas_csv)

    numpy_csv = tmp_path / "b.csv"  # It names only its columns, so its rows stay in order.
    header = ",".join(reversed_frame.columns)
    np.savetxt(numpy_csv, perfect_frame.iloc[:, ::-1], delimiter=",", header=header)

    archive = tmp_path / "c.npz"
    np.savez(
        archive,
        items=list(reversed_frame.index),
        classes=list(reversed_frame.columns),
        probabilities=reversed_frame,
    )

    with_integer_ids = reversed_frame.rename(columns=int)
    unlabelled = pandas.DataFrame(perfect_frame.to_numpy())
    for table in (reversed_frame, with_integer_ids, unlabelled, pandas_csv, numpy_csv, archive):
        for classes in (None, data.test / "species_ids.csv"):
            [run] = firstrun.write_run("plant2025", table, data.test, tmp_path / "runs", classes)
            assert firstrun.score("plant2025", run, data.truth).score == 1


def test_a_partial_match_or_a_run_that_check_refuses_is_not_written(perfect_frame, demo, tmp_path):
    plots = demo("plant2025").test
    stray_row = perfect_frame.rename(index={perfect_frame.index[0]: "stray"})
    with pytest.raises(firstrun.InputError, match="stray"):
        firstrun.write_run("plant2025", stray_row, plots, tmp_path)

    stray_column = perfect_frame.rename(columns={perfect_frame.columns[0]: "stray"})
    with pytest.raises(firstrun.InputError, match="stray"):
        firstrun.write_run("plant2025", stray_column, plots, tmp_path, list(perfect_frame.columns))

    frames = demo("robot2014").test
    classes = ["Coridor", *ROOMS[1:], *OBJECTS]
    probabilities = np.zeros((len(firstrun.items("robot2014", frames)), len(classes)))
    probabilities[:, 0] = 1  # Every frame gets the misspelt room.
    with pytest.raises(firstrun.InputError, match="Coridor"):
        firstrun.write_run("robot2014", probabilities, frames, tmp_path, classes)

    assert list(tmp_path.iterdir()) == []


def test_a_plot_truth_as_pandas_and_spreadsheets_save_it(tmp_path):
    answers = "quadrat_id,species_ids\nA,[1360001]\nB,[1360001]\nC,[1360001]\n"
    run = written(tmp_path, "run.csv", answers)
    lines = [
        ",species_ids,quadrat_id,Usage",
        "0,[2],A,Public",
        "1,[1360001.0],B,Private",
        "2,[np.int64(1360001)],C,Private",
    ]
    truth = written(tmp_path, "a.csv", "\n".join(lines))
    # B and C are right, and A is wrong.
    assert firstrun.score("plant2025", run, truth).score == pytest.approx(2 / 3)

    # A spreadsheet has rounded this id, so it cannot be known.
    rounded_truth = written(tmp_path, "b.csv", "quadrat_id,species_ids\nA,[1.36E+06]\n")
    with pytest.raises(firstrun.InputError, match="line 2"):
        firstrun.score("plant2025", run, rounded_truth)


def test_class_folders_as_people_keep_them(tmp_path):
    deep_photo = "Oak/" + "d/" * 20 + "3.jpg"
    for name in ("Ash/leaves/1.jpg", "Ash/flower/2.jpg", deep_photo, "Oak/4.jpg"):
        written(tmp_path, name, "")
    # Other programs' files, and a table in which "NA" means that the observation is not known.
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


def test_kaggles_folders_in_a_datamodule(demo):
    folders = demo("plant2025")
    data = PlantDataModule(folders.train, test=folders.test, image_size=32)
    assert len(data.classes) == 8
    assert len(data.test_set) == len(firstrun.items("plant2025", folders.test))


def test_identify_needs_a_photo(trained):
    model = trained("plant2014")[0]
    with pytest.raises(firstrun.InputError, match="at least one"):
        firstrun.identify(model, [])
