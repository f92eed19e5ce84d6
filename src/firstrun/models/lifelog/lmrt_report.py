"""The LMRT page: each topic's first ten pictures, the costliest topic first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.lifelog.lmrt_scoring import score
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.scores import Scores
from firstrun.report.parts import Card, Run, Scale, Section, costliest, thumbnail


def scale(run: Run, scores: Scores) -> Scale:
    truth = runs.read_truth(run.truth) if run.truth else {}
    # Greedily, the ten pictures that reach the most clusters; each counts by its share of its topic's.
    reach: dict[str, set[tuple[int, object]]] = {}
    for topic, relevant in truth.items():
        for image, clusters in relevant.items():
            reach.setdefault(image, set()).update((topic, cluster) for cluster in clusters)
    sizes = Counter(topic for topic, _ in set().union(*reach.values()))
    pictures, reached = [], set[tuple[int, object]]()

    def gain(image: str) -> tuple[float, int]:
        return sum(1 / sizes[topic] for topic, _ in reach[image] - reached), len(reach[image])

    for _ in range(min(10, len(reach))):
        pictures.append(max(reach, key=gain))
        reached |= reach.pop(pictures[-1])
    trivial = score(dict.fromkeys(truth, pictures), truth, {}).score
    maximum = scores.score + sum(item["lost"] for item in scores.items)
    return Scale(maximum, trivial, "the same ten of the truth's pictures for every topic")


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    """Return, for each topic, its name and its first pictures."""
    if not (details := run.details):
        return []
    titles, owners = (
        dict(zip(details["topics"].tolist(), details["names"], strict=True)),
        details.get("topic_of"),
    )
    owners = details["episodes"][:, 0] if owners is None else owners
    photos = {
        name: [thumbnail(run.file(own)) for own in details["photos"][owners == name][:3]]
        for name in names
    }
    return [Card(f"{name}. {titles.get(name, '')}", images=photos[name]) for name in names]


def sections(run: Run) -> Iterator[Section]:
    details, truth = run.details, runs.read_truth(run.truth) if run.truth else {}
    photos: dict[str, Path | None] = {}
    times, titles, understood, items = {}, {}, {}, run.items
    if details:
        photos = dict(zip(details["ids"], map(run.file, details["photos"]), strict=True))
        times = dict(zip(details["ids"], details["times"], strict=True))
        for topic, name, words in zip(
            details["topics"].tolist(), details["names"], details["understood"], strict=True
        ):
            titles[topic], understood[topic] = f"Topic {topic}: {name}", f"Understood as: {words}."
    elif run.data:
        collection = read_collection(run.data)
        photos = dict(zip(collection.ids, collection.paths, strict=True))
    if missed := costliest(items.values()):
        columns = ("topic", "lost", "P@10", "CR@10")
        rows = [[item[key] for key in columns] for item in missed]
        text = "A low P@10 means wrong pictures, and a low CR@10 moments that were not found."
        yield Section(
            "Where the points go", text, tables=[(("topic", "points lost", *columns[2:]), rows)]
        )
    rankings = runs.read(run.path)
    for topic in sorted(rankings, key=lambda topic: -items.get(topic, {}).get("lost", 0)):
        text = (
            "P@10 {P@10:.2f}, CR@10 {CR@10:.2f}, F1@10 {F1@10:.3f}. ".format(**items[topic])
            if items
            else ""
        )
        shown = []
        for rank, image in enumerate(rankings[topic][:10], 1):
            clusters = truth.get(topic, {}).get(image.lower(), ())
            lines, right = (
                [image, *(f"moment {cluster}" for cluster in clusters)],
                bool(clusters) if truth else None,
            )
            shown.append(
                Card(
                    f"{rank}. {times.get(image, '')}", lines, [thumbnail(photos.get(image))], right
                )
            )
        yield Section(
            titles.get(topic, f"Topic {topic}"), text + understood.get(topic, ""), cards=shown
        )
