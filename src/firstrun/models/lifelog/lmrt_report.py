from collections.abc import Iterator
from pathlib import Path

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.lifelog.records import read_collection
from firstrun.report.parts import Card, Run, Section, thumbnail


def sections(run: Run) -> Iterator[Section]:
    details, truth = run.details, runs.read_truth(run.truth) if run.truth else {}
    photos: dict[str, Path | None] = {}
    times, topics = {}, {}
    if details:
        photos = dict(zip(details["ids"], map(run.file, details["photos"]), strict=True))
        times = dict(zip(details["ids"], details["times"], strict=True))
        topics = {
            topic: rest
            for topic, *rest in zip(details["topics"].tolist(), details["names"], details["understood"], strict=True)
        }
    elif run.data:
        collection = read_collection(run.data)
        photos = dict(zip(collection.ids, collection.paths, strict=True))
    items = {item["topic"]: item for item in run.scores.items} if run.scores else {}
    for topic, images in runs.read(run.path).items():
        name, understood = topics.get(topic, ("", ""))
        text = (
            "P@10 {P@10:.2f}, CR@10 {CR@10:.2f}, F1@10 {F1@10:.3f}. ".format(**items[topic]) if topic in items else ""
        )
        cards = []
        for rank, image in enumerate(images[:10], 1):
            clusters = truth.get(topic, {}).get(image.lower(), ())
            lines = [image, *(f"moment {cluster}" for cluster in clusters)]
            cards.append(
                Card(
                    f"{rank}. {times.get(image, '')}",
                    lines,
                    [thumbnail(photos.get(image))],
                    bool(clusters) if truth else None,
                )
            )
        yield Section(
            f"Topic {topic}: {name}".removesuffix(": "),
            text + (f"Understood as: {understood}." if understood else ""),
            cards=cards,
        )
