"""What ADLT and LMRT share: pictures embedded once, topics turned into evidence, and the optional training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import firstrun.models.lifelog as lifelog
from firstrun.baseline import Prediction, at_most_one
from firstrun.cache import digest_of, file_digest
from firstrun.cache.sources import check_or_raise
from firstrun.datasets.lifelog import tags
from firstrun.datasets.lifelog.records import Collection, read_collection
from firstrun.datasets.lifelog.tags import Tags, read_tags
from firstrun.datasets.lifelog.topics import Topic, from_query, read_topics
from firstrun.engine.folder import ModelFolder
from firstrun.errors import FileError, InputError, some
from firstrun.io.terminal import note, progress, warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.lifelog.evidence import all_prompts
from firstrun.models.lifelog.method import PLAIN, PROMPT, Method
from firstrun.models.lifelog.search import Search, search_of, wording_of
from firstrun.models.lifelog.settings import LifelogModel, LifelogSettings
from firstrun.models.lifelog.wording import Wording

if TYPE_CHECKING:
    from torch import nn

    from firstrun.models.lifelog.pictures import Pictures

CONCEPTS = "_concepts.csv"
_DOUBT = 0.02  # With so few topics, each step away from the default rule must gain this much, over their number.
_RULE = ("sharpness", "threshold", "switch", "bridge", "diversity")


@dataclass(frozen=True)
class Answers:
    """What a task makes of a search: its files, the report's arrays, its method, and text for the terminal."""

    files: Mapping[str, str]
    details: dict[str, Any]
    method: str
    printed: str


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


def _search(
    pictures: "Pictures", topics: Sequence[Topic], model: LifelogModel | None, given: Tags | None, method: Method
) -> Search:
    wordings = [wording_of(topic, method) for topic in topics]
    evidence = pictures.evidence(model, given, all_prompts(wordings, method))
    for topic, wording in zip(topics, wordings, strict=True):
        if not evidence.sees(wording):
            way_out = "use an image-text backbone, or --labels or --concepts with names that the topic holds"
            warn(f"topic {topic.number}: nothing can see it, so its answer is a blind guess; {way_out}")
    return Search(pictures.collection, evidence, topics)


def _concept_lines(search: Search, names: Sequence[str], method: Method) -> Iterator[str]:
    wordings = [Wording(name, [PROMPT.format(name) if method.whole_topic else name], []) for name in names]
    if unseen := [wording.subject for wording in wordings if not search.evidence.sees(wording)]:
        raise InputError(f"nothing can see {some(unseen)}; use an image-text backbone, or train with --labels")
    rows = np.flatnonzero(search.collection.listable)
    ids = [search.collection.ids[row] for row in rows]
    return (tags.text(ids, w.subject, search.evidence.probabilities(w, method)[rows]) for w in wordings)


def _upgraded(model: LifelogModel | None, settings: LifelogSettings) -> tuple[LifelogModel | None, Method]:
    """The model in today's terms, and the method to use with it."""
    if model is None or "fitted" in model:
        return model, replace(method_of(settings), **model["fitted"]) if model else method_of(settings)
    from firstrun.models.lifelog import legacy

    upgraded = model.copy()
    upgraded["head_names"] = list(map(legacy.head_name, model.get("head_names", [])))
    return upgraded, legacy.method_of(model)


def _paragraph(search: Search, backbone: str, method: Method, decided: str) -> str:
    words = "each topic's own words" if method.whole_topic else "each topic's description"
    ways = {
        f"zero-shot, by {backbone} against {words}": search.evidence.embed,
        f"by linear heads on {backbone}, trained on labelled pictures": search.evidence.heads,
        "by a given list of their concepts": search.evidence.tags,
    }
    seen = " and ".join(way for way, used in ways.items() if used)
    return f"Pictures are judged {seen}. {decided}" if seen else "No picture is used: this is a guess."


def _prediction(answers: Answers, topics: Sequence[Topic], method: Method) -> Prediction:
    understood = {
        str(topic.number): {"span": str(topic.span), "looked_for": str(wording_of(topic, method))} for topic in topics
    }
    details = answers.details | {
        "topics": [topic.number for topic in topics],
        "names": [topic.name for topic in topics],
        "understood": ["; ".join(parts.values()) for parts in understood.values()],
    }
    return Prediction(answers.files, details, answers.method, notes={"rule": asdict(method), "topics": understood})


@dataclass(frozen=True)
class LifelogPipeline:
    """How a task reads its truth, which values of the rule it tries, what they score on a topic, and how it answers."""

    read_truth: Callable[[Path], Mapping[int, Any]]
    grid: Mapping[str, Sequence[float]]
    score: Callable[[Search, Topic, Method, Any], float]
    answer: Callable[[Search, Method, Path], Answers]

    def _fit_rule(
        self, search: Search, truth: Mapping[int, Any], settings: LifelogSettings
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        start = method_of(settings)
        free = [key for key in self.grid if getattr(settings, key) is None and settings.method != "plain"]
        grid: dict[str, list[Any]] = {key: sorted({*self.grid[key], getattr(start, key)}) for key in free}
        methods = [replace(start, **dict(zip(grid, values, strict=True))) for values in product(*grid.values())]
        scores = {}
        with progress("Trying rules", len(methods)) as advance:
            for method in methods:
                scores[method] = float(np.mean([self.score(search, t, method, truth[t.number]) for t in search.topics]))
                advance(1)

        def merit(method: Method) -> float:
            steps = [
                tried.index(getattr(method, key)) - tried.index(getattr(start, key)) for key, tried in grid.items()
            ]
            return scores[method] - _DOUBT * sum(map(abs, steps)) / len(search.topics)

        best = max(methods, key=merit)
        rule = {key: getattr(best, key) for key in self.grid}
        figures = {"topics": len(search.topics), "score_before": scores[start], "score_on_these_topics": scores[best]}
        return rule, figures | rule

    def train(
        self,
        data: Path,
        folder: ModelFolder,
        settings: LifelogSettings,
        topics: Path | None = None,
        truth: Path | None = None,
        labels: Path | None = None,
        concepts: Path | None = None,
    ) -> LifelogModel:
        if bool(topics) != bool(truth) or not (topics or labels):
            raise InputError(
                "train on --topics FILE with --truth FILE, on --labels FILE, or on both; `predict` needs neither"
            )
        asked = read_topics(topics) if topics else []
        answers = self.read_truth(truth) if truth else {}
        if truth and (absent := [topic.number for topic in asked if topic.number not in answers]):
            raise FileError(truth, f"has no answer to topic {some(absent)}; name the truth that goes with {topics}")
        collection = read_collection(data, settings.limit)
        given = read_tags(concepts, collection.ids) if concepts else None
        labelled = read_tags(labels, collection.ids) if labels else None
        _announce(collection, asked, method_of(settings))
        sources = check_or_raise(collection.paths, PhotoDecoder, settings)
        files = digest_of(
            sources.fingerprint, [path and file_digest(path) for path in (topics, truth, labels, concepts)]
        )
        folder.begin(digest_of(files, collection.fingerprint), in_format_1=files)
        with lifelog.pictures.embedded(collection, sources, settings, None) as pictures:
            model: LifelogModel = {"backbone": pictures.stored_backbone(), "fitted": {}}
            if labelled:
                model["heads"], model["head_names"] = pictures.fit_heads(folder, labelled), labelled.names
            if asked:
                search = _search(pictures, asked, model, given, method_of(settings))
                model["fitted"], model["validation"] = self._fit_rule(search, answers, settings)
        return model

    def predict(
        self,
        data: Path,
        models: Sequence[tuple[LifelogModel, LifelogSettings]],
        settings: LifelogSettings,
        topics: Path | None = None,
        query: str | None = None,
        concepts: Path | None = None,
        detect: Sequence[str] = (),
    ) -> Prediction:
        if (topics and query is not None) or not (topics or query is not None or detect):
            raise InputError('give either --topics FILE or --query "a question", or name concepts with --detect')
        asked = read_topics(topics) if topics else [] if query is None else [from_query(query)]
        model, fitted = _upgraded(at_most_one([model for model, _ in models]), settings)
        method = method_of(settings, fitted)
        collection = read_collection(data, settings.limit)
        given = read_tags(concepts, collection.ids) if concepts else None
        _announce(collection, asked, method)
        sources = check_or_raise(collection.paths, PhotoDecoder, settings)
        with lifelog.pictures.embedded(collection, sources, settings, model) as pictures:
            search, blueprint = _search(pictures, asked, model, given, method), pictures.encoder.backbone.blueprint
            answers = self.answer(search, method, data) if asked else Answers({}, {}, "", "")
        prediction = _prediction(answers, asked, method)
        if detect:
            prediction.files, prediction.also = (
                {**answers.files, CONCEPTS: _concept_lines(search, detect, method)},
                [CONCEPTS],
            )
        prediction.method = _paragraph(search, blueprint["name"], method, answers.method)
        prediction.fingerprint, prediction.pretrained = sources.fingerprint, blueprint["pretrained"]
        prediction.own_prompts = any(topic.prompts or topic.places or topic.exclude for topic in asked)
        prediction.answer = answers.printed if query is not None else ""
        return prediction

    def write_run(
        self, values: np.ndarray, data: Path, classes: Sequence[str] | None, topics: Path | None = None
    ) -> Prediction:
        """A row for each picture, and a column for each topic, or for each of `classes`."""
        if topics is None:
            raise InputError("name the topics file, with --topics")
        asked = read_topics(topics)
        search = search_of(read_collection(data), asked, values, classes)
        return _prediction(self.answer(search, Method(), data), asked, Method())

    def load(self, model: LifelogModel, settings: LifelogSettings) -> "nn.Module":
        return lifelog.pictures.trained(model, settings)
