"""PlantCLEF 2025 at full size, with made-up features in the cache: python benchmarks/plots.py [PART ...]

Each figure is a whole process. `deciding` loads DINOv2-S, and fills the cache in its name.
"""

import argparse
import sys
from collections.abc import Iterator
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

SPECIES, PHOTOS, QUADRATS = [str(1_355_868 + n) for n in range(7806)], 1_408_033, 2105
HEADER = (
    "image_name;organ;species_id;obs_id;license;partner;author;altitude;latitude;longitude;gbif_species_id;species;"
    "genus;family;dataset;publisher;references;url;learn_tag;image_backup_url\n"
)
_READ = """import sys, pathlib
from firstrun.datasets.plants.single_plants import read_table
print(len(read_table(pathlib.Path(sys.argv[1]))))"""


def _write_table(folder: Path, count: int) -> Path:
    """With rows as long as the real ones, which average 530 bytes."""
    folder.mkdir(exist_ok=True)
    with (path := folder / "training_metadata.csv").open("w") as file:
        file.write(HEADER)
        for n in range(count):
            name, species, link = (
                f"{n:040x}",
                SPECIES[n // 2 % len(SPECIES)],
                f"https://example.org/{n:080x}",
            )
            taxon = (
                f"5284517.0;Genus species{species} (L.) Author;Genus;Familiaceae;plantnet;plantnet"
            )
            place = f"cc-by-sa;;Author {n % 50_000};1200.0;45.1234567;5.1234567"
            file.write(
                f"{name}.jpg;leaf;{species};{10**9 + n // 2};{place};{taxon};{link};{link};train;{link}\n"
            )
    return path


def table(folder: Path) -> Iterator[Row]:
    path = _write_table(folder, PHOTOS)
    spent = cost(sys.executable, "-c", _READ, path)
    what = f"{int(spent.output):,} rows, {path.stat().st_size / 1e6:.0f} MB"
    yield what, "reading the table", spent.seconds, f"s, {spent.megabytes:.0f} MB"


def deciding(folder: Path) -> Iterator[Row]:
    settings, generator = (
        PlotSettings(grids="4,5,6", jpeg_quality=85, visits=0.5),
        np.random.default_rng(0),
    )
    branch = Branch.of_photos(backbone_of(settings))
    weights = generator.normal(0, 1.5, (len(SPECIES), branch.encoder.width))
    head = Head.with_weights(weights, np.zeros(len(SPECIES)), branch.backbone.blocks)
    save_model(folder, PlotBaseline(branch.backbone, settings, SPECIES, SPECIES, head))
    names = [folder / f"test/P{n // 5}-202{n % 5}0701.jpg" for n in range(QUADRATS)]
    paths = write_photos(names, jpegs((16, 16)))
    for grid in settings.grid_sides:
        shape = (grid**2, branch.encoder.width)
        fill_cache(
            tiled(branch, settings, [grid]),
            paths,
            lambda rows, s=shape: generator.standard_normal((len(rows), *s), np.float32),
        )
    for how, rule in {
        "from cached features": [],
        "another rule, from cached tiles": ["pool=mean", "visits=0"],
    }.items():
        words = ["--data", folder / "test", "--checkpoint", folder, "--out", folder / "runs", *rule]
        spent = firstrun("predict", "plant2025", *words)
        yield f"{QUADRATS:,} plots of 77 tiles", how, spent.seconds, f"s, {spent.megabytes:.0f} MB"
    (folder / "only.txt").write_text("\n".join(SPECIES[:4792]))
    (folder / "prior.csv").write_text(
        "species_id,weight\n" + "".join(f"{one},0.5\n" for one in SPECIES[::2])
    )
    rules = {
        "write-run, another threshold": ["--config", "published", "threshold=0.2"],
        "write-run, a list and a prior": [
            "--config",
            "published",
            "--only",
            folder / "only.txt",
            "--prior",
            folder / "prior.csv",
        ],
    }
    for how, rule in rules.items():
        words = [
            folder / "runs/firstrun_run1.csv",
            "--data",
            folder / "test",
            "--out",
            folder / "again",
            *rule,
        ]
        spent = firstrun("write-run", "plant2025", *words)
        yield f"{QUADRATS:,} plots", how, spent.seconds, f"s, {spent.megabytes:.0f} MB"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, deciding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--out", type=Path, default=Path("runs/plots.json"))
    arguments = parser.parse_args()
    run(parts, arguments.parts, arguments.out)
