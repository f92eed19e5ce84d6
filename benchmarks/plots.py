"""PlantCLEF 2025 at full size, with made-up features in the cache:

    python benchmarks/plots.py [PART ...]

Each figure is a whole process. `deciding` loads DINOv2-S, and fills the cache in its name.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from generated import fill_cache, jpegs, write_photos
from measuring import Row, cost, firstrun, run

from firstrun.engine.checkpoints import save_model
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head
from firstrun.models.common.loading import backbone_of
from firstrun.models.plants.plot_model import PlotBaseline
from firstrun.models.plants.settings import PlotSettings
from firstrun.models.plants.tiling import tiled

# The sizes of the real data.
SPECIES = [str(1_355_868 + number) for number in range(7806)]
PHOTOS = 1_408_033
QUADRATS = 2105

VISITS = 5  # To each made-up plot.
HEADER = (
    "image_name;organ;species_id;obs_id;license;partner;author;altitude;latitude;longitude;"
    "gbif_species_id;species;genus;family;dataset;publisher;references;url;learn_tag;"
    "image_backup_url\n"
)
_READ_TABLE = """import sys, pathlib
from firstrun.datasets.plants.single_plants import read_table
print(len(read_table(pathlib.Path(sys.argv[1]))))"""


def _table_line(number: int) -> str:
    """Return a row as long as the real ones, which average 530 bytes. Two form an observation."""
    species = SPECIES[number // 2 % len(SPECIES)]
    photo = f"{number:040x}.jpg;leaf;{species};{10**9 + number // 2}"
    origin = f"cc-by-sa;;Author {number % 50_000};1200.0;45.1234567;5.1234567"
    taxon = f"5284517.0;Genus species{species} (L.) Author;Genus;Familiaceae;plantnet;plantnet"
    link = f"https://example.org/{number:080x}"
    return f"{photo};{origin};{taxon};{link};{link};train;{link}\n"


def _write_table(folder: Path, count: int) -> Path:
    folder.mkdir(exist_ok=True)
    path = folder / "training_metadata.csv"
    with path.open("w") as file:
        file.write(HEADER)
        for number in range(count):
            file.write(_table_line(number))
    return path


def table(folder: Path) -> Iterator[Row]:
    """Time the reading of the training table."""
    path = _write_table(folder, PHOTOS)
    spent = cost(sys.executable, "-c", _READ_TABLE, path)
    size = f"{int(spent.output):,} rows, {path.stat().st_size / 1e6:.0f} MB"
    yield size, "reading the table", spent.seconds, f"s, {spent.megabytes:.0f} MB"


def _write_model_and_plots(folder: Path) -> None:
    """Save a model with a random head, and tiny test photos whose tiles' features are cached."""
    settings = PlotSettings(grids="4,5,6", jpeg_quality=85, visits=0.5)
    rng = np.random.default_rng(0)
    branch = Branch.of_photos(backbone_of(settings))
    width = branch.encoder.width

    weights = rng.normal(0, 1.5, size=(len(SPECIES), width))
    head = Head.with_weights(weights, np.zeros(len(SPECIES)), branch.backbone.blocks)
    save_model(folder, PlotBaseline(branch.backbone, settings, SPECIES, SPECIES, head))

    names = []
    for number in range(QUADRATS):
        plot, year = divmod(number, VISITS)
        names.append(folder / f"test/P{plot}-202{year}0701.jpg")
    paths = write_photos(names, jpegs((16, 16)))

    def random_features(rows: Sequence[int], grid: int) -> np.ndarray:
        return rng.standard_normal((len(rows), grid**2, width), np.float32)

    for grid in settings.grid_sides:
        fill_cache(tiled(branch, settings, [grid]), paths, partial(random_features, grid=grid))


def deciding(folder: Path) -> Iterator[Row]:
    """Time all that follows the backbone: `predict` from cached features, and then `write-run`."""
    _write_model_and_plots(folder)
    test = folder / "test"

    arguments = ["--data", test, "--checkpoint", folder, "--out", folder / "runs"]
    predict_cases = {
        "from cached features": [],
        "another rule, from cached tiles": ["pool=mean", "visits=0"],
    }
    for case, options in predict_cases.items():
        spent = firstrun("predict", "plant2025", *arguments, *options)
        yield f"{QUADRATS:,} plots of 77 tiles", case, spent.seconds, f"s, {spent.megabytes:.0f} MB"

    only = folder / "only.txt"
    only.write_text("\n".join(SPECIES[:4792]))
    prior = folder / "prior.csv"
    prior_rows = "".join(f"{species},0.5\n" for species in SPECIES[::2])
    prior.write_text(f"species_id,weight\n{prior_rows}")

    arguments = [folder / "runs/firstrun_run1.csv", "--data", test, "--out", folder / "again"]
    write_run_cases = {
        "write-run, another threshold": ["threshold=0.2"],
        "write-run, a list and a prior": ["--only", only, "--prior", prior],
    }
    for case, options in write_run_cases.items():
        spent = firstrun("write-run", "plant2025", *arguments, "--config", "published", *options)
        yield f"{QUADRATS:,} plots", case, spent.seconds, f"s, {spent.megabytes:.0f} MB"


def main() -> None:
    parts = {"table": table, "deciding": deciding}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/plots.json"))
    arguments = parser.parse_args()
    run(parts, arguments.parts, arguments.out)


if __name__ == "__main__":
    main()
