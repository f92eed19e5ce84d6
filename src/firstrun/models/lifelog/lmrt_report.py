"""The LMRT page: each topic's first ten pictures, the costliest topic first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from firstrun.datasets.lifelog import lmrt_runs as runs
from firstrun.datasets.lifelog.lmrt_scoring import HEADLINE_CUTOFF, Relevant, score
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.scores import Scores
from firstrun.report.parts import Card, Run, Scale, Section, costliest, thumbnail

_PHOTOS_ON_CARD = 3


def scale(run: Run, scores: Scores) -> Scale:
    """Return the highest score that the truth allows, and that of one list for every topic."""
    truth = runs.read_truth(run.truth) if run.truth else {}
    trivial_run = dict.fromkeys(truth, _widest_pictures(truth))
    trivial_score = score(trivial_run, truth, clusters={}).score
    maximum = scores.score + sum(item["lost"] for item in scores.items)
    return Scale(maximum, trivial_score, "the same ten of the truth's pictures for every topic")


def _widest_pictures(truth: Mapping[int, Relevant]) -> list[str]:
    """Return the ten pictures that reach the most clusters of all topics, picked greedily."""
    # Each picture's clusters, as pairs of a topic and a cluster.
    candidates: dict[str, set[tuple[int, int]]] = {}
    for topic, relevant in truth.items():
        for image, clusters in relevant.items():
            candidates.setdefault(image, set()).update((topic, cluster) for cluster in clusters)
    all_clusters = set().union(*candidates.values())
    cluster_counts = Counter(topic for topic, _ in all_clusters)

    reached: set[tuple[int, int]] = set()

    def gain(image: str) -> tuple[float, int]:
        # A new cluster counts by its share of its topic's. A tie goes to the more often relevant.
        new_clusters = candidates[image] - reached
        recall = sum(1 / cluster_counts[topic] for topic, _ in new_clusters)
        return recall, len(candidates[image])

    pictures = []
    for _ in range(min(HEADLINE_CUTOFF, len(candidates))):
        best = max(candidates, key=gain)
        pictures.append(best)
        reached |= candidates.pop(best)
    return pictures


def cards(run: Run, names: Sequence[object]) -> list[Card]:
    """Return, for each of these topics, its name and its first pictures. ADLT uses this too."""
    details = run.details
    if not details:
        return []
    titles = dict(zip(details["topics"].tolist(), details["names"], strict=True))
    if "topic_of" in details:
        topic_of_photo = details["topic_of"]
    else:  # ADLT has a photo for each episode.
        topic_of_photo = details["episodes"][:, 0]

    topic_cards = []
    for topic in names:
        photos = details["photos"][topic_of_photo == topic][:_PHOTOS_ON_CARD]
        thumbnails = [thumbnail(run.file(photo)) for photo in photos]
        topic_cards.append(Card(f"{topic}. {titles.get(topic, '')}", images=thumbnails))
    return topic_cards


def costliest_first(topics: Iterable[int], run: Run) -> list[int]:
    """Sort the topics by the points that they lose. Without a truth, they keep their order."""
    return sorted(topics, key=lambda topic: -run.items.get(topic, {}).get("lost", 0))


@dataclass
class _Captions:
    """What is known of a run's pictures and topics, beyond the run's own file."""

    # By image id.
    photos: dict[str, Path | None] = field(default_factory=dict)
    times: dict[str, str] = field(default_factory=dict)
    # By topic.
    titles: dict[int, str] = field(default_factory=dict)
    understood: dict[int, str] = field(default_factory=dict)


def _captions_of(run: Run) -> _Captions:
    """Take the captions from the run's details. Without those, the data gives the photos."""
    captions = _Captions()
    details = run.details
    if details:
        for image, photo, time in zip(
            details["ids"], details["photos"], details["times"], strict=True
        ):
            captions.photos[image] = run.file(photo)
            captions.times[image] = time
        for row, topic in enumerate(details["topics"].tolist()):
            captions.titles[topic] = f"Topic {topic}: {details['names'][row]}"
            captions.understood[topic] = f"Understood as: {details['understood'][row]}."
    elif run.data:
        collection = read_collection(run.data)
        captions.photos = dict(zip(collection.ids, collection.paths, strict=True))
    return captions


def sections(run: Run) -> Iterator[Section]:
    """Yield the losses, if there is a truth, and then a section for each topic."""
    truth = runs.read_truth(run.truth) if run.truth else {}
    captions = _captions_of(run)

    losses = []
    for item in costliest(run.items.values()):
        losses.append([item["topic"], item["lost"], item["P@10"], item["CR@10"]])
    if losses:
        header = ("topic", "points lost", "P@10", "CR@10")
        text = "A low P@10 means wrong pictures, and a low CR@10 moments that were not found."
        yield Section("Where the points go", text, tables=[(header, losses)])

    rankings = runs.read(run.path)
    for topic in costliest_first(rankings, run):
        yield _topic_section(run, topic, rankings[topic], truth, captions)


def _topic_section(
    run: Run, topic: int, ranking: Sequence[str], truth: Mapping[int, Relevant], captions: _Captions
) -> Section:
    """Return one topic's figures, and a card for each of its first ten pictures."""
    text = ""
    if run.items:
        item = run.items[topic]
        text = f"P@10 {item['P@10']:.2f}, CR@10 {item['CR@10']:.2f}, F1@10 {item['F1@10']:.3f}. "
    text += captions.understood.get(topic, "")

    relevant = truth.get(topic, {})
    picture_cards = []
    for rank, image in enumerate(ranking[:HEADLINE_CUTOFF], start=1):
        clusters = relevant.get(image.lower(), set())
        card = Card(
            title=f"{rank}. {captions.times.get(image, '')}",
            lines=[image, *(f"moment {cluster}" for cluster in clusters)],
            images=[thumbnail(captions.photos.get(image))],
            right=bool(clusters) if truth else None,
        )
        picture_cards.append(card)
    return Section(captions.titles.get(topic, f"Topic {topic}"), text, cards=picture_cards)
