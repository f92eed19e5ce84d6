"""What ADLT and LMRT share: pictures embedded once, topics turned into evidence, and the optional training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from firstrun.datasets.lifelog2018 import Collection, read_collection
from firstrun.datasets.spans import MINUTES
from firstrun.datasets.tags import Tags, read_tags
from firstrun.datasets.topics import Topic, from_query, read_topics
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import Feed, Table
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, InputError, some
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import load_backbone, restore_backbone, store_backbone
from firstrun.models.heads import Heads
from firstrun.models.learner import Schedule
from firstrun.models.lifelog2018.decision import Evidence, Rule
from firstrun.models.lifelog2018.evidence import Detections, Logs, picture_odds, prompt_groups
from firstrun.models.lifelog2018.module import Concepts
from firstrun.models.lifelog2018.network import QUALITY, ConceptDetector, PictureEncoder
from firstrun.models.lifelog2018.query import Query, interpret
from firstrun.models.text import TextTower
from firstrun.pipelines import Model, Prediction, at_most_one
from firstrun.store import digest_of, file_digest
from firstrun.store.sources import screened
from firstrun.tasks.lifelog2018 import LifelogSettings
from firstrun.terminal import note, progress, warn

_HEAD_STRENGTH = 50.0
_DOUBT = 0.02  # With so few topics, each step away from the default rule must gain this much, over their number.


class Lifelog:
    """A collection, the topics asked of it, and its pictures' embeddings."""

    def __init__(self, data: Path, topics: Sequence[Topic], settings: LifelogSettings, concepts: Path | None) -> None:
        self.data, self.settings = data, settings
        self.collection: Collection = read_collection(data, settings.limit)
        self.tags = read_tags(concepts, self.collection.ids) if concepts else None
        self.queries, self.logs = [interpret(topic) for topic in topics], Logs(self.collection)
        for query in self.queries:
            note(f"Topic {query.topic.number}, {query.topic.name}\n  when: {query.topic.span}\n  what: {query}")
            if not self.logs.allowed(query).ravel()[self.collection.slots].any():
                warn(f"topic {query.topic.number}: the collection has no picture in this span")
        self.sources = screened(self.collection.paths, PhotoDecoder, settings)

    def embed(self, model: Model | None) -> None:
        settings, self.place = self.settings, devices.start(self.settings)
        if model:
            backbone = restore_backbone(model["backbone"], settings.backbone)
        else:
            backbone = load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
        self.encoder = PictureEncoder(backbone)
        self.features = extract(self.place, self.encoder, self.sources, PhotoDecoder(backbone.size))
        devices.dismiss_followers()

    def detect(self, model: Model) -> None:
        backbone, heads = self.encoder.backbone, Heads.restored(model["heads"]) if "heads" in model else None
        groups = prompt_groups(self.queries) if backbone.reads_text and backbone.blueprint["pretrained"] else {}
        vectors = np.empty((0, 0), np.float32)
        if groups:
            tower = TextTower(backbone.source_name, backbone.digest(), self.place.device)
            vectors = tower([sentence for group in groups.values() for sentence in group])
        sizes = [len(group) for group in groups.values()]
        detector = ConceptDetector(torch.from_numpy(vectors), sizes, self.settings.sharpness, heads)
        outputs = training.predict(self.place, Concepts(detector), {"picture": self.features})
        logits, trained, quality = np.split(outputs, [len(groups), -QUALITY], axis=1)
        self.found = Detections(
            list(groups),
            logits,
            model.get("head_names", []),
            trained,
            quality,
            self.collection.slots,
            self.logs.moves,
            self.tags,
        )

    def evidence(self) -> Iterator[tuple[Query, Evidence]]:
        for query in self.queries:
            if (pictures := picture_odds(query, self.found)) is None:
                way_out = "use an image-text backbone, or train with --labels"
                warn(f"topic {query.topic.number} is answered from places and movement alone; {way_out}")
            logs, allowed = self.logs.odds(query), self.logs.allowed(query)
            yield (
                query,
                Evidence(pictures, self.found.usefulness, self.collection.slots, logs, self.logs.moves, allowed),
            )

    def clock(self, slot: int) -> str:
        day, minute = divmod(int(slot), MINUTES)
        return f"{self.collection.days[day]} {minute // 60:02}:{minute % 60:02}"


@dataclass(frozen=True)
class Tuning:
    """How a task reads its truth, which values of the rule it tries, and what a rule scores on one topic."""

    read_truth: Callable[[Path], Mapping[int, Any]]
    grid: Mapping[str, Sequence[float]]
    score: Callable[[Lifelog, Evidence, Rule, Any], float]


def _rule(model: Model, settings: LifelogSettings) -> Rule:
    given = {key.name: value for key in fields(Rule) if (value := getattr(settings, key.name, None)) is not None}
    return Rule(**model.get("rule", {}) | given)


def _fit_heads(log: Lifelog, folder: ModelFolder, labels: Tags) -> dict[str, Any]:
    """A picture that is in the file shows the concepts listed for it, and no others."""
    settings, rows = log.settings, np.unique(labels.picture)
    targets = np.zeros((len(rows), len(labels.names)), np.float32)
    targets[np.searchsorted(rows, labels.picture), labels.concept] = labels.confidence
    features = log.features.take(rows)
    heads = Heads({"picture": log.encoder.blocks}, len(labels.names), [1 / (_HEAD_STRENGTH * len(rows))])
    heads.standardise("picture", torch.from_numpy(features))
    module = Concepts(heads)
    module.plan(Schedule.plain(heads, settings.epochs, settings.lr, settings.seed))
    table = Table(
        {"picture": features, "concepts": targets, "weight": np.array(features.any(1), np.float32)}, log.place
    )
    feed = Feed(table, np.arange(len(rows)), int(np.clip(len(rows) // 16, 8, 1024)), settings.seed)
    training.fit(log.place, folder, "heads", module, feed, None, log.encoder.backbone.digest())
    return {"heads": heads.stored(), "head_names": labels.names}


def _fit_rule(log: Lifelog, tuning: Tuning, truth: Mapping[int, Any]) -> dict[str, Any]:
    start = _rule({}, log.settings)
    cases = [(evidence, truth[query.topic.number]) for query, evidence in log.evidence()]
    grid = {
        key: sorted({*values, getattr(start, key)})
        for key, values in tuning.grid.items()
        if getattr(log.settings, key) is None
    }
    rules = [replace(start, **dict(zip(grid, values, strict=True))) for values in product(*grid.values())]  # type: ignore[arg-type]
    scores = {}
    with progress("Trying rules", len(rules)) as advance:
        for rule in rules:
            scores[rule] = float(np.mean([tuning.score(log, evidence, rule, true) for evidence, true in cases]))
            advance(1)

    def merit(rule: Rule) -> float:
        steps = sum(
            abs(values.index(getattr(rule, key)) - values.index(getattr(start, key))) for key, values in grid.items()
        )
        return scores[rule] - _DOUBT * steps / len(cases)

    best = max(rules, key=merit)
    figures = {"topics": len(cases), "score_before": scores[start], "score_on_these_topics": scores[best]}
    return {"rule": asdict(best), "validation": figures | {key: getattr(best, key) for key in tuning.grid}}


def train(
    tuning: Tuning,
    data: Path,
    folder: ModelFolder,
    settings: LifelogSettings,
    topics: Path | None = None,
    truth: Path | None = None,
    labels: Path | None = None,
    concepts: Path | None = None,
) -> Model:
    if bool(topics) != bool(truth) or not (topics or labels):
        raise InputError(
            "train on --topics FILE with --truth FILE, on --labels FILE, or on both; `predict` needs neither"
        )
    asked, answers = read_topics(topics) if topics else [], tuning.read_truth(truth) if truth else {}
    if truth and (absent := [topic.number for topic in asked if topic.number not in answers]):
        raise FileError(truth, f"has no answer to topic {some(absent)}; name the truth that goes with {topics}")
    log = Lifelog(data, asked, settings, concepts)
    labelled = read_tags(labels, log.collection.ids) if labels else None
    folder.begin(
        digest_of(log.sources.fingerprint, [path and file_digest(path) for path in (topics, truth, labels, concepts)])
    )
    log.embed(None)
    model = {
        "backbone": store_backbone(log.encoder.backbone, False),
        **(_fit_heads(log, folder, labelled) if labelled else {}),
    }
    if asked:
        log.detect(model)
        model |= _fit_rule(log, tuning, answers)
    return model


def ask(
    data: Path,
    models: Sequence[Model],
    settings: LifelogSettings,
    topics: Path | None = None,
    query: str | None = None,
    concepts: Path | None = None,
) -> tuple[Lifelog, Rule]:
    if (topics is None) == (query is None):
        raise InputError('give either --topics FILE or --query "a question"')
    model = at_most_one(models)
    log = Lifelog(data, read_topics(topics) if topics else [from_query(query or "")], settings, concepts)
    log.embed(model)
    log.detect(model or {})
    return log, _rule(model or {}, settings)


def prediction(
    log: Lifelog, rule: Rule, files: Mapping[str, str], details: dict[str, Any], method: str, answer: str
) -> Prediction:
    blueprint, topics = log.encoder.backbone.blueprint, [query.topic for query in log.queries]
    ways = {
        f"zero-shot by {blueprint['name']} against a built-in ontology and the topic's own words": log.found.groups,
        "by heads trained on labelled pictures": log.found.head_names,
        "from a given list of concepts": log.tags,
    }
    seen = " and ".join(way for way, used in ways.items() if used)
    detection = f"Activities and settings are detected {seen}, and" if seen else "No picture is used:"
    understood = {str(q.topic.number): {"span": str(q.topic.span), "looked_for": str(q)} for q in log.queries}
    return Prediction(
        files=files,
        details=details
        | {
            "topics": [topic.number for topic in topics],
            "names": [topic.name for topic in topics],
            "understood": [f"{query.topic.span}; {query}" for query in log.queries],
        },
        method=f"{detection} logged places and movement serve as evidence. {method}",
        fingerprint=log.sources.fingerprint,
        pretrained=blueprint["pretrained"],
        own_prompts=any(topic.prompts or topic.places or topic.exclude for topic in topics),
        notes={"rule": asdict(rule), "topics": understood},
        answer=answer,
    )
