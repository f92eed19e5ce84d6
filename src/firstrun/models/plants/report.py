"""The plant page: which authors, species and confusions cost the points, and the queries behind them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstrun.datasets.plants import runs
from firstrun.datasets.plants.records import read_folder, training_beside
from firstrun.datasets.plants.scoring import score_files
from firstrun.datasets.scores import Scores
from firstrun.report import parts
from firstrun.report.parts import INK, Card, Item, Run, Scale, Section, loss_table

_SHOWN, _TOP = 20, 3


def named(species: str, names: Mapping[str, str]) -> str:
    """Return a species' name with its id, or the id alone."""
    return species if names.get(species, "") in (species, "") else f"{names[species]} ({species})"


def names_in(details: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Return the species' names, if a run's details have any besides their ids."""
    pairs = zip(details.get("species", ()), details.get("species_names", ()), strict=False)
    return {species: name for species, name in pairs if name != species}


@dataclass(frozen=True)
class _Queries:
    """What is known of each query: its ranked species, its photos with their views, and its probabilities."""

    lists: Mapping[str, Sequence[str]]
    photos: Mapping[str, Sequence[tuple[Path | None, str]]]
    probabilities: Mapping[str, Mapping[str, float]]
    names: Mapping[str, str]

    def first(self, query: str) -> str:
        return named(self.lists[query][0], self.names) if query in self.lists else "no answer"

    def card(self, query: str, item: Item | None) -> Card:
        photos, probabilities = self.photos.get(query, []), self.probabilities.get(query, {})
        lines = [
            f"{rank}. {named(species, self.names)}"
            + (f" {probabilities[species]:.0%}" if species in probabilities else "")
            for rank, species in enumerate(self.lists.get(query, [])[:_TOP], 1)
        ]
        if item and item["rank"] != 1:
            lines += [
                f"true: {named(item['species'], self.names)}, at rank {item['rank'] or 'none'}"
            ]
            lines += [f"points lost: {item['lost']:.4f}"]
        views = ", ".join(dict.fromkeys(view for _, view in photos if view))
        pictures = [parts.thumbnail(path) for path, _ in photos[:3]]
        return Card(f"{query} {views}", lines, pictures, item["rank"] == 1 if item else None)


def _names(run: Run) -> dict[str, str]:
    """Return the species' names: from the run's details or the training folder beside the data, and from the truth."""
    if not (names := names_in(run.details)) and (folder := run.data or run.truth):
        names = {photo.species: photo.species_name for photo in training_beside(folder)}
    return names | {
        item["species"]: item["species_name"] for item in run.items.values() if item["species_name"]
    }


def _queries(run: Run) -> _Queries:
    lists, details = dict(run.benchmark.runs().read(run.path)), run.details
    by_image = runs.is_image_run(list(lists))
    photos: dict[str, list[tuple[Path | None, str]]] = {}
    probabilities = {}
    if details and lists.keys() <= {*details["observations"].tolist()}:
        for row, query in enumerate(details["observations"]):
            members = details["members"][row]
            photos[query] = [
                (run.file(details["photos"][n]), details["views"][n]) for n in members[members >= 0]
            ]
            species = details["species"][details["best"][row]]
            probabilities[query] = dict(zip(species, details["probabilities"][row], strict=True))
    elif run.data:
        for photo in read_folder(run.data, year=None)[0]:
            photos.setdefault(photo.name if by_image else photo.observation, []).append(
                (photo.path, photo.view)
            )
    return _Queries(lists, photos, probabilities, _names(run))


def _by_view(path: Path, truth: Path) -> Iterator[Section]:
    scores = score_files(path, truth)
    views = scores.metrics["per_view"]
    if len(views) < 2:
        return
    text = f"From {path.name}, whose image score is {scores.score:.4f}. These do not average to it."
    section = Section("Scores by view", text)
    with section.figure(7, 0.7 + 0.3 * len(views)) as axes:
        labels = [f"{parts.short(view)} ({row['photos']})" for view, row in views.items()]
        bars = axes.barh(labels, [row["score"] for row in views.values()], color=INK)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set(xlim=(0, 1.08), xlabel="image score")
        axes.invert_yaxis()
    yield section


def _losses(items: Collection[Item], queries: _Queries) -> Iterator[Section]:
    def pair(item: Item) -> str:
        return f"{named(item['species'], queries.names)} → {queries.first(item['query'])}"

    if missed := parts.costliest(items)[:_SHOWN]:
        authors = len({item["author"] for item in items}) > 1
        tables = [
            *[loss_table("author", items, lambda item: item["author"] or "(none)")] * authors,
            loss_table("true species", items, lambda item: named(item["species"], queries.names)),
            loss_table("confused pair: true → first answer", items, pair),
        ]
        weighing = "Every author weighs the same, so a miss costs most where an author has few observations."
        yield Section("Where the points go", weighing * authors, tables=tables)
        text = (
            f"These {len(missed)} explain {parts.share_of_loss(missed, items)} of the points lost."
        )
        yield Section(
            "Costliest misses", text, cards=[queries.card(item["query"], item) for item in missed]
        )


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best ranking that is the same for every query."""
    weights: Counter[str] = Counter()
    for item in scores.items:
        weights[item["species"]] += item["weight"]
    shares = np.array(sorted(weights.values(), reverse=True))
    trivial = (
        shares[0] if scores.task == "plant2011" else shares @ (1 / np.arange(1, len(shares) + 1))
    )
    return Scale(1.0, float(trivial), "the species that weigh most, first for every query")


def cards(run: Run, names: Sequence[str]) -> list[Card]:
    queries = _queries(run)
    return [queries.card(name, run.items.get(name)) for name in names]


def sections(run: Run) -> Iterator[Section]:
    queries = _queries(run)
    yield from _losses(run.items.values(), queries)
    if run.truth and len(run.benchmark.run_files) > 1 and run.sibling("_image.run").exists():
        yield from _by_view(run.sibling("_image.run"), run.truth)
    shown = [
        queries.card(query, run.items.get(query)) for query in parts.spread(queries.lists, _SHOWN)
    ]
    yield Section(
        "Top species", f"{len(shown)} of the {len(queries.lists):,} queries.", cards=shown
    )
