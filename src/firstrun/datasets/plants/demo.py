"""Generated data in the layout of each edition."""

from itertools import count
from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.plants import plot_runs, runs
from firstrun.io.files import write_text

SIZE, SPECIES = (64, 64), 9
_COLOURS, _VEINS = ("rubra", "lutea", "caerulea"), ("Lineata", "Striata", "Reticulata")
PHOTOS_EACH, PLOTS = 10, 6
_NAMES = ("rubra", "aurantiaca", "lutea", "viridis", "cyanea", "caerulea", "violacea", "rosea")
_HUES = (0.0, 0.08, 0.17, 0.33, 0.5, 0.63, 0.77, 0.9)
SPECIES_IDS = [str(1_000_001 + number) for number in range(len(_NAMES))]


def _photo(view: str, species: int, generator: np.random.Generator) -> np.ndarray:
    inside = drawing.disc(SIZE, generator.uniform(0.4, 0.6, 2), generator.uniform(0.3, 0.42))
    if view == "Flower":
        return np.where(
            inside,
            drawing.colour((0.0, 0.15, 0.65)[species % 3], 0.8, 0.9),
            drawing.colour(0.3, 0.5, 0.3),
        )
    across, down = (drawing.stripes(SIZE, angle, 7, generator.random()) for angle in (0, np.pi / 2))
    return np.where(
        inside,
        drawing.colour(0.33, 0.7, 1) * (0.25 + 0.6 * (across, down, across * down)[species // 3]),
        0.9,
    )


def _xml(**tags: object) -> str:
    lines = "".join(f"  <{name}>{value}</{name}>\n" for name, value in tags.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<Image>\n{lines}</Image>\n'


def make(folder: Path) -> Demo:
    """Make nine species: a flower tells only its colour, and a leaf only its veins. It takes both to be sure."""
    generator, media, plants, queries = np.random.default_rng(0), count(1), count(1000), []
    for part, each in (("train", 6), ("test", 3)):
        for species, plant in zip(
            generator.permutation(SPECIES * each) % SPECIES, plants, strict=False
        ):
            queries += [str(plant)] if part == "test" else []
            taxon = {
                "ClassId": 100 + species,
                "Species": f"{_VEINS[species // 3]} {_COLOURS[species % 3]}",
                "Vote": 3 + plant % 3,
            }
            for view, number in zip(("Flower", "Leaf"), media, strict=False):
                tags = {
                    "ObservationId": plant,
                    "FileName": f"{number}.jpg",
                    "MediaId": number,
                    "Content": view,
                }
                tags["Author"] = f"author {plant % 6 + 1}"
                drawing.save(
                    folder / part / f"{number}.jpg", _photo(view, species, generator), generator
                )
                write_text(
                    folder / part / f"{number}.xml",
                    _xml(**tags, **(taxon if part == "train" else {})),
                )
                if part == "test":
                    write_text(
                        folder / "testwithgroundtruthxml" / f"{number}.xml", _xml(**tags, **taxon)
                    )
    blind = runs.text(
        queries, [str(100 + n) for n in range(SPECIES)], np.ones((len(queries), SPECIES)), SPECIES
    )
    return Demo(
        folder / "train",
        folder / "test",
        folder / "testwithgroundtruthxml",
        {".run": "".join(blind)},
    )


def make_2011(folder: Path) -> Demo:
    """Make the 2011 package, with the three species that a leaf tells apart."""
    generator, numbers, tested = np.random.default_rng(0), count(), []
    species = [f"{genus} x viridis" for genus in _VEINS]
    for plant in range(8 * len(species)):
        part, kind = "Test" if plant >= 6 * len(species) else "Train", plant % len(species)
        taxon = (
            f"<Species>x viridis</Species><Genus>{_VEINS[kind]}</Genus><Family>Venaceae</Family>"
        )
        for picture_type, number in zip(
            ("Scan", "pseudoscan", "photograph"), numbers, strict=False
        ):
            tags = {
                "FileName": f"{number}.jpg",
                "Date": "07/07/10",
                "Type": picture_type,
                "Author": plant % 4 + 1,
            }
            truth = _xml(**tags, IndividualPlantId=plant, Taxon=taxon)
            drawing.save(
                folder / part / f"{number}.jpg", _photo("Leaf", 3 * kind, generator), generator
            )
            write_text(folder / part / f"{number}.xml", truth if part == "Train" else _xml(**tags))
            if part == "Test":
                write_text(folder / "TestXmlWithGroundTruth" / f"{number}.xml", truth)
                tested.append(f"{number}.jpg")
    blind = runs.text(tested, species, np.ones((len(tested), len(species))), len(species), " ")
    return Demo(
        folder / "Train",
        folder / "Test",
        folder / "TestXmlWithGroundTruth",
        {".txt": "".join(blind)},
    )


def _plant(species: int, generator: np.random.Generator) -> np.ndarray:
    centre = generator.uniform(0.42, 0.58, 2)
    flower = np.where(
        drawing.disc(SIZE, centre, 0.08), 0.95, drawing.colour(_HUES[species], 0.8, 0.9)
    )
    grass = drawing.colour(0.28, 0.5, 0.35) * (
        0.6 + 0.4 * drawing.stripes(SIZE, generator.uniform(0, np.pi), 6)
    )
    return np.where(drawing.disc(SIZE, centre, generator.uniform(0.28, 0.4)), flower, grass)


def make_2025(folder: Path) -> Demo:
    """Make eight species, each a flower of its own colour, and plots of four patches, photographed in two summers."""
    generator, train, test = np.random.default_rng(0), folder / "train", folder / "test"
    rows = ["image_name;organ;species_id;obs_id;species"]
    for number in range(PHOTOS_EACH * len(SPECIES_IDS)):
        species = number % len(SPECIES_IDS)
        drawing.save(
            train / "images" / SPECIES_IDS[species] / f"{number}.jpg",
            _plant(species, generator),
            generator,
        )
        rows.append(f"{number}.jpg;flower;{SPECIES_IDS[species]};{number};Flora {_NAMES[species]}")
    write_text(train / "single_plant_training_metadata.csv", "\n".join(rows) + "\n")

    truth = {}
    for plot in range(PLOTS):
        growing = generator.choice(len(SPECIES_IDS), 4)
        for date in ("20230701", "20240701"):
            name, patches = (
                f"T{plot // 2 + 1}-{plot + 1}-{date}",
                [_plant(n, generator) for n in growing],
            )
            pixels = np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:])])
            drawing.save(test / "test_images" / "test_images" / f"{name}.jpg", pixels, generator)
            truth[name] = [SPECIES_IDS[n] for n in np.unique(growing)]
    write_text(
        test / "PlantCLEF2025_test.csv",
        "quadrat_id;author\n" + "".join(f"{name};demo\n" for name in truth),
    )
    write_text(test / "species_ids.csv", "\n".join(["species_id", *SPECIES_IDS, ""]))
    lines = zip(
        plot_runs.text(truth).splitlines(), ["transect", *(name[:2] for name in truth)], strict=True
    )
    write_text(folder / "truth.csv", "".join(f'{line},"{transect}"\n' for line, transect in lines))
    return Demo(
        train,
        test,
        folder / "truth.csv",
        {".csv": plot_runs.text(dict.fromkeys(truth, SPECIES_IDS[:3]))},
    )
