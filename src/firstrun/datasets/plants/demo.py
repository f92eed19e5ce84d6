"""Generated data in the layout of each edition. The same seed always draws the same pictures."""

from itertools import count
from pathlib import Path

import numpy as np

from firstrun.datasets import drawing
from firstrun.datasets.benchmark import Demo
from firstrun.datasets.plants import plot_runs, runs
from firstrun.io.files import write_text

SIZE = (64, 64)

# 2011 and 2014. Species number n has the veins n // 3, and the flower's colour n % 3.
SPECIES = 9
_VEINS = ("Lineata", "Striata", "Reticulata")  # As the genus.
_COLOURS = ("rubra", "lutea", "caerulea")  # As the epithet.
_COLOUR_HUES = (0.0, 0.15, 0.65)
_FIRST_CLASS_ID = 100

# 2025. Each species is a flower of one hue.
PHOTOS_EACH = 10
PLOTS = 6
_EPITHETS = ("rubra", "aurantiaca", "lutea", "viridis", "cyanea", "caerulea", "violacea", "rosea")
_HUES = (0.0, 0.08, 0.17, 0.33, 0.5, 0.63, 0.77, 0.9)
SPECIES_IDS = [str(1_000_001 + number) for number in range(len(_EPITHETS))]


def _draw_organ(view: str, species: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a disc: a flower in the species' colour, or a leaf with its veins."""
    centre = rng.uniform(0.4, 0.6, 2)
    radius = rng.uniform(0.3, 0.42)
    inside = drawing.disc(SIZE, centre, radius)
    if view == "Flower":
        petals = drawing.colour(_COLOUR_HUES[species % 3], saturation=0.8, value=0.9)
        foliage = drawing.colour(0.3, saturation=0.5, value=0.3)
        return np.where(inside, petals, foliage)

    across = drawing.stripes(SIZE, angle=0, count=7, phase=rng.random())
    down = drawing.stripes(SIZE, angle=np.pi / 2, count=7, phase=rng.random())
    veins = (across, down, across * down)[species // 3]
    leaf = drawing.colour(0.33, saturation=0.7, value=1) * (0.25 + 0.6 * veins)
    return np.where(inside, leaf, 0.9)  # On light grey.


def _xml(**tags: object) -> str:
    lines = "".join(f"  <{name}>{value}</{name}>\n" for name, value in tags.items())
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<Image>\n{lines}</Image>\n'


def _blind_run(queries: list[str], species: list[str], separator: str) -> str:
    """Return a run that lists all the species, in one order, for every query."""
    ties = np.ones((len(queries), len(species)))
    return "".join(runs.text(queries, species, ties, top=len(species), separator=separator))


def make(folder: Path) -> Demo:
    """Make the data of 2014: nine species, and a flower and a leaf in each observation.

    A flower tells only its colour, and a leaf only its veins, so it takes both to be sure.
    """
    rng = np.random.default_rng(0)
    truth = folder / "testwithgroundtruthxml"
    media_ids = count(1)
    observation_ids = count(1000)
    queries = []
    for part, observations_per_species in (("train", 6), ("test", 3)):
        for species in rng.permutation(SPECIES * observations_per_species) % SPECIES:
            observation = next(observation_ids)
            if part == "test":
                queries.append(str(observation))
            labels = {
                "ClassId": _FIRST_CLASS_ID + species,
                "Species": f"{_VEINS[species // 3]} {_COLOURS[species % 3]}",
                "Vote": 3 + observation % 3,
            }
            for view in ("Flower", "Leaf"):
                number = next(media_ids)
                tags = {
                    "ObservationId": observation,
                    "FileName": f"{number}.jpg",
                    "MediaId": number,
                    "Content": view,
                    "Author": f"author {observation % 6 + 1}",
                }
                drawing.save(folder / part / f"{number}.jpg", _draw_organ(view, species, rng), rng)
                if part == "train":
                    write_text(folder / part / f"{number}.xml", _xml(**tags, **labels))
                else:
                    write_text(folder / part / f"{number}.xml", _xml(**tags))
                    write_text(truth / f"{number}.xml", _xml(**tags, **labels))

    class_ids = [str(_FIRST_CLASS_ID + species) for species in range(SPECIES)]
    blind_run = _blind_run(queries, class_ids, separator=";")
    return Demo(folder / "train", folder / "test", truth, {".run": blind_run})


def make_2011(folder: Path) -> Demo:
    """Make the 2011 package, with the three species that a leaf tells apart.

    Each species has six training plants and two test plants, and each plant a picture of each type.
    """
    rng = np.random.default_rng(0)
    truth = folder / "TestXmlWithGroundTruth"
    species_names = [f"{genus} x viridis" for genus in _VEINS]
    picture_numbers = count()
    queries = []
    for plant in range(8 * len(species_names)):
        part = "Train" if plant < 6 * len(species_names) else "Test"
        veins = plant % len(species_names)
        taxon = (
            f"<Species>x viridis</Species><Genus>{_VEINS[veins]}</Genus><Family>Venaceae</Family>"
        )
        for picture_type in ("Scan", "pseudoscan", "photograph"):
            number = next(picture_numbers)
            tags = {
                "FileName": f"{number}.jpg",
                "Date": "07/07/10",
                "Type": picture_type,
                "Author": plant % 4 + 1,
            }
            labelled_xml = _xml(**tags, IndividualPlantId=plant, Taxon=taxon)
            drawing.save(folder / part / f"{number}.jpg", _draw_organ("Leaf", 3 * veins, rng), rng)
            if part == "Train":
                write_text(folder / part / f"{number}.xml", labelled_xml)
            else:
                write_text(folder / part / f"{number}.xml", _xml(**tags))
                write_text(truth / f"{number}.xml", labelled_xml)
                queries.append(f"{number}.jpg")

    blind_run = _blind_run(queries, species_names, separator=" ")
    return Demo(folder / "Train", folder / "Test", truth, {".txt": blind_run})


def _draw_plant(species: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a flower of the species' hue, with a white heart, on striped grass."""
    centre = rng.uniform(0.42, 0.58, 2)
    grass_angle = rng.uniform(0, np.pi)
    radius = rng.uniform(0.28, 0.4)

    petals = drawing.colour(_HUES[species], saturation=0.8, value=0.9)
    flower = np.where(drawing.disc(SIZE, centre, radius=0.08), 0.95, petals)
    blades = drawing.stripes(SIZE, angle=grass_angle, count=6)
    grass = drawing.colour(0.28, saturation=0.5, value=0.35) * (0.6 + 0.4 * blades)
    return np.where(drawing.disc(SIZE, centre, radius), flower, grass)


def _write_single_plants(train: Path, rng: np.random.Generator) -> None:
    rows = ["image_name;organ;species_id;obs_id;species"]
    for number in range(PHOTOS_EACH * len(SPECIES_IDS)):
        species = number % len(SPECIES_IDS)
        species_id = SPECIES_IDS[species]
        path = train / "images" / species_id / f"{number}.jpg"
        drawing.save(path, _draw_plant(species, rng), rng)
        rows.append(f"{number}.jpg;flower;{species_id};{number};Flora {_EPITHETS[species]}")
    write_text(train / "single_plant_training_metadata.csv", "\n".join(rows) + "\n")


def _write_plots(test: Path, rng: np.random.Generator) -> dict[str, list[str]]:
    """Write the test folder, with two plots in each transect. Return each quadrat's species."""
    truth = {}
    for plot in range(PLOTS):
        patch_species = rng.choice(len(SPECIES_IDS), 4)
        for date in ("20230701", "20240701"):
            name = f"T{plot // 2 + 1}-{plot + 1}-{date}"
            patches = [_draw_plant(species, rng) for species in patch_species]
            pixels = np.vstack([np.hstack(patches[:2]), np.hstack(patches[2:])])
            drawing.save(test / "test_images" / "test_images" / f"{name}.jpg", pixels, rng)
            truth[name] = [SPECIES_IDS[species] for species in np.unique(patch_species)]

    rows = "".join(f"{name};demo\n" for name in truth)
    write_text(test / "PlantCLEF2025_test.csv", f"quadrat_id;author\n{rows}")
    write_text(test / "species_ids.csv", "\n".join(["species_id", *SPECIES_IDS, ""]))
    return truth


def _write_plot_truth(path: Path, truth: dict[str, list[str]]) -> None:
    """Write the truth as a run with a third column, the transect, with which each id starts."""
    run_lines = plot_runs.text(truth).splitlines()
    third_column = ["transect", *(name[:2] for name in truth)]
    lines = [f'{line},"{cell}"\n' for line, cell in zip(run_lines, third_column, strict=True)]
    write_text(path, "".join(lines))


def make_2025(folder: Path) -> Demo:
    """Make the data of 2025: eight species, and plots of four plants, seen in two summers."""
    rng = np.random.default_rng(0)
    _write_single_plants(folder / "train", rng)
    truth = _write_plots(folder / "test", rng)
    _write_plot_truth(folder / "truth.csv", truth)
    blind_run = plot_runs.text(dict.fromkeys(truth, SPECIES_IDS[:3]))
    return Demo(folder / "train", folder / "test", folder / "truth.csv", {".csv": blind_run})
