"""The page of vegetation plots: which transects and species cost the points, and each species' tiles on its plot."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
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

_PLOTS, _SPECIES, _SIDE, _TILE_SIDE, _LISTED, _MAX_SITES = 8, 9, 240, 520, 12, 40
_MAX_CONSTANT = 40  # Species in the best constant list.
_DIMMED = 0.2  # The brightness of a tile in which the species has no chance.


def _names(run: Run) -> dict[str, str]:
    """Return the species' names: from the run's details, or from a training table in or beside the data folder."""
    if (names := names_in(run.details)) or not run.data:
        return names
    tables = tables_in(run.data) + tables_in(run.data.resolve().parent / "train")
    return {row.species: row.species_name for row in read_table(tables[0])} if tables else {}


def _paths(run: Run) -> dict[str, Path]:
    return {quadrat.name: quadrat.path for quadrat in read_quadrats(run.data)} if run.data else {}


def _lit(photo: Image.Image, probabilities: np.ndarray, grids: Sequence[int]) -> str:
    """Return the photo, as bright in each tile as the species is likely there."""
    light = np.zeros((_SIDE, _SIDE))
    for grid, own in zip(
        grids, np.split(probabilities, np.cumsum(np.square(grids))[:-1]), strict=True
    ):
        cells = np.arange(_SIDE) * grid // _SIDE
        light += own.reshape(grid, grid)[np.ix_(cells, cells)]
    light = _DIMMED + (1 - _DIMMED) * light / max(light.max(), 1e-6)
    return picture(Image.fromarray((np.asarray(photo) * light[..., None]).astype(np.uint8)))


def _photo(run: Run, path: Path | None) -> Image.Image | None:
    """Return the part that was cut into tiles."""
    photo = parts.photo_at(path)
    return central_square(photo) if photo and run.details.get("tiling") == "square" else photo


def _tiles(details: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """Return, for each species that some tile of the photo may show, its probability in every tile."""
    for row in np.flatnonzero(details["quadrats"] == name) if "grids" in details else ():
        if "tiles" in details:  # Only the ten likeliest species were kept.
            return dict(
                zip(details["species"][details["best"][row]], details["tiles"][row], strict=True)
            )
        species, probabilities = details["tile_species"][row], details["tile_probabilities"][row]
        return {
            details["species"][n]: (probabilities * (species == n)).sum(1)
            for n in np.unique(species)
        }
    return {}


def _best_tile(photo: Image.Image, probabilities: np.ndarray, grids: Sequence[int]) -> str:
    cells = [(grid, row, column) for grid in grids for row in range(grid) for column in range(grid)]
    (grid, row, column), (width, height) = cells[probabilities.argmax()], photo.size
    box = (
        width * column // grid,
        height * row // grid,
        width * (column + 1) // grid,
        height * (row + 1) // grid,
    )
    return picture(photo.crop(box), _TILE_SIDE)


def _changed_plot(
    run: Run, name: str, path: Path | None, changes: Mapping[str, str], names: Mapping[str, str]
) -> Section:
    """Return each species that only one run names, with the tile in which this run finds it likeliest."""
    photo, tiles, cards = _photo(run, path), _tiles(run.details, name), []
    for species, line in list(changes.items())[:_SPECIES]:
        seen = species in tiles
        image = (
            _best_tile(photo, tiles[species], run.details["grids"].tolist())
            if photo and seen
            else None
        )
        lines = [line, f"{tiles[species].max():.0%} in this tile"] if seen else [line]
        cards.append(Card(named(species, names), lines, [image]))
    whole = [Card("The photo", images=[picture(photo, _TILE_SIDE)])] if photo else []
    return Section(f"{name}: {len(changes)} species changed", cards=[*whole, *cards], large=True)


def differences(paths: Sequence[Path], run: Run | None) -> list[Section]:
    """Return how runs differ from the first: list lengths, the commonest species, and the plots that changed most."""
    labels = [
        path.name if len({path.name for path in paths}) == len(paths) else str(path)
        for path in paths
    ]
    lists, names = [plot_runs.read(path) for path in paths], _names(run) if run else {}
    if not run and (beside := paths[0].with_name(paths[0].stem + DETAILS)).exists():
        names = names_in(read_details(beside, ["species", "species_names"]))
    first = lists[0]
    for path, own in zip(paths, lists, strict=True):
        if own.keys() != first.keys():
            raise FileError(
                path, f"has other quadrats than {paths[0]}; compare runs of the same data"
            )
    counts = [Counter(species for listed in own.values() for species in listed) for own in lists]
    sites = grouped((Quadrat(name, Path()).site, name) for name in first)
    changed = [{name: {*own[name]} ^ {*first[name]} for name in first} for own in lists]
    summary = [
        (
            label,
            count.total() / len(first),
            len(count),
            sum(map(bool, changes.values())),
            score(own, first, {}).score,
        )
        for label, count, changes, own in zip(labels, counts, changed, lists, strict=True)
    ]
    lengths = [
        (key, len(own), *(fmean(len(each[n]) for n in own) for each in lists))
        for key, own in sites.items()
    ]
    frequent = sum(counts, Counter()).most_common(_LISTED)
    commonest = [(named(one, names), *(count[one] for count in counts)) for one, _ in frequent]
    most = sorted(filter(changed[1].get, first), key=lambda name: -len(changed[1][name]))[:_LISTED]

    def only_in(own: Sequence[str], other: Sequence[str]) -> str:
        return abbreviated((named(species, names) for species in own if species not in other), 4)

    plots = [
        (name, only_in(first[name], lists[1][name]), only_in(lists[1][name], first[name]))
        for name in most
    ]
    tables: list[Table] = [
        (("run", "species_a_plot", "species", "plots_changed", "f1_against_first"), summary),
        (("species a plot, by site", "plots", *labels), lengths[:_MAX_SITES]),
        (("plots, by species", *labels), commonest),
        (("plots that changed most", f"only in {labels[0]}", f"only in {labels[1]}"), plots),
    ]
    sections = [Section(f"How it differs from {labels[1]}", tables=tables)]
    photos = _paths(run) if run else {}
    for name in most[:_PLOTS] if run else ():
        changes = {
            one: f"only in {labels[one not in first[name]]}" for one in sorted(changed[1][name])
        }
        sections += [_changed_plot(run, name, photos.get(name), changes, names)] if run else []
    return sections


def _plot(
    run: Run, name: str, path: Path | None, listed: Sequence[str], names: Mapping[str, str]
) -> Section:
    """Return the photo, and each named or missed species lit where it is likely."""
    item = run.items.get(name)
    photo, details, tiles, probabilities = (
        _photo(run, path),
        run.details,
        _tiles(run.details, name),
        {},
    )
    photo = photo and photo.resize((_SIDE, _SIDE), reducing_gap=2)
    for row in np.flatnonzero(details["quadrats"] == name) if details else ():
        probabilities = dict(
            zip(
                details["species"][details["best"][row]], details["probabilities"][row], strict=True
            )
        )
    cards = [
        Card(
            "The photo",
            [f"{len(listed)} species named"],
            [picture(photo.copy()) if photo else None],
        )
    ]
    for species in [*listed[:_SPECIES], *(item["missed"][:_SPECIES] if item else ())]:
        lines = [f"{probabilities[species]:.0%}"] if species in probabilities else []
        lines += [] if species in listed else ["true, but not named"]
        image = (
            _lit(photo, tiles[species], details["grids"].tolist())
            if photo and species in tiles
            else None
        )
        cards.append(
            Card(named(species, names), lines, [image], species in item["right"] if item else None)
        )
    text = f"F1 {item['score']:.3f}; points lost: {item['lost']:.4f}." if item else ""
    return Section(name, text, cards=cards)


def _by_species(items: Collection[Item], key: str, title: str, names: Mapping[str, str]) -> Table:
    """Return the loss by species. A photo's is shared equally among its missed and its wrong ones."""
    each = [
        {"species": species, "lost": item["lost"] / (len(item["missed"]) + len(item["wrong"]))}
        for item in items
        for species in item[key]
    ]
    return loss_table(title, each, lambda error: named(error["species"], names))


def scale(run: Run, scores: Scores) -> Scale:
    truth = {item["quadrat"]: item["right"] + item["missed"] for item in scores.items}
    transects = {item["quadrat"]: item["transect"] for item in scores.items if item["transect"]}
    weights: Counter[str] = Counter()
    for item in scores.items:
        weights.update(dict.fromkeys(truth[item["quadrat"]], item["weight"]))
    ranked = [species for species, _ in weights.most_common(_MAX_CONSTANT)]
    constant = (dict.fromkeys(truth, ranked[:count]) for count in range(len(ranked) + 1))
    trivial, count = max(
        (score(own, truth, transects).score, count) for count, own in enumerate(constant)
    )
    return Scale(1.0, trivial, f"the {count} commonest species for every photo")


def cards(run: Run, names: Sequence[str]) -> list[Card]:
    paths, known, shown = _paths(run), _names(run), []
    for name in names:
        listed = {key: run.items[name][key] for key in ("right", "missed", "wrong")}
        lines = [
            f"{key}: {abbreviated((named(one, known) for one in own), 3)}"
            for key, own in listed.items()
            if own
        ]
        shown.append(Card(name, lines, [parts.thumbnail(paths.get(name))]))
    return shown


def sections(run: Run) -> Iterator[Section]:
    lists, names, paths, items = (
        plot_runs.read(run.path),
        _names(run),
        _paths(run),
        run.items.values(),
    )
    if worst := parts.costliest(items)[:_PLOTS]:
        tables = [_by_species(items, key, f"{key} species", names) for key in ("missed", "wrong")]
        if worst[0]["transect"]:
            tables.insert(0, loss_table("transect", items, lambda item: item["transect"]))
        share = parts.share_of_loss(worst, items)
        text = f"The {len(worst)} costliest photos, shown first below, explain {share} of the loss."
        yield Section("Where the points go", text, tables=tables)
    for name in list(
        dict.fromkeys([*(item["quadrat"] for item in worst), *parts.spread(lists, _PLOTS)])
    )[:_PLOTS]:
        yield _plot(run, name, paths.get(name), lists.get(name, []), names)
