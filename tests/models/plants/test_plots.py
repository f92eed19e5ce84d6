"""PlantCLEF 2025. The organisers' checkpoint is not at hand, so a small stand-in is saved as timm saves one."""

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
from firstrun.datasets.plants.demo import SPECIES_IDS as SPECIES
from firstrun.engine import feed
from firstrun.media import tiles
from firstrun.models.plants.plot_model import PlotBaseline

HEADER = '"quadrat_id","species_ids"\n'


def test_tiles_cover_the_photo_row_by_row_from_one_decoding(tmp_path, monkeypatch):
    Image.fromarray(
        np.kron(np.array([[0, 80], [160, 240]], np.uint8), np.ones((60, 90), np.uint8))
    ).save(tmp_path / "a.png")
    reads, read = [], tiles.read_photo
    monkeypatch.setattr(tiles, "read_photo", lambda path: reads.append(path) or read(path))
    means = tiles.TileDecoder(32, (1, 2), 85).decode(tmp_path / "a.png").mean((1, 2, 3))
    assert means == pytest.approx([120, 0, 80, 160, 240], abs=2) and len(reads) == 1


def test_another_rule_needs_no_network_and_tiles_beat_the_whole_photo(
    demo, trained, tmp_path, monkeypatch
):
    data, (model, [run]) = demo("plant2025"), trained("plant2025")
    [plain] = firstrun.predict("plant2025", data.test, tmp_path, model, "plain")
    assert (
        firstrun.score("plant2025", run, data.truth).score
        > firstrun.score("plant2025", plain, data.truth).score + 0.1
    )
    monkeypatch.delattr(PlotBaseline, "pool_grid")
    firstrun.predict("plant2025", data.test, tmp_path, model, pool="mean", visits=0)
    method = json.loads((tmp_path / "firstrun_run1.json").read_text())["method"]
    assert "mean probability" in method and "date" not in method


def test_streamed_features_fit_the_same_heads(demo, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "CPU_BYTES", 0)
    firstrun.train("plant2025", demo("plant2025").train, tmp_path, "smoke")
    ours, theirs = (
        firstrun.load(model).state_dict() for model in (tmp_path, trained("plant2025")[0])
    )
    torch.testing.assert_close(ours, theirs)


def test_a_bad_photo_is_named_or_answered_from_its_other_visit(demo, trained, tmp_path):
    test, (model, [whole]) = (
        shutil.copytree(demo("plant2025").test, tmp_path / "test"),
        trained("plant2025"),
    )
    next(test.rglob("T1-1-20230701.jpg")).write_bytes(b"\xff\xd8\xff")
    next(test.rglob("T3-6-20240701.jpg")).unlink()
    with pytest.raises(
        firstrun.InputError, match=r"(?s)2 file.*T1-1-20230701.*T3-6-20240701.*skip_bad"
    ):
        firstrun.predict("plant2025", test, tmp_path / "runs", model)
    [run] = firstrun.predict("plant2025", test, tmp_path / "runs", model, skip_bad=True)
    assert firstrun.check("plant2025", run, test) == []
    assert {*plot_runs.read(run)["T1-1-20230701"]} == {*plot_runs.read(whole)["T1-1-20240701"]}


def test_one_plant_is_identified(demo, trained):
    [first, *_] = firstrun.identify(
        trained("plant2025")[0], [next(demo("plant2025").train.rglob("2.jpg"))]
    )
    assert first["name"] == "Flora lutea"


def stand_in(path, outputs, seed=0, **more):
    torch.manual_seed(seed)
    network = timm.create_model("test_vit", num_classes=outputs, img_size=48).eval()
    torch.nn.init.normal_(network.head.weight, std=0.3)
    stale = {name: 0 * value for name, value in network.state_dict().items()}
    contents = {
        "epoch": 9,
        "arch": "test_vit",
        "args": argparse.Namespace(model="test_vit", mean=None),
    }
    torch.save(
        contents | {"state_dict": stale, "state_dict_ema": network.state_dict()} | more, path
    )
    return network


def test_a_published_checkpoint_answers_as_timm_does(demo, tmp_path):
    data, network = demo("plant2025"), stand_in(tmp_path / "model_best.pth.tar", len(SPECIES))
    listed = written(tmp_path, "ids.csv", "\n".join(["species_id", *SPECIES[::-1]]))
    firstrun.predict(
        "plant2025",
        data.test,
        tmp_path / "runs",
        tmp_path / "model_best.pth.tar",
        "plain",
        species=listed,
        device="cpu",
    )
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(network) | {"input_size": 48, "crop_pct": 1}
    )
    expected = (
        network(transform(Image.open(next(data.test.rglob("T1-1-20230701.jpg"))))[None])
        .softmax(1)[0]
        .detach()
    )
    with np.load(tmp_path / "runs/firstrun_run1_details.npz") as details:
        assert details["probabilities"][0] == pytest.approx(
            expected.sort(descending=True)[0].numpy(), abs=1e-3
        )
        assert details["species"][details["best"][0, 0]] == SPECIES[::-1][expected.argmax()]


class Program:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_that_does_not_fit_is_refused_and_runs_no_code(demo, tmp_path):
    cases = [
        (5, {}, "has 5 outputs, but species_ids.csv lists 8"),
        (8, {"args": argparse.Namespace(model="test_resnet")}, "backbone=NAME"),
        (8, {"extra": Program(tmp_path / "ran")}, "holds code"),
    ]
    for outputs, more, cause in cases:
        stand_in(tmp_path / "a.pth", outputs, **more)
        with pytest.raises(firstrun.InputError, match=cause):
            firstrun.predict(
                "plant2025", demo("plant2025").test, tmp_path / "runs", tmp_path / "a.pth"
            )
    assert not (tmp_path / "ran").exists()


def test_the_real_run_passes_and_the_real_photo_gets_one(real, tmp_path):
    folder = real / "plant2025"
    assert (
        firstrun.check(
            "plant2025", folder / "submitted_run.csv", species=folder / "species_ids.csv"
        )
        == []
    )
    stand_in(tmp_path / "a.pth", 7806)
    [run] = firstrun.predict("plant2025", folder, tmp_path / "runs", tmp_path / "a.pth")
    assert (
        list(plot_runs.read(run)) == ["CBN-can-A1-20230705"]
        and firstrun.check("plant2025", run, folder) == []
    )


def unpacked(demo, folder):
    """The two downloads, as they unpack. Returns the network that was tuned throughout."""
    kaggle, models = (
        shutil.copytree(demo("plant2025").test, folder / "kaggle"),
        folder / "pretrained_models",
    )
    # One degree of latitude is 111 km. The first species has 20 photos near the site, and the second 50.
    places = [(0, 46.5)] * 20 + [(0, 47)] * 9 + [(1, 45)] * 50 + [(n, "") for n in range(8)]
    rows = [
        f"{n}.jpg;{SPECIES[species]};{north};{north and 5}"
        for n, (species, north) in enumerate(places)
    ]
    header = "image_name;species_id;latitude;longitude"
    written(kaggle, "PlantCLEF2024_single_plant_training_metadata.csv", "\n".join([header, *rows]))
    written(folder, "sites.csv", "site,latitude,longitude\nT1,45,5\nT2,0,0\nT3,45,5\n")
    written(models, "class_mapping.txt", "\n".join(SPECIES[::-1]))
    written(
        models,
        "species_id_to_name.txt",
        '"species_id";"species"\n' + "".join(f'"{n}";"Flora {n}"\n' for n in SPECIES),
    )
    for ending in ("", "_then_all"):
        (
            own := models / f"vit_base_patch14_reg4_dinov2_lvd142m_pc24_onlyclassifier{ending}"
        ).mkdir()
        network = stand_in(own / "model_best.pth.tar", len(SPECIES), seed=len(ending))
    return network


@torch.no_grad()
def test_the_published_recipe_step_by_step(demo, tmp_path):
    network, test, kept = unpacked(demo, tmp_path), tmp_path / "kaggle", SPECIES[:6]
    config, scores = timm.data.resolve_model_data_config(network), {}
    for path in sorted(test.rglob("*.jpg")):
        Image.open(path).resize((330, 290)).save(path)
        square, tile_scores = Image.open(path).crop((20, 0, 310, 290)), []
        for side in (4, 5, 6):
            square.resize((48 * side,) * 2, Image.LANCZOS).save(
                jpeg := io.BytesIO(), "JPEG", quality=85, subsampling=1
            )
            pixels = torch.tensor(
                (np.asarray(Image.open(jpeg)) / 255 - config["mean"]) / config["std"]
            ).float()
            cut = [
                pixels[48 * y : 48 * y + 48, 48 * x : 48 * x + 48]
                for y in range(side)
                for x in range(side)
            ]
            tile_scores.append((network(torch.stack(cut).permute(0, 3, 1, 2)) / 1.5).softmax(1))
        scores[path.stem] = torch.cat(tile_scores).amax(0).numpy() * np.isin(SPECIES[::-1], kept)
    expected = {}
    for name, own in scores.items():
        mixed = 0.05 * own + 0.95 * np.max(
            [other for visit, other in scores.items() if visit[:-9] == name[:-9]], 0
        )
        expected[name] = [SPECIES[::-1][n] for n in np.argsort(-mixed)[:10] if mixed[n] > 0.1]
    only = written(tmp_path, "only.txt", "\n".join(kept))
    [run] = firstrun.predict(
        "plant2025", test, tmp_path / "runs", tmp_path / "pretrained_models", "published", only=only
    )
    assert plot_runs.read(run) == expected and len({*map(tuple, expected.values())}) > 1


def test_the_entrants_page(demo, tmp_path, cli, monkeypatch):
    unpacked(demo, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert "firstrun_run5.csv: OK" in run_page(ROOT / "docs/plantclef.md", cli)
    weights = {
        line.rpartition(",")[0]: float(line.split(",")[2])
        for line in (tmp_path / "prior.csv").read_text().split()[1:]
    }
    assert [weights[f"T1,{one}"] for one in SPECIES[:3]] == [0.575, 1, 0.15] and weights[
        f"T2,{SPECIES[1]}"
    ] == 0.15
    first, second, mixed = (
        np.load(f"runs/firstrun_run{n}_details.npz")["presence_all"] for n in (1, 4, 5)
    )
    assert mixed == pytest.approx(0.77 * first + 0.23 * second, abs=1e-6)
    assert plot_runs.read(tmp_path / "runs/firstrun_run3.csv") != plot_runs.read(
        tmp_path / "runs/firstrun_run1.csv"
    )
    assert "Flora " in (tmp_path / "runs/prior.html").read_text()
    words = [
        "write-run",
        "plant2025",
        "runs/firstrun_run1.csv",
        "--data",
        "kaggle",
        "--out",
        "again",
        "top=1",
    ]
    imported = finished(
        [sys.executable, "-X", "importtime", "-m", "firstrun", *words]
    ).stderr.split()
    assert "torch" not in imported and {
        *map(len, plot_runs.read(tmp_path / "again/firstrun_run1.csv").values())
    } == {1}
