from collections.abc import Iterator
from pathlib import Path

from firstrun.datasets.plants import runs
from firstrun.datasets.plants.records import read_folder
from firstrun.datasets.plants.scoring import score_files
from firstrun.report.parts import INK, Card, Run, Section, short, thumbnail

_SHOWN, _TOP = 20, 3


def _by_view(run: Run) -> Iterator[Section]:
    if run.truth and (path := run.sibling("_image.run")).exists():
        scores = score_files(path, run.truth)
        views = scores.metrics["per_view"]
        section = Section(
            "Scores by view", f"From {path.name}, whose image score is {scores.score:.4f}. These do not average to it."
        )
        with section.figure(7, 0.7 + 0.3 * len(views)) as axes:
            labels = [f"{short(view)} ({row['photos']})" for view, row in views.items()]
            axes.bar_label(
                axes.barh(labels, [row["score"] for row in views.values()], color=INK), fmt="%.3f", padding=3
            )
            axes.set(xlim=(0, 1.08), xlabel="image score")
            axes.invert_yaxis()
        yield section


def sections(run: Run) -> Iterator[Section]:
    yield from _by_view(run)
    lists, details = runs.read(run.path), run.details
    by_image = runs.is_image_run(list(lists))
    photos: dict[str, list[tuple[Path | None, str]]] = {}
    names, chances = {}, {}
    if details and not by_image:
        names = dict(zip(details["species"], details["species_names"], strict=True))
        for query, members, best, odds in zip(
            *map(details.get, ("observations", "members", "best", "probabilities")), strict=True
        ):
            photos[query] = [(run.file(details["photos"][n]), details["views"][n]) for n in members[members >= 0]]
            chances[query] = dict(zip(details["species"][best], odds, strict=True))
    elif run.data:
        for photo in read_folder(run.data)[0]:
            photos.setdefault(photo.name if by_image else photo.observation, []).append((photo.path, photo.view))

    def named(species: str) -> str:
        return f"{names[species]} ({species})" if names.get(species) else species

    def card(query: str, item: dict | None) -> Card:
        own, odds = photos.get(query, []), chances.get(query, {})
        lines = [
            f"{rank}. {named(s)}" + (f" {odds[s]:.0%}" if s in odds else "")
            for rank, s in enumerate(lists.get(query, [])[:_TOP], 1)
        ]
        lines += (
            [f"true: {named(item['species'])}, at rank {item['rank'] or 'none'}"] if item and item["rank"] != 1 else []
        )
        views = ", ".join(dict.fromkeys(view for _, view in own if view))
        return Card(
            f"{query} {views}", lines, [thumbnail(path) for path, _ in own[:3]], item["rank"] == 1 if item else None
        )

    items = {item["query"]: item for item in run.scores.items} if run.scores else {}
    if missed := sorted(
        (query for query, item in items.items() if item["rank"] != 1), key=lambda query: items[query]["score"]
    ):
        yield Section("Worst misses", cards=[card(query, items[query]) for query in missed[:_SHOWN]])
    shown = list(lists)[:: len(lists) // _SHOWN + 1]
    yield Section(
        "Top species",
        f"{len(shown)} of the {len(lists):,} queries.",
        cards=[card(query, items.get(query)) for query in shown],
    )
