"""PlantCLEF 2025, from training to runs.

The organisers' checkpoint is not at hand, so a small stand-in is saved as timm saves one.
"""

import argparse
import io
import json
import shutil
import sys

import numpy as np
import pytest
import timm
import torch
from helpers import ROOT, finished, run_page, written
from PIL import Image

import firstrun
from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.demo import SPECIES_IDS
from firstrun.engine import feed
from firstrun.media import tiles
from firstrun.models.plants.plot_model import PlotBaseline

STAND_IN_SIZE = 48  # Pixels along a side of its input.
OUTPUT_SPECIES = SPECIES_IDS[::-1]  # Its outputs are not in the order of the data's list.


def test_tiles_cover_the_photo_row_by_row_from_one_decoding(tmp_path, monkeypatch):
    greys = np.array([[0, 80], [160, 240]], np.uint8)
    four_blocks = np.kron(greys, np.ones((60, 90), np.uint8))
    Image.fromarray(four_blocks).save(tmp_path / "a.png")

    paths_read = []
    read_photo = tiles.read_photo

    def counting_read(path):
        paths_read.append(path)
        return read_photo(path)

    monkeypatch.setattr(tiles, "read_photo", counting_read)
    decoded = tiles.TileDecoder(32, (1, 2), 85).decode(tmp_path / "a.png")
    # The whole photo has the mean of the four greys. Then comes a tile of each.
    assert decoded.mean((1, 2, 3)) == pytest.approx([120, 0, 80, 160, 240], abs=2)
    assert len(paths_read) == 1


def test_another_rule_needs_no_network_and_tiles_beat_the_whole_photo(
    demo, trained, tmp_path, monkeypatch
):
    data = demo("plant2025")
    model, [tiled_run] = trained("plant2025")
    [plain_run] = firstrun.predict("plant2025", data.test, tmp_path, model, "plain")
    tiled_score = firstrun.score("plant2025", tiled_run, data.truth).score
    plain_score = firstrun.score("plant2025", plain_run, data.truth).score
    assert tiled_score > plain_score + 0.1

    monkeypatch.delattr(PlotBaseline, "pool_grid")  # So the tiles must come from the cache.
    firstrun.predict("plant2025", data.test, tmp_path, model, pool="mean", visits=0)
    method = json.loads((tmp_path / "firstrun_run1.json").read_text())["method"]
    assert "mean probability" in method
    assert "date" not in method


def test_streamed_features_fit_the_same_heads(demo, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "CPU_BYTES", 0)
    firstrun.train("plant2025", demo("plant2025").train, tmp_path, "smoke")
    usual_model, _ = trained("plant2025")
    streamed = firstrun.load(tmp_path).state_dict()
    torch.testing.assert_close(streamed, firstrun.load(usual_model).state_dict())


def test_a_bad_photo_is_named_or_answered_from_its_other_visit(demo, trained, tmp_path):
    test = shutil.copytree(demo("plant2025").test, tmp_path / "test")
    model, [intact_run] = trained("plant2025")
    next(test.rglob("T1-1-20230701.jpg")).write_bytes(b"\xff\xd8\xff")  # A JPEG's first bytes.
    next(test.rglob("T3-6-20240701.jpg")).unlink()

    # The count, both photos and the way out, over several lines.
    message = r"(?s)2 file.*T1-1-20230701.*T3-6-20240701.*skip_bad"
    with pytest.raises(firstrun.InputError, match=message):
        firstrun.predict("plant2025", test, tmp_path / "runs", model)

    [run] = firstrun.predict("plant2025", test, tmp_path / "runs", model, skip_bad=True)
    assert firstrun.check("plant2025", run, test) == []
    other_visit = plot_runs.read(intact_run)["T1-1-20240701"]
    assert set(plot_runs.read(run)["T1-1-20230701"]) == set(other_visit)


def test_one_plant_is_identified(demo, trained):
    model, _ = trained("plant2025")
    photo = next(demo("plant2025").train.rglob("2.jpg"))
    answers = firstrun.identify(model, [photo])
    assert answers[0]["name"] == "Flora lutea"


def save_stand_in(path, outputs, seed=0, **more_contents):
    """Save a tiny ViT as timm's training script does, and return it.

    Only the moving average holds its weights, so a reader that takes the others gets zeros.
    """
    torch.manual_seed(seed)
    network = timm.create_model("test_vit", num_classes=outputs, img_size=STAND_IN_SIZE).eval()
    torch.nn.init.normal_(network.head.weight, std=0.3)
    weights = network.state_dict()
    contents = {
        "epoch": 9,
        "arch": "test_vit",
        "args": argparse.Namespace(model="test_vit", mean=None),
        "state_dict": {name: torch.zeros_like(value) for name, value in weights.items()},
        "state_dict_ema": weights,
    }
    torch.save(contents | more_contents, path)
    return network


def test_a_published_checkpoint_answers_as_timm_does(demo, tmp_path):
    test = demo("plant2025").test
    checkpoint = tmp_path / "model_best.pth.tar"
    network = save_stand_in(checkpoint, len(SPECIES_IDS))
    listed = written(tmp_path, "ids.csv", "\n".join(["species_id", *OUTPUT_SPECIES]))
    firstrun.predict(
        "plant2025", test, tmp_path / "runs", checkpoint, "plain", species=listed, device="cpu"
    )

    config = timm.data.resolve_model_data_config(network)
    config.update(input_size=STAND_IN_SIZE, crop_pct=1)
    transform = timm.data.create_transform(**config)
    first_photo = Image.open(next(test.rglob("T1-1-20230701.jpg")))
    logits = network(transform(first_photo)[None])
    expected = logits.softmax(dim=1)[0].detach().numpy()

    with np.load(tmp_path / "runs/firstrun_run1_details.npz") as details:
        assert details["probabilities"][0] == pytest.approx(np.sort(expected)[::-1], abs=1e-3)
        assert details["species"][details["best"][0, 0]] == OUTPUT_SPECIES[expected.argmax()]


class Program:
    """An object whose unpickling would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_that_does_not_fit_is_refused_and_runs_no_code(demo, tmp_path):
    test = demo("plant2025").test
    cases = [
        (5, {}, "has 5 outputs, but species_ids.csv lists 8"),
        (8, {"args": argparse.Namespace(model="test_resnet")}, "backbone=NAME"),
        (8, {"extra": Program(tmp_path / "ran")}, "holds code"),
    ]
    for outputs, more_contents, cause in cases:
        save_stand_in(tmp_path / "a.pth", outputs, **more_contents)
        with pytest.raises(firstrun.InputError, match=cause):
            firstrun.predict("plant2025", test, tmp_path / "runs", tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


def test_the_real_run_passes_and_the_real_photo_gets_one(real, tmp_path):
    folder = real / "plant2025"
    submitted = folder / "submitted_run.csv"
    assert firstrun.check("plant2025", submitted, species=folder / "species_ids.csv") == []

    save_stand_in(tmp_path / "a.pth", outputs=7806)
    [run] = firstrun.predict("plant2025", folder, tmp_path / "runs", tmp_path / "a.pth")
    assert list(plot_runs.read(run)) == ["CBN-can-A1-20230705"]
    assert firstrun.check("plant2025", run, folder) == []


def write_located_photos(kaggle):
    """Write a training table whose photos lie north of 45° N, 5° E, or have no position.

    One degree of latitude is 111 km. The first species has 20 photos near that site, and 9 too far
    away. The second has 50 near it. Each species also has one photo without a position.
    """
    places = [(0, 46.5, 5)] * 20 + [(0, 47, 5)] * 9 + [(1, 45, 5)] * 50
    places += [(species, "", "") for species in range(len(SPECIES_IDS))]
    rows = ["image_name;species_id;latitude;longitude"]
    for number, (species, latitude, longitude) in enumerate(places):
        rows.append(f"{number}.jpg;{SPECIES_IDS[species]};{latitude};{longitude}")
    written(kaggle, "PlantCLEF2024_single_plant_training_metadata.csv", "\n".join(rows))


def unpack_downloads(demo, folder):
    """Lay out the data and the organisers' two models. Return the network that was tuned whole."""
    kaggle = shutil.copytree(demo("plant2025").test, folder / "kaggle")
    write_located_photos(kaggle)
    written(folder, "sites.csv", "site,latitude,longitude\nT1,45,5\nT2,0,0\nT3,45,5\n")

    models = folder / "pretrained_models"
    written(models, "class_mapping.txt", "\n".join(OUTPUT_SPECIES))
    names = "".join(f'"{species}";"Flora {species}"\n' for species in SPECIES_IDS)
    written(models, "species_id_to_name.txt", f'"species_id";"species"\n{names}')

    head_only = models / "vit_base_patch14_reg4_dinov2_lvd142m_pc24_onlyclassifier"
    head_only.mkdir()
    save_stand_in(head_only / "model_best.pth.tar", len(SPECIES_IDS), seed=0)
    tuned = models / f"{head_only.name}_then_all"
    tuned.mkdir()
    return save_stand_in(tuned / "model_best.pth.tar", len(SPECIES_IDS), seed=9)


def published_tile_probabilities(network, square, grid):
    """Return (tiles, species) probabilities for one grid, by the published recipe."""
    side = STAND_IN_SIZE * grid
    jpeg = io.BytesIO()
    square.resize((side, side), Image.LANCZOS).save(jpeg, "JPEG", quality=85, subsampling=1)
    config = timm.data.resolve_model_data_config(network)
    normalised = (np.asarray(Image.open(jpeg)) / 255 - config["mean"]) / config["std"]
    pixels = torch.tensor(normalised).float()

    cut = []
    for top in range(0, side, STAND_IN_SIZE):
        for left in range(0, side, STAND_IN_SIZE):
            cut.append(pixels[top : top + STAND_IN_SIZE, left : left + STAND_IN_SIZE])
    logits = network(torch.stack(cut).permute(0, 3, 1, 2))
    return (logits / 1.5).softmax(dim=1)  # The recipe's temperature.


def plot_of(quadrat):
    return quadrat[: -len("-20230701")]


@torch.no_grad()
def test_the_published_recipe_step_by_step(demo, tmp_path):
    network = unpack_downloads(demo, tmp_path)
    test = tmp_path / "kaggle"
    allowed = SPECIES_IDS[:6]

    # A species gets its maximum over all tiles of the photo's central square.
    presence = {}
    for path in sorted(test.rglob("*.jpg")):
        Image.open(path).resize((330, 290)).save(path)
        square = Image.open(path).crop((20, 0, 310, 290))
        by_grid = [published_tile_probabilities(network, square, grid) for grid in (4, 5, 6)]
        maxima = torch.cat(by_grid).amax(dim=0).numpy()
        presence[path.stem] = np.where(np.isin(OUTPUT_SPECIES, allowed), maxima, 0)

    # The maximum over a plot's visits weighs 0.95. A list has up to ten species, all above 0.1.
    expected = {}
    for quadrat in presence:
        visits = [presence[other] for other in presence if plot_of(other) == plot_of(quadrat)]
        mixed = 0.05 * presence[quadrat] + 0.95 * np.max(visits, axis=0)
        top_ten = np.argsort(-mixed)[:10]
        expected[quadrat] = [OUTPUT_SPECIES[output] for output in top_ten if mixed[output] > 0.1]

    only = written(tmp_path, "only.txt", "\n".join(allowed))
    [run] = firstrun.predict(
        "plant2025", test, tmp_path / "runs", tmp_path / "pretrained_models", "published", only=only
    )
    assert plot_runs.read(run) == expected
    distinct_lists = {tuple(listed) for listed in expected.values()}
    assert len(distinct_lists) > 1  # Or a constant answer would pass.


def test_the_entrants_page(demo, tmp_path, cli, monkeypatch):
    unpack_downloads(demo, tmp_path)
    monkeypatch.chdir(tmp_path)
    runs = tmp_path / "runs"
    assert "firstrun_run5.csv: OK" in run_page(ROOT / "docs/plantclef.md", cli)

    # The page's prior goes by each species' photos near a site: at T1 there are 20, 50 and none.
    prior = {}
    for line in (tmp_path / "prior.csv").read_text().split()[1:]:
        site, species, weight = line.split(",")
        prior[site, species] = float(weight)
    assert [prior["T1", species] for species in SPECIES_IDS[:3]] == [0.575, 1, 0.15]
    assert prior["T2", SPECIES_IDS[1]] == 0.15

    def presence_of(number):
        return np.load(runs / f"firstrun_run{number}_details.npz")["presence_all"]

    # The page mixes the runs 1 and 4 into 5, with these weights.
    assert presence_of(5) == pytest.approx(0.77 * presence_of(1) + 0.23 * presence_of(4), abs=1e-6)
    assert plot_runs.read(runs / "firstrun_run3.csv") != plot_runs.read(runs / "firstrun_run1.csv")
    assert "Flora " in (runs / "prior.html").read_text()

    # Writing a run again, by another rule, does not import torch.
    command = [sys.executable, "-X", "importtime", "-m", "firstrun", "write-run", "plant2025"]
    command += ["runs/firstrun_run1.csv", "--data", "kaggle", "--out", "again", "top=1"]
    imported = finished(command).stderr.split()
    assert "torch" not in imported
    lists = plot_runs.read(tmp_path / "again/firstrun_run1.csv")
    assert {len(listed) for listed in lists.values()} == {1}
