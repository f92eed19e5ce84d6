"""The report on vegetation plots: which transects and species cost the points, and where in its
plot each species was seen.

`firstrun report` and `firstrun compare` call `scale`, `cards`, `sections` and `differences`.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from firstrun.datasets.plants import plot_runs
from firstrun.datasets.plants.plot_scoring import score
from firstrun.datasets.plants.plots import Quadrat, read_quadrats
from firstrun.datasets.plants.single_plants import read_table, tables_in
from firstrun.datasets.scores import Scores
from firstrun.errors import FileError, abbreviated
from firstrun.grouping import grouped
from firstrun.io.companions import DETAILS, read_details
from firstrun.media.tiles import central_square
from firstrun.models.plants.report import named, names_in
from firstrun.report import parts
from firstrun.report.parts import Card, Item, Run, Scale, Section, Table, loss_table, picture

_PLOTS_SHOWN = 8
_SPECIES_PER_PLOT = 9
_TABLE_ROWS = 12
_MAX_SITES = 40
_MAX_CONSTANT_LIST = 40  # Species in the best list that is the same for every photo.
_PHOTO_PIXELS = 240  # Along a side.
_TILE_PIXELS = 520
_DIMMED = 0.2  # The brightness of a tile in which the species has no chance.


def _species_names(run: Run) -> dict[str, str]:
    """Return the names in the run's details, or else in a training table in or beside the data."""
    names = names_in(run.details)
    if names or not run.data:
        return names
    tables = tables_in(run.data) + tables_in(run.data.resolve().parent / "train")
    if not tables:
        return {}
    return {row.species: row.species_name for row in read_table(tables[0])}


def _photo_paths(run: Run) -> dict[str, Path]:
    if not run.data:
        return {}
    return {quadrat.name: quadrat.path for quadrat in read_quadrats(run.data)}


def _tiled_photo(run: Run, path: Path | None) -> Image.Image | None:
    """Return the part of the photo that was cut into tiles."""
    photo = parts.photo_at(path)
    if photo and run.details.get("tiling") == "square":
        return central_square(photo)
    return photo


def _row_of(details: Mapping[str, np.ndarray], quadrat: str) -> int | None:
    """Return a quadrat's row in a run's details, if it has one."""
    rows = np.flatnonzero(details["quadrats"] == quadrat)
    return rows[0] if len(rows) else None


def _photo_probabilities(details: Mapping[str, np.ndarray], quadrat: str) -> dict[str, float]:
    """Return the presence of the photo's likeliest species, if the run has details."""
    row = _row_of(details, quadrat) if details else None
    if row is None:
        return {}
    species = details["species"][details["best"][row]]
    return dict(zip(species, details["probabilities"][row], strict=True))


def _tile_probabilities(details: Mapping[str, np.ndarray], quadrat: str) -> dict[str, np.ndarray]:
    """Return the (tiles,) probabilities of each species that some tile of the photo may show."""
    row = _row_of(details, quadrat) if "grids" in details else None
    if row is None:
        return {}
    if "tiles" in details:  # Such a run kept only the photo's ten likeliest species.
        species = details["species"][details["best"][row]]
        return dict(zip(species, details["tiles"][row], strict=True))

    codes = details["tile_species"][row]  # (tiles, kept)
    probabilities = details["tile_probabilities"][row]
    by_species = {}
    for code in np.unique(codes):
        by_species[details["species"][code]] = np.where(codes == code, probabilities, 0).sum(axis=1)
    return by_species


def _heat_map(photo: Image.Image, probabilities: np.ndarray, grids: Sequence[int]) -> str:
    """Return the photo, as bright in each tile as the species is likely there."""
    ends = np.cumsum(np.square(grids))
    light = np.zeros((_PHOTO_PIXELS, _PHOTO_PIXELS))
    for grid, grid_probabilities in zip(grids, np.split(probabilities, ends[:-1]), strict=True):
        tile_of_pixel = np.arange(_PHOTO_PIXELS) * grid // _PHOTO_PIXELS  # Along either side.
        light += grid_probabilities.reshape(grid, grid)[np.ix_(tile_of_pixel, tile_of_pixel)]

    brightness = _DIMMED + (1 - _DIMMED) * light / max(light.max(), 1e-6)
    pixels = np.asarray(photo) * brightness[..., None]
    return picture(Image.fromarray(pixels.astype(np.uint8)))


def _best_tile(photo: Image.Image, probabilities: np.ndarray, grids: Sequence[int]) -> str:
    """Return the tile in which the species is likeliest."""
    tiles = [(grid, row, column) for grid in grids for row, column in np.ndindex(grid, grid)]
    grid, row, column = tiles[probabilities.argmax()]
    left = photo.width * column // grid
    right = photo.width * (column + 1) // grid
    top = photo.height * row // grid
    bottom = photo.height * (row + 1) // grid
    return picture(photo.crop((left, top, right, bottom)), _TILE_PIXELS)


@dataclass(frozen=True)
class _ComparedRun:
    """One of the runs that are compared.

    Attributes:
        label: what the page calls it.
        lists: each quadrat's species.
        plot_counts: in how many quadrats it names each species.
        changes: for each quadrat, the species that only this run or only the first run names.
    """

    label: str
    lists: dict[str, list[str]]
    plot_counts: Counter[str]
    changes: dict[str, set[str]]


def _compared_runs(
    paths: Sequence[Path], all_lists: Sequence[dict[str, list[str]]]
) -> list[_ComparedRun]:
    names_differ = len({path.name for path in paths}) == len(paths)
    first_lists = all_lists[0]
    compared = []
    for path, lists in zip(paths, all_lists, strict=True):
        if lists.keys() != first_lists.keys():
            raise FileError(
                path, f"has other quadrats than {paths[0]}; compare runs of the same data"
            )
        label = path.name if names_differ else str(path)
        plot_counts = Counter(species for listed in lists.values() for species in listed)
        changes = {name: set(lists[name]) ^ set(listed) for name, listed in first_lists.items()}
        compared.append(_ComparedRun(label, lists, plot_counts, changes))
    return compared


def _summary_table(compared: Sequence[_ComparedRun]) -> Table:
    first = compared[0]
    rows = []
    for run in compared:
        mean_length = run.plot_counts.total() / len(first.lists)
        changed_count = sum(bool(changed) for changed in run.changes.values())
        f1_against_first = score(run.lists, truth=first.lists, transects={}).score
        rows.append((run.label, mean_length, len(run.plot_counts), changed_count, f1_against_first))
    return ("run", "species_a_plot", "species", "plots_changed", "f1_against_first"), rows


def _site_table(compared: Sequence[_ComparedRun]) -> Table:
    """Return the mean length of each run's lists, at each site."""
    sites = grouped((Quadrat(name, Path()).site, name) for name in compared[0].lists)
    rows = []
    for site, quadrats in sites.items():
        mean_lengths = [fmean(len(run.lists[name]) for name in quadrats) for run in compared]
        rows.append((site, len(quadrats), *mean_lengths))
    header = ("species a plot, by site", "plots", *(run.label for run in compared))
    return header, rows[:_MAX_SITES]


def _commonest_table(compared: Sequence[_ComparedRun], names: Mapping[str, str]) -> Table:
    """Return how often each run names the species that the runs together name most."""
    totals: Counter[str] = Counter()
    for run in compared:
        totals.update(run.plot_counts)
    rows = []
    for species, _ in totals.most_common(_TABLE_ROWS):
        counts = [run.plot_counts[species] for run in compared]
        rows.append((named(species, names), *counts))
    return ("plots, by species", *(run.label for run in compared)), rows


def _changes_table(
    first: _ComparedRun, second: _ComparedRun, quadrats: Sequence[str], names: Mapping[str, str]
) -> Table:
    def only_in(run: _ComparedRun, quadrat: str) -> str:
        changed = [species for species in run.lists[quadrat] if species in second.changes[quadrat]]
        return abbreviated((named(species, names) for species in changed), 4)

    rows = [(quadrat, only_in(first, quadrat), only_in(second, quadrat)) for quadrat in quadrats]
    return ("plots that changed most", f"only in {first.label}", f"only in {second.label}"), rows


def _changed_plot_section(
    run: Run, quadrat: str, path: Path | None, changes: Mapping[str, str], names: Mapping[str, str]
) -> Section:
    """Show each species that only one run names, with the tile in which `run` finds it likeliest.

    Args:
        changes: for each such species, a line that says which run names it.
    """
    photo = _tiled_photo(run, path)
    tiles = _tile_probabilities(run.details, quadrat)
    species_cards = []
    for species in list(changes)[:_SPECIES_PER_PLOT]:
        lines = [changes[species]]
        image = None
        if species in tiles:
            lines.append(f"{tiles[species].max():.0%} in this tile")
            if photo:
                image = _best_tile(photo, tiles[species], run.details["grids"].tolist())
        species_cards.append(Card(named(species, names), lines, [image]))

    # The whole photo is drawn last, because `picture` shrinks it in place.
    photo_cards = [Card("The photo", images=[picture(photo, _TILE_PIXELS)])] if photo else []
    title = f"{quadrat}: {len(changes)} species changed"
    return Section(title, cards=photo_cards + species_cards, large=True)


def _names_beside(path: Path) -> dict[str, str]:
    """Return the species' names in the details beside a run's file, if there are any."""
    details_path = path.with_name(path.stem + DETAILS)
    if not details_path.exists():
        return {}
    return names_in(read_details(details_path, ["species", "species_names"]))


def differences(paths: Sequence[Path], run: Run | None) -> list[Section]:
    """Show how runs differ from the first: list lengths, commonest species, and changed plots.

    Args:
        paths: two or more runs of the same quadrats. The plots compare the first two.
        run: the run whose photos and tiles are shown. Without it, there are only tables.
    """
    all_lists = [plot_runs.read(path) for path in paths]
    names = _species_names(run) if run else _names_beside(paths[0])
    compared = _compared_runs(paths, all_lists)
    first, second = compared[:2]

    changed_quadrats = [quadrat for quadrat, changed in second.changes.items() if changed]
    changed_quadrats.sort(key=lambda quadrat: len(second.changes[quadrat]), reverse=True)
    tables = [
        _summary_table(compared),
        _site_table(compared),
        _commonest_table(compared, names),
        _changes_table(first, second, changed_quadrats[:_TABLE_ROWS], names),
    ]
    page = [Section(f"How it differs from {second.label}", tables=tables)]
    if not run:
        return page

    photo_paths = _photo_paths(run)
    for quadrat in changed_quadrats[:_PLOTS_SHOWN]:
        changes = {}
        for species in sorted(second.changes[quadrat]):
            naming_run = first if species in first.lists[quadrat] else second
            changes[species] = f"only in {naming_run.label}"
        page.append(_changed_plot_section(run, quadrat, photo_paths.get(quadrat), changes, names))
    return page


def _plot_section(
    run: Run, quadrat: str, path: Path | None, listed: Sequence[str], names: Mapping[str, str]
) -> Section:
    """Show the photo, and each named or missed species lit where it is likely."""
    item = run.items.get(quadrat)
    photo = _tiled_photo(run, path)
    if photo:
        photo = photo.resize((_PHOTO_PIXELS, _PHOTO_PIXELS), reducing_gap=2)
    tiles = _tile_probabilities(run.details, quadrat)
    probabilities = _photo_probabilities(run.details, quadrat)

    whole_photo = picture(photo.copy()) if photo else None
    plot_cards = [Card("The photo", [f"{len(listed)} species named"], [whole_photo])]
    missed = item["missed"] if item else []
    for species in [*listed[:_SPECIES_PER_PLOT], *missed[:_SPECIES_PER_PLOT]]:
        lines = []
        if species in probabilities:
            lines.append(f"{probabilities[species]:.0%}")
        if species not in listed:
            lines.append("true, but not named")
        image = None
        if photo and species in tiles:
            image = _heat_map(photo, tiles[species], run.details["grids"].tolist())
        is_right = species in item["right"] if item else None
        plot_cards.append(Card(named(species, names), lines, [image], right=is_right))

    text = f"F1 {item['score']:.3f}; points lost: {item['lost']:.4f}." if item else ""
    return Section(quadrat, text, cards=plot_cards)


def _species_loss_table(items: Collection[Item], kind: str, names: Mapping[str, str]) -> Table:
    """Return the loss by species, for one `kind` of error: "missed" or "wrong".

    A photo's loss is shared equally among its missed and its wrong species.
    """
    errors = []
    for item in items:
        error_count = len(item["missed"]) + len(item["wrong"])
        for species in item[kind]:
            errors.append({"species": species, "lost": item["lost"] / error_count})
    return loss_table(f"{kind} species", errors, lambda error: named(error["species"], names))


def _loss_section(
    items: Collection[Item], costliest: Sequence[Item], names: Mapping[str, str]
) -> Section:
    tables = []
    if costliest[0]["transect"]:
        tables.append(loss_table("transect", items, lambda item: item["transect"]))
    tables.append(_species_loss_table(items, "missed", names))
    tables.append(_species_loss_table(items, "wrong", names))
    share = parts.share_of_loss(costliest, items)
    text = f"The {len(costliest)} costliest photos, shown first below, explain {share} of the loss."
    return Section("Where the points go", text, tables=tables)


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the best score of naming the k commonest species for every photo."""
    truth = {}
    transects = {}
    species_weights: Counter[str] = Counter()
    for item in scores.items:
        true_species = item["right"] + item["missed"]
        truth[item["quadrat"]] = true_species
        if item["transect"]:
            transects[item["quadrat"]] = item["transect"]
        for species in true_species:
            species_weights[species] += item["weight"]

    commonest = [species for species, _ in species_weights.most_common(_MAX_CONSTANT_LIST)]
    trials = []
    for count in range(len(commonest) + 1):
        constant_run = dict.fromkeys(truth, commonest[:count])
        trials.append((score(constant_run, truth, transects).score, count))
    best_score, best_count = max(trials)
    return Scale(
        maximum=1.0,
        trivial=best_score,
        trivial_answer=f"the {best_count} commonest species for every photo",
    )


def cards(run: Run, names: Sequence[str]) -> list[Card]:
    """Return a card for each of these quadrats, with its right, missed and wrong species."""
    photo_paths = _photo_paths(run)
    species_names = _species_names(run)
    quadrat_cards = []
    for quadrat in names:
        lines = []
        for kind in ("right", "missed", "wrong"):
            listed = [named(species, species_names) for species in run.items[quadrat][kind]]
            if listed:
                lines.append(f"{kind}: {abbreviated(listed, 3)}")
        quadrat_cards.append(Card(quadrat, lines, [parts.thumbnail(photo_paths.get(quadrat))]))
    return quadrat_cards


def sections(run: Run) -> Iterator[Section]:
    """Yield the page: the losses, given a truth; and then some plots, the costliest first."""
    lists = plot_runs.read(run.path)
    names = _species_names(run)
    photo_paths = _photo_paths(run)

    items = run.items.values()
    costliest = parts.costliest(items)[:_PLOTS_SHOWN]
    if costliest:
        yield _loss_section(items, costliest, names)

    shown = [item["quadrat"] for item in costliest]
    for quadrat in parts.spread(lists, _PLOTS_SHOWN):
        if quadrat not in shown:
            shown.append(quadrat)
    for quadrat in shown[:_PLOTS_SHOWN]:
        yield _plot_section(run, quadrat, photo_paths.get(quadrat), lists.get(quadrat, []), names)
