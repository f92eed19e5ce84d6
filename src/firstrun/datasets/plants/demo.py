"""Nine species: a flower tells only its colour, one of three, and a leaf only its veins. It takes both to be sure."""

from itertools import count
from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.plants import runs
from firstrun.io.files import write_text

SIZE, SPECIES = (64, 64), 9
_COLOURS, _VEINS = ("rubra", "lutea", "caerulea"), ("Lineata", "Striata", "Reticulata")


def _photo(view: str, species: int, generator: np.random.Generator) -> np.ndarray:
    inside = drawing.disc(SIZE, generator.uniform(0.4, 0.6, 2), generator.uniform(0.3, 0.42))
    if view == "Flower":
        return np.where(inside, drawing.colour((0.0, 0.15, 0.65)[species % 3], 0.8, 0.9), drawing.colour(0.3, 0.5, 0.3))
    across, down = (drawing.stripes(SIZE, angle, 7, generator.random()) for angle in (0, np.pi / 2))
    return np.where(
        inside, drawing.colour(0.33, 0.7, 1) * (0.25 + 0.6 * (across, down, across * down)[species // 3]), 0.9
    )


def _xml(**tags: object) -> str:
    lines = "".join(f"  <{name}>{value}</{name}>\n" for name, value in tags.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<Image>\n{lines}</Image>\n'


def make(folder: Path) -> Demo:
    generator, media, plants, queries = np.random.default_rng(0), count(1), count(1000), []
    for part, each in (("train", 6), ("test", 3)):
        for species, plant in zip(generator.permutation(SPECIES * each) % SPECIES, plants, strict=False):
            queries += [str(plant)] if part == "test" else []
            taxon = {
                "ClassId": 100 + species,
                "Species": f"{_VEINS[species // 3]} {_COLOURS[species % 3]}",
                "Vote": 3 + plant % 3,
            }
            for view, number in zip(("Flower", "Leaf"), media, strict=False):
                tags = {"ObservationId": plant, "FileName": f"{number}.jpg", "MediaId": number, "Content": view}
                tags["Author"] = f"author {plant % 6 + 1}"
                drawing.save(folder / part / f"{number}.jpg", _photo(view, species, generator), generator)
                write_text(folder / part / f"{number}.xml", _xml(**tags, **(taxon if part == "train" else {})))
                if part == "test":
                    write_text(folder / "testwithgroundtruthxml" / f"{number}.xml", _xml(**tags, **taxon))
    blind = runs.text(queries, [str(100 + n) for n in range(SPECIES)], np.ones((len(queries), SPECIES)), SPECIES)
    return Demo(folder / "train", folder / "test", folder / "testwithgroundtruthxml", {".run": "".join(blind)})


def make_2011(folder: Path) -> Demo:
    """Make the 2011 package, with the three species that a leaf tells apart."""
    generator, numbers, tested = np.random.default_rng(0), count(), []
    species = [f"{genus} x viridis" for genus in _VEINS]
    for plant in range(8 * len(species)):
        part, kind = "Test" if plant >= 6 * len(species) else "Train", plant % len(species)
        taxon = f"<Species>x viridis</Species><Genus>{_VEINS[kind]}</Genus><Family>Venaceae</Family>"
        for picture_type, number in zip(("Scan", "pseudoscan", "photograph"), numbers, strict=False):
            tags = {"FileName": f"{number}.jpg", "Date": "07/07/10", "Type": picture_type, "Author": plant % 4 + 1}
            truth = _xml(**tags, IndividualPlantId=plant, Taxon=taxon)
            drawing.save(folder / part / f"{number}.jpg", _photo("Leaf", 3 * kind, generator), generator)
            write_text(folder / part / f"{number}.xml", truth if part == "Train" else _xml(**tags))
            if part == "Test":
                write_text(folder / "TestXmlWithGroundTruth" / f"{number}.xml", truth)
                tested.append(f"{number}.jpg")
    blind = runs.text(tested, species, np.ones((len(tested), len(species))), len(species), " ")
    return Demo(folder / "Train", folder / "Test", folder / "TestXmlWithGroundTruth", {".txt": "".join(blind)})
