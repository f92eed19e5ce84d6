"""Training sets as people download them."""

import unicodedata

import numpy as np
import pytest
from helpers import written
from PIL import Image

import firstrun
from firstrun.datasets import PlantDataModule


def photo(folder, name, seed, side=128, quality=92):
    pixels = np.random.default_rng(seed).integers(256, size=(5, 5, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((128, 128)).resize((side, side)).save(
        written(folder, name, b""), quality=quality
    )


@pytest.fixture
def download(tmp_path):
    for n in range(15):
        photo(tmp_path, f"{'train' if n < 12 else 'test'}_images/{n}.jpg", n)
    return tmp_path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_id,label", "{n}.jpg,{name}"),
        ("\ufeffSpecies;ID", "{name};{n}"),
        ("file,kind", "train_images/{n}.jpg,{name}"),
    ],
)
def test_labels_come_from_a_table(header, row, download):
    written(
        download,
        "train.csv",
        "\n".join([header, *(row.format(n=n, name="abc"[n % 3]) for n in range(12))]),
    )
    data = PlantDataModule(download)
    assert data.classes == ["a", "b", "c"]
    assert {(own.path.stem, own.species) for own in data.labelled.photos} == {
        (str(n), "abc"[n % 3]) for n in range(12)
    }


@pytest.mark.parametrize(
    "text", ["image,rust,scab\n0.jpg,0,1\n1.jpg,1,0\n", "image,label\n", "image\n0.jpg\n"]
)
def test_a_table_without_one_clear_label_is_refused(text, download):
    written(download, "train.csv", text)
    with pytest.raises(firstrun.InputError, match=r"train\.csv"):
        PlantDataModule(download)


def test_copies_stay_on_one_side_and_one_under_two_species_is_named(tmp_path, caplog):
    for n in range(24):
        photo(tmp_path, f"{'ab'[n % 2]}/{n}.jpg", n)
        photo(tmp_path, f"{'ab'[n % 2] if n else 'b'}/{n}-small.jpg", n, 64, 70)
    for fold in range(3):
        data = PlantDataModule(tmp_path, fold=fold, folds=3)
        sides = [
            {data.labelled.photos[row].path.stem.removesuffix("-small") for row in part.indices}
            for part in (data.train_set, data.val_set)
        ]
        assert len(sides[1]) > 4 and not sides[0] & sides[1]
    assert "0-small.jpg" in caplog.text


def test_names_that_differ_in_unicode_form_or_case_are_one_class(tmp_path):
    for n in range(8):
        photo(tmp_path, f"train/{['Isoëtes', 'Poa'][n % 2]}/{n}.jpg", n)
        photo(
            tmp_path,
            f"mac/{[unicodedata.normalize('NFD', 'Isoëtes'), 'POA'][n % 2]}/{n}.jpg",
            50 + n,
        )
    data = PlantDataModule(tmp_path / "train", validation=tmp_path / "mac")
    assert (
        len(data.classes) == 2
        and sorted(item["label"] for item in data.val_set) == [0] * 4 + [1] * 4
    )
