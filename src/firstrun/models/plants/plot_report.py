"""The page of vegetation plots: which transects and species cost the points, and each species' tiles on its plot."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.plot_scoring import score
from firstrun.datasets.plants.plots import read_quadrats
from firstrun.datasets.plants.single_plants import read_table, tables_in
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError
from firstrun.media.photos import read_photo
from firstrun.report.parts import Card, Item, Run, Scale, Section, Table, costliest, loss_table, picture, share_of_loss

_PLOTS, _SPECIES, _SIDE = 8, 9, 240
_DIMMED = 0.2  # The brightness of a tile in which the species has no chance.


def _names(run: Run) -> dict[str, str]:
    """From the run's details; for anyone else's, from a training table in the data folder or in train/ beside it."""
    if run.details and (run.details["species"] != run.details["species_names"]).any():
        return dict(zip(run.details["species"], run.details["species_names"], strict=True))
    tables = tables_in(run.data) + tables_in(run.data.resolve().parent / "train") if run.data else []
    return {row.species: row.species_name for row in read_table(tables[0])} if tables else {}


def _named(species: str, names: Mapping[str, str]) -> str:
    return f"{names[species]} ({species})" if names.get(species) else species


def _lit(photo: Image.Image, probabilities: np.ndarray, grids: Sequence[int]) -> str:
    """The photo, as bright in each tile as the species is likely there."""
    light = np.zeros((_SIDE, _SIDE))
    for grid, own in zip(grids, np.split(probabilities, np.cumsum(np.square(grids))[:-1]), strict=True):
        cells = np.arange(_SIDE) * grid // _SIDE
        light += own.reshape(grid, grid)[np.ix_(cells, cells)]
    light = _DIMMED + (1 - _DIMMED) * light / max(light.max(), 1e-6)
    return picture(Image.fromarray((np.asarray(photo) * light[..., None]).astype(np.uint8)))


def _plot(
    run: Run, name: str, path: Path | None, listed: Sequence[str], item: Item | None, names: Mapping[str, str]
) -> Section:
    photo = None
    with suppress(FileError):
        photo = read_photo(path, (_SIDE, _SIDE)) if path else None
    details, probabilities, tiles = run.details, {}, {}
    for row in np.flatnonzero(details["quadrats"] == name) if details else ():
        best = details["species"][details["best"][row]]
        probabilities = dict(zip(best, details["probabilities"][row], strict=True))
        tiles = dict(zip(best, details["tiles"][row], strict=True)) if "tiles" in details else {}
    cards = [Card("The photo", [f"{len(listed)} species named"], [picture(photo.copy()) if photo else None])]
    for species in [*listed[:_SPECIES], *(item["missed"][:_SPECIES] if item else ())]:
        lines = [f"{probabilities[species]:.0%}"] if species in probabilities else []
        lines += [] if species in listed else ["true, but not named"]
        image = _lit(photo, tiles[species], details["grids"].tolist()) if photo and species in tiles else None
        cards.append(Card(_named(species, names), lines, [image], species in item["right"] if item else None))
    text = f"F1 {item['score']:.3f}; points lost: {item['lost']:.4f}." if item else ""
    return Section(name, text, cards=cards)


def _by_species(items: Sequence[Item], key: str, title: str, names: Mapping[str, str]) -> Table:
    """A photo's loss is shared equally among its missed and its wrong species."""
    each = [
        {"species": species, "lost": item["lost"] / (len(item["missed"]) + len(item["wrong"]))}
        for item in items
        for species in item[key]
    ]
    return loss_table(title, each, lambda error: _named(error["species"], names))


def scale(run: Run, scores: Scores) -> Scale:
    truth = {item["quadrat"]: item["right"] + item["missed"] for item in scores.items}
    transects = {item["quadrat"]: item["transect"] for item in scores.items if item["transect"]}
    counts = Counter(species for own in truth.values() for species in own)
    commonest = [species for species, _ in counts.most_common(max(1, round(counts.total() / len(truth))))]
    trivial = score(dict.fromkeys(truth, commonest), truth, transects).score
    return Scale(1.0, trivial, f"the {len(commonest)} commonest species for every photo")


def sections(run: Run) -> Iterator[Section]:
    lists, names, items = plot_runs.read(run.path), _names(run), run.scores.items if run.scores else []
    paths = {quadrat.name: quadrat.path for quadrat in read_quadrats(run.data)} if run.data else {}
    worst, by_name = costliest(items)[:_PLOTS], {item["quadrat"]: item for item in items}
    if worst:
        tables = [
            _by_species(items, "missed", "missed species", names),
            _by_species(items, "wrong", "wrong species", names),
        ]
        if items[0]["transect"]:
            tables.insert(0, loss_table("transect", items, lambda item: item["transect"]))
        text = (
            f"The {len(worst)} costliest photos, shown first below, explain {share_of_loss(worst, items)} of the loss."
        )
        yield Section("Where the points go", text, tables=tables)
    spread = list(lists)[:: len(lists) // _PLOTS + 1]
    for name in list(dict.fromkeys([*(item["quadrat"] for item in worst), *spread]))[:_PLOTS]:
        yield _plot(run, name, paths.get(name), lists.get(name, []), by_name.get(name), names)
