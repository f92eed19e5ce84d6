"""Training sets as people download them."""

import unicodedata

import numpy as np
import pytest
from helpers import written
from PIL import Image

import firstrun
from firstrun.datasets import PlantDataModule
from firstrun.datasets.copies import copy_pairs, with_copies_upright


def write_photo(folder, name, seed, side=128, quality=92):
    """Write smooth random colours. One seed always gives the same picture, at any size."""
    pixels = np.random.default_rng(seed).integers(256, size=(5, 5, 3), dtype=np.uint8)
    photo = Image.fromarray(pixels).resize((128, 128))
    photo.resize((side, side)).save(written(folder, name, b""), quality=quality)


@pytest.fixture
def download(tmp_path):
    """Twelve training photos and three test photos, as Kaggle lays them out."""
    for number in range(15):
        part = "train_images" if number < 12 else "test_images"
        write_photo(tmp_path, f"{part}/{number}.jpg", seed=number)
    return tmp_path


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_id,label", "{stem}.jpg,{species}"),
        ("\ufeffSpecies;ID", "{species};{stem}"),
        ("file,Scientific name", "train_images/{stem}.jpg,{species}"),
    ],
)
def test_labels_come_from_a_table(header, row, download):
    labels = {(str(number), "abc"[number % 3]) for number in range(12)}
    rows = [row.format(stem=number, species="abc"[number % 3]) for number in range(12)]
    written(download, "train.csv", "\n".join([header, *rows]))

    data = PlantDataModule(download)
    assert data.classes == ["a", "b", "c"]
    assert {(photo.path.stem, photo.species) for photo in data.labelled.photos} == labels


@pytest.mark.parametrize(
    "text", ["image,rust,scab\n0.jpg,0,1\n1.jpg,1,0\n", "image,label\n", "image\n0.jpg\n"]
)
def test_a_table_without_one_clear_label_is_refused(text, download):
    written(download, "train.csv", text)
    with pytest.raises(firstrun.InputError, match=r"train\.csv"):
        PlantDataModule(download)


def originals_in(subset, data):
    """Return the names of the subset's photos, with each small copy under its original's name."""
    photos = [data.labelled.photos[row] for row in subset.indices]
    return {photo.path.stem.removesuffix("-small") for photo in photos}


def test_copies_stay_on_one_side_and_one_under_two_species_is_named(tmp_path, caplog):
    for number in range(24):
        species = "ab"[number % 2]
        write_photo(tmp_path, f"{species}/{number}.jpg", seed=number)
        if number == 0:
            species = "b"  # This copy is filed under the other species.
        write_photo(tmp_path, f"{species}/{number}-small.jpg", seed=number, side=64, quality=70)

    for fold in range(3):
        data = PlantDataModule(tmp_path, fold=fold, folds=3)
        held_out = originals_in(data.val_set, data)
        assert len(held_out) > 4
        assert not held_out & originals_in(data.train_set, data)
    assert "0-small.jpg" in caplog.text


@pytest.mark.parametrize("method", list(Image.Transpose))
def test_mirrored_and_turned_copies_are_paired_with_their_originals(method):
    rng = np.random.default_rng(0)
    originals = rng.integers(256, size=(40, 16, 16, 3), dtype=np.uint8)
    turned = [Image.fromarray(pixels).transpose(method) for pixels in originals]
    copies = (np.stack(turned) + rng.normal(0, 1, originals.shape)).clip(0, 255).astype(np.uint8)
    thumbnails = np.concatenate([originals, copies])

    assert copy_pairs(thumbnails).tolist() == [[row, row + 40] for row in range(40)]
    assert np.array_equal(with_copies_upright(thumbnails, np.zeros(80))[40:], originals)
    assert np.array_equal(with_copies_upright(thumbnails, np.arange(80)), thumbnails)


def test_names_that_differ_in_unicode_form_or_case_are_one_class(tmp_path):
    names = ["Isoëtes", "Poa"]
    other_spellings = [unicodedata.normalize("NFD", "Isoëtes"), "POA"]
    for number in range(8):
        write_photo(tmp_path, f"train/{names[number % 2]}/{number}.jpg", seed=number)
        write_photo(tmp_path, f"mac/{other_spellings[number % 2]}/{number}.jpg", seed=50 + number)

    data = PlantDataModule(tmp_path / "train", validation=tmp_path / "mac")
    assert len(data.classes) == 2
    assert sorted(item["label"] for item in data.val_set) == [0] * 4 + [1] * 4
