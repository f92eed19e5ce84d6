"""What ADLT and LMRT share: pictures embedded once, topics turned into evidence, and the optional training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from firstrun import legacy
from firstrun.cache import digest_of, file_digest
from firstrun.cache.arrays import CachedArray
from firstrun.cache.sources import Sources, check_or_raise
from firstrun.datasets.lifelog import tags
from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.tags import Tags, read_tags
from firstrun.datasets.lifelog.topics import Topic, from_query, read_topics
from firstrun.engine import devices, training
from firstrun.engine.extraction import extract
from firstrun.engine.feed import DeviceArrays, Feed
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, InputError, some
from firstrun.io.terminal import note, progress, warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.backbones import Backbone, load_backbone, restore_backbone, store_backbone
from firstrun.models.baseline import Model, Prediction, at_most_one
from firstrun.models.heads import Heads
from firstrun.models.learner import Schedule
from firstrun.models.lifelog.evidence import Evidence, all_prompts
from firstrun.models.lifelog.method import PLAIN, PROMPT, Method
from firstrun.models.lifelog.module import Concepts
from firstrun.models.lifelog.network import PictureEncoder
from firstrun.models.lifelog.search import Search, wording_of
from firstrun.models.lifelog.settings import LifelogSettings
from firstrun.models.lifelog.wording import Wording
from firstrun.models.text import TextTower

CONCEPTS = "_concepts.csv"
_HEAD_STRENGTH = 50.0  # As scikit-learn's C.
_DOUBT = 0.02  # With so few topics, each step away from the default rule must gain this much, over their number.
_RULE = ("sharpness", "threshold", "switch", "bridge", "diversity")


@dataclass(frozen=True)
class Pictures:
    """A collection's pictures, as the backbone sees them."""

    collection: Collection
    sources: Sources
    runtime: devices.Runtime
    encoder: PictureEncoder
    features: CachedArray


def embed(collection: Collection, sources: Sources, settings: LifelogSettings, model: Model | None) -> Pictures:
    runtime = devices.start(settings)
    if model:
        backbone = restore_backbone(model["backbone"], settings.backbone)
    else:
        backbone = load_backbone(settings.backbone, settings.image_size, settings.pretrained, settings.seed)
    encoder = PictureEncoder(backbone)
    features = extract(runtime, encoder, sources, PhotoDecoder(backbone.size))
    devices.dismiss_followers()
    return Pictures(collection, sources, runtime, encoder, features)


def _reads_text(backbone: Backbone) -> bool:
    return backbone.reads_text and backbone.blueprint["pretrained"]


def gather(pictures: Pictures, model: Model, given: Tags | None, prompts: Sequence[str]) -> Evidence:
    """`prompts` are embedded together, which is quicker than as they are needed."""
    backbone, features = pictures.encoder.backbone, pictures.features.all()
    heads = {}
    if "heads" in model:
        logits = training.predict(pictures.runtime, Concepts(Heads.restored(model["heads"])), {"picture": features})
        heads = dict(zip(model["head_names"], logits[:, 0, 0].T, strict=True))
    tower = None
    if _reads_text(backbone):
        tower = TextTower(backbone.source_name, backbone.digest(), pictures.runtime.device)
        tower(prompts)
    features /= np.sqrt(np.einsum("ij,ij->i", features, features)).clip(min=1e-12)[:, None]  # In place: it is large.
    return Evidence(features, pictures.collection.slots, tower, heads, given)


def method_of(settings: LifelogSettings, fitted: Method | None = None) -> Method:
    """The settings win over what was fitted."""
    start = fitted or (PLAIN if settings.method == "plain" else Method())
    return replace(start, **{key: value for key in _RULE if (value := getattr(settings, key, None)) is not None})


def _announce(collection: Collection, topics: Sequence[Topic], method: Method) -> None:
    for topic in topics:
        note(f"Topic {topic.number}, {topic.name}\n  when: {topic.span}\n  what: {wording_of(topic, method)}")
        if not collection.allowed(topic).ravel()[collection.slots].any():
            warn(f"topic {topic.number}: the collection has no picture in this span, or at these places")
        if not method.whole_topic and (topic.prompts or topic.exclude):
            warn(f"topic {topic.number}: `prompts` and `exclude` do nothing with method=plain")


def _search(pictures: Pictures, topics: Sequence[Topic], model: Model, given: Tags | None, method: Method) -> Search:
    wordings = [wording_of(topic, method) for topic in topics]
    evidence = gather(pictures, model, given, all_prompts(wordings, method))
    for topic, wording in zip(topics, wordings, strict=True):
        if not evidence.sees(wording):
            way_out = "use an image-text backbone, or --labels or --concepts with names that the topic holds"
            warn(f"topic {topic.number}: nothing can see it, so its answer is a blind guess; {way_out}")
    return Search(pictures.collection, evidence, topics)


@dataclass(frozen=True)
class Tuning:
    """How a task reads its truth, which values of the rule it tries, and what a method scores on one topic."""

    read_truth: Callable[[Path], Mapping[int, Any]]
    grid: Mapping[str, Sequence[float]]
    score: Callable[[Search, Topic, Method, Any], float]


def _fit_heads(pictures: Pictures, folder: ModelFolder, labels: Tags) -> dict[str, Any]:
    """A picture that is in the file shows the concepts listed for it, and no others."""
    settings, rows = folder.settings, np.unique(labels.picture)
    targets = np.zeros((len(rows), len(labels.names)), np.float32)
    targets[np.searchsorted(rows, labels.picture), labels.concept] = labels.confidence
    features = pictures.features.take(rows)
    heads = Heads({"picture": pictures.encoder.blocks}, len(labels.names), [1 / (_HEAD_STRENGTH * len(rows))])
    heads.standardise("picture", torch.from_numpy(features))
    module = Concepts(heads)
    module.plan(Schedule.plain(heads, settings.epochs, settings.lr, settings.seed))
    weights = np.array(features.any(1), np.float32)
    table = DeviceArrays({"picture": features, "concepts": targets, "weight": weights}, pictures.runtime)
    feed = Feed(table, np.arange(len(rows)), int(np.clip(len(rows) // 16, 8, 1024)), settings.seed)
    training.fit(pictures.runtime, folder, "heads", module, feed, None, pictures.encoder.backbone.digest())
    return {"heads": heads.stored(), "head_names": labels.names}


def _fit_rule(search: Search, tuning: Tuning, truth: Mapping[int, Any], settings: LifelogSettings) -> dict[str, Any]:
    start = method_of(settings)
    free = [key for key in tuning.grid if getattr(settings, key) is None and settings.method != "plain"]
    grid: dict[str, list[Any]] = {key: sorted({*tuning.grid[key], getattr(start, key)}) for key in free}
    methods = [replace(start, **dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
    scores = {}
    with progress("Trying rules", len(methods)) as advance:
        for method in methods:
            scores[method] = float(np.mean([tuning.score(search, t, method, truth[t.number]) for t in search.topics]))
            advance(1)

    def merit(method: Method) -> float:
        steps = [tried.index(getattr(method, key)) - tried.index(getattr(start, key)) for key, tried in grid.items()]
        return scores[method] - _DOUBT * sum(map(abs, steps)) / len(search.topics)

    best = max(methods, key=merit)
    rule = {key: getattr(best, key) for key in tuning.grid}
    figures = {"topics": len(search.topics), "score_before": scores[start], "score_on_these_topics": scores[best]}
    return {"fitted": rule, "validation": figures | rule}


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
    asked = read_topics(topics) if topics else []
    answers = tuning.read_truth(truth) if truth else {}
    if truth and (absent := [topic.number for topic in asked if topic.number not in answers]):
        raise FileError(truth, f"has no answer to topic {some(absent)}; name the truth that goes with {topics}")
    collection = read_collection(data, settings.limit)
    given = read_tags(concepts, collection.ids) if concepts else None
    labelled = read_tags(labels, collection.ids) if labels else None
    _announce(collection, asked, method_of(settings))
    sources = check_or_raise(collection.paths, PhotoDecoder, settings)
    files = digest_of(sources.fingerprint, [path and file_digest(path) for path in (topics, truth, labels, concepts)])
    folder.begin(digest_of(files, collection.fingerprint), in_format_1=files)
    pictures = embed(collection, sources, settings, None)
    model: Model = {"backbone": store_backbone(pictures.encoder.backbone, False), "fitted": {}}
    if labelled:
        model |= _fit_heads(pictures, folder, labelled)
    if asked:
        model |= _fit_rule(_search(pictures, asked, model, given, method_of(settings)), tuning, answers, settings)
    return model


@dataclass(frozen=True)
class Answers:
    """What a task makes of a search: its files, the report's arrays, its method, and text for the terminal."""

    files: Mapping[str, str]
    details: dict[str, Any]
    method: str
    printed: str


def _concept_lines(search: Search, names: Sequence[str], method: Method) -> Iterator[str]:
    wordings = [Wording(name, [PROMPT.format(name) if method.whole_topic else name], []) for name in names]
    if unseen := [wording.subject for wording in wordings if not search.evidence.sees(wording)]:
        raise InputError(f"nothing can see {some(unseen)}; use an image-text backbone, or train with --labels")
    rows = np.flatnonzero(search.collection.listable)
    ids = [search.collection.ids[row] for row in rows]
    return (tags.text(ids, w.subject, search.evidence.probabilities(w, method)[rows]) for w in wordings)


def predict(
    answer: Callable[[Search, Method, Path], Answers],
    data: Path,
    models: Sequence[tuple[Model, LifelogSettings]],
    settings: LifelogSettings,
    topics: Path | None = None,
    query: str | None = None,
    concepts: Path | None = None,
    detect: Sequence[str] = (),
) -> Prediction:
    if (topics and query is not None) or not (topics or query is not None or detect):
        raise InputError('give either --topics FILE or --query "a question", or name concepts with --detect')
    asked = read_topics(topics) if topics else [] if query is None else [from_query(query)]
    model = at_most_one([model for model, _ in models])
    method = replace(method_of(settings), **model.get("fitted", {})) if model else None
    if model and "fitted" not in model:
        method = legacy.lifelog_method(model)
        model = model | {"head_names": list(map(legacy.lifelog_head_name, model.get("head_names", [])))}
    method = method_of(settings, method)
    collection = read_collection(data, settings.limit)
    given = read_tags(concepts, collection.ids) if concepts else None
    _announce(collection, asked, method)
    pictures = embed(collection, check_or_raise(collection.paths, PhotoDecoder, settings), settings, model)
    search = _search(pictures, asked, model or {}, given, method)
    answers = answer(search, method, data) if asked else Answers({}, {}, "", "")
    blueprint, evidence = pictures.encoder.backbone.blueprint, search.evidence
    words = "each topic's own words" if method.whole_topic else "each topic's description"
    ways = {
        f"zero-shot, by {blueprint['name']} against {words}": evidence.embed,
        f"by linear heads on {blueprint['name']}, trained on labelled pictures": evidence.heads,
        "by a given list of their concepts": evidence.tags,
    }
    seen = " and ".join(way for way, used in ways.items() if used)
    wordings = [wording_of(topic, method) for topic in asked]
    understood = {
        str(topic.number): {"span": str(topic.span), "looked_for": str(wording)}
        for topic, wording in zip(asked, wordings, strict=True)
    }
    return Prediction(
        files={**answers.files, **({CONCEPTS: _concept_lines(search, detect, method)} if detect else {})},
        details=answers.details
        | {
            "topics": [topic.number for topic in asked],
            "names": [topic.name for topic in asked],
            "understood": ["; ".join(parts.values()) for parts in understood.values()],
        },
        method=f"Pictures are judged {seen}. {answers.method}" if seen else "No picture is used: this is a guess.",
        fingerprint=pictures.sources.fingerprint,
        pretrained=blueprint["pretrained"],
        own_prompts=any(topic.prompts or topic.places or topic.exclude for topic in asked),
        notes={"rule": asdict(method), "topics": understood},
        answer=answers.printed if query is not None else "",
        also=[CONCEPTS] if detect else [],
    )
