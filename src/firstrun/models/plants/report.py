"""The report on single plants: which authors, species and confusions cost the points.

`firstrun report` and `firstrun compare` call `scale`, `cards` and `sections`.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from firstrun.datasets.plants import runs
from firstrun.datasets.plants.records import read_folder, training_beside
from firstrun.datasets.plants.scoring import score_files
from firstrun.datasets.scores import Scores
from firstrun.report import parts
from firstrun.report.parts import INK, Card, Item, Run, Scale, Section, loss_table

_CARDS_PER_SECTION = 20
_SPECIES_PER_CARD = 3
_PHOTOS_PER_CARD = 3


def named(species: str, names: Mapping[str, str]) -> str:
    """Return a species' name with its id, or the id alone if it has no other name."""
    name = names.get(species, "")
    if name in ("", species):
        return species
    return f"{name} ({species})"


def names_in(details: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Return the species' names, if a run's details have any besides their ids."""
    pairs = zip(details.get("species", ()), details.get("species_names", ()), strict=False)
    return {species: name for species, name in pairs if name != species}


@dataclass(frozen=True)
class _Queries:
    """What is known of a run's queries.

    Attributes:
        lists: each query's species, best first.
        species_names: the names of the species, by id.
        photos: the path and the view of each of a query's photos.
        probabilities: those of each query's likeliest species.
    """

    lists: Mapping[str, Sequence[str]]
    species_names: Mapping[str, str]
    photos: Mapping[str, Sequence[tuple[Path | None, str]]] = field(default_factory=dict)
    probabilities: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def true_species(self, item: Item) -> str:
        return named(item["species"], self.species_names)

    def confusion(self, item: Item) -> str:
        """Return the true species and the run's first answer, with an arrow between them."""
        answer = "no answer"
        if item["query"] in self.lists:
            answer = named(self.lists[item["query"]][0], self.species_names)
        return f"{self.true_species(item)} → {answer}"

    def card(self, query: str, item: Item | None) -> Card:
        """Show a query's photos and first answers. `item` is its score, if there is a truth."""
        probabilities = self.probabilities.get(query, {})
        lines = []
        for rank, species in enumerate(self.lists.get(query, [])[:_SPECIES_PER_CARD], start=1):
            line = f"{rank}. {named(species, self.species_names)}"
            if species in probabilities:
                line += f" {probabilities[species]:.0%}"
            lines.append(line)
        if item and item["rank"] != 1:
            lines.append(f"true: {self.true_species(item)}, at rank {item['rank'] or 'none'}")
            lines.append(f"points lost: {item['lost']:.4f}")

        photos = self.photos.get(query, [])
        distinct_views = dict.fromkeys(view for _, view in photos if view)
        return Card(
            title=f"{query} {', '.join(distinct_views)}",
            lines=lines,
            images=[parts.thumbnail(path) for path, _ in photos[:_PHOTOS_PER_CARD]],
            right=item["rank"] == 1 if item else None,
        )


def _species_names(run: Run) -> dict[str, str]:
    """Return the names in the run's details, or else in train/ beside the data; and the truth's."""
    names = names_in(run.details)
    folder = run.data or run.truth
    if not names and folder:
        names = {photo.species: photo.species_name for photo in training_beside(folder)}
    for item in run.items.values():
        if item["species_name"]:
            names[item["species"]] = item["species_name"]
    return names


def _read_queries(run: Run) -> _Queries:
    """Find the queries' photos: in the run's details if these cover it, or else in the data."""
    lists = dict(run.benchmark.runs().read(run.path))
    details = run.details
    photos: dict[str, list[tuple[Path | None, str]]] = {}
    probabilities = {}

    if details and lists.keys() <= set(details["observations"].tolist()):
        for row, query in enumerate(details["observations"]):
            members = details["members"][row]  # Padded with -1.
            photos[query] = [
                (run.file(details["photos"][member]), details["views"][member])
                for member in members[members >= 0]
            ]
            species = details["species"][details["best"][row]]
            probabilities[query] = dict(zip(species, details["probabilities"][row], strict=True))
    elif run.data:
        by_image = runs.is_image_run(list(lists))
        test_photos, _ = read_folder(run.data, year=None)
        for photo in test_photos:
            query = photo.name if by_image else photo.observation
            photos.setdefault(query, []).append((photo.path, photo.view))

    return _Queries(lists, _species_names(run), photos, probabilities)


def _view_sections(image_run: Path, truth: Path) -> Iterator[Section]:
    """Yield a bar chart of the image score by view, if there are several views."""
    scores = score_files(image_run, truth)
    per_view = scores.metrics["per_view"]
    if len(per_view) < 2:
        return

    section = Section(
        "Scores by view",
        f"From {image_run.name}, whose image score is {scores.score:.4f}. "
        "These do not average to it.",
    )
    labels = [f"{parts.short(view)} ({row['photos']})" for view, row in per_view.items()]
    with section.figure(width=7, height=0.7 + 0.3 * len(per_view)) as axes:
        bars = axes.barh(labels, [row["score"] for row in per_view.values()], color=INK)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        axes.set(xlim=(0, 1.08), xlabel="image score")  # With room for a full bar's label.
        axes.invert_yaxis()
    yield section


def _loss_sections(items: Collection[Item], queries: _Queries) -> Iterator[Section]:
    """Yield tables of the points lost, and the costliest queries; or nothing, if none was lost."""
    misses = parts.costliest(items)[:_CARDS_PER_SECTION]
    if not misses:
        return

    text = ""
    tables = []
    if len({item["author"] for item in items}) > 1:
        text = (
            "Every author weighs the same, "
            "so a miss costs most where an author has few observations."
        )
        tables.append(loss_table("author", items, lambda item: item["author"] or "(none)"))
    tables.append(loss_table("true species", items, queries.true_species))
    tables.append(loss_table("confused pair: true → first answer", items, queries.confusion))
    yield Section("Where the points go", text, tables=tables)

    share = parts.share_of_loss(misses, items)
    yield Section(
        "Costliest misses",
        f"These {len(misses)} explain {share} of the points lost.",
        cards=[queries.card(item["query"], item) for item in misses],
    )


def scale(run: Run, scores: Scores) -> Scale:
    """Return the maximum, and the score of the best ranking that is the same for every query."""
    species_weights: Counter[str] = Counter()
    for item in scores.items:
        species_weights[item["species"]] += item["weight"]
    weights = np.array(sorted(species_weights.values(), reverse=True))

    if scores.task == "plant2011":
        trivial = weights[0]  # Only rank 1 earns a point.
    else:
        ranks = np.arange(1, len(weights) + 1)
        trivial = weights @ (1 / ranks)
    return Scale(
        maximum=1.0,
        trivial=float(trivial),
        trivial_answer="the species that weigh most, first for every query",
    )


def cards(run: Run, names: Sequence[str]) -> list[Card]:
    """Return a card for each of these queries."""
    queries = _read_queries(run)
    return [queries.card(name, run.items.get(name)) for name in names]


def sections(run: Run) -> Iterator[Section]:
    """Yield the page: the losses and the scores by view, given a truth; and a sample of queries."""
    queries = _read_queries(run)
    yield from _loss_sections(run.items.values(), queries)

    if run.truth and len(run.benchmark.run_files) > 1:
        image_run = run.sibling("_image.run")
        if image_run.exists():
            yield from _view_sections(image_run, run.truth)

    sample = parts.spread(queries.lists, _CARDS_PER_SECTION)
    shown = [queries.card(query, run.items.get(query)) for query in sample]
    text = f"{len(shown)} of the {len(queries.lists):,} queries."
    yield Section("Top species", text, cards=shown)
