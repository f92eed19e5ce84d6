"""A weight for each site and species, for --prior.

python examples/site_prior.py TRAINING_TABLE SITES.csv PRIOR.csv

SITES.csv has the columns site, latitude and longitude. A site is the start of its quadrats' ids,
such as CBN-Pla.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

LEAST, FULL_AT, KILOMETRES, EARTH = 0.15, 40, 200, 6371


def rows_of(path: Path, *columns: str) -> Iterator[list[str]]:
    """The named columns of a table with commas or semicolons."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        header = file.readline().strip().lower()
        separator = ";" if ";" in header else ","
        names = [name.strip(' "') for name in header.split(separator)]
        if absent := [name for name in columns if name not in names]:
            sys.exit(f"{path}: the header has no column {absent[0]}")
        for row in csv.DictReader(file, names, delimiter=separator, restval=""):
            if row[columns[0]].strip():
                yield [row[name].strip() for name in columns]


def radians(place: list[str]) -> np.ndarray:
    return np.radians([float(degrees.replace(",", ".") or "nan") for degrees in place])


csv.field_size_limit(2**30)
table, sites, out = map(Path, sys.argv[1:])
photos = [
    (species, radians(place))
    for species, *place in rows_of(table, "species_id", "latitude", "longitude")
]
species, of_photo = np.unique([int(float(species)) for species, _ in photos], return_inverse=True)
latitudes, longitudes = np.array([place for _, place in photos]).T

lines = [("site", "species_id", "weight")]
for site, *place in rows_of(sites, "site", "latitude", "longitude"):
    latitude, longitude = radians(place)
    if np.isnan(latitude + longitude):
        sys.exit(f"{sites}: {site} has no coordinates")
    across = np.cos(latitude) * np.cos(latitudes) * np.cos(longitudes - longitude)
    near = np.sin(latitude) * np.sin(latitudes) + across >= np.cos(KILOMETRES / EARTH)
    weights = np.interp(np.bincount(of_photo, near), [0, FULL_AT], [LEAST, 1])
    lines += [(site, one, f"{weight:.5f}") for one, weight in zip(species, weights, strict=True)]
with out.open("w", encoding="utf-8", newline="") as file:
    csv.writer(file).writerows(lines)
