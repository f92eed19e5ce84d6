"""From a data folder to a module's inputs, and from its outputs to the run."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from scipy.special import logit

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.lifelog import tags
from firstrun.datasets.lifelog.datamodule import LifelogDataModule
from firstrun.datasets.lifelog.editions import ADLT2018, LMRT2018
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.tags import read_feedback
from firstrun.datasets.lifelog.topics import from_query, read_topics
from firstrun.datasets.loading import DataModule
from firstrun.datasets.writing import Prediction
from firstrun.engine.devices import Runtime
from firstrun.errors import InputError, abbreviated
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.branches import Branch
from firstrun.models.common.pipeline import Items, Pipeline
from firstrun.models.common.prediction import BaselinePipeline, Columns, cached_features
from firstrun.models.common.text import TextTower
from firstrun.models.lifelog import adlt, lmrt
from firstrun.models.lifelog.evidence import Evidence, all_prompts
from firstrun.models.lifelog.inputs import Lifelog, checked_pictures, log_topics, read_concepts
from firstrun.models.lifelog.search import Search, search_of, wording_of
from firstrun.models.lifelog.settings import (
    PROMPT,
    LifelogSettings,
    Method,
)
from firstrun.models.lifelog.wording import Wording

BENCHMARKS = {"adlt2018": ADLT2018, "lmrt2018": LMRT2018}
RULES: dict[str, ModuleType] = {"adlt2018": adlt, "lmrt2018": lmrt}
CONCEPTS = "_concepts.csv"


def _concept_lines(search: Search, names: Sequence[str], method: Method) -> Iterator[str]:
    wordings = [
        Wording(name, [PROMPT.format(name) if method.whole_topic else name], []) for name in names
    ]
    if unseen := [wording.subject for wording in wordings if not search.evidence.sees(wording)]:
        raise InputError(
            f"nothing can see {abbreviated(unseen)}; use an image-text backbone, or train with --labels"
        )
    rows = np.flatnonzero(search.collection.listable)
    ids = [search.collection.ids[row] for row in rows]
    return (
        tags.text(ids, own.subject, search.judge(own, method).pictures[rows]) for own in wordings
    )


class ConceptPipeline(Pipeline[Lifelog]):
    def search(self, items: Items[Lifelog], outputs: np.ndarray) -> Search:
        """Return all the evidence, from the outputs of `predict_step`."""
        if items.options.keys() - {"topics"}:
            raise InputError("a module around your own network takes only the option topics")
        return search_of(
            items.records.collection, items.records.topics, outputs, self.model.classes
        )

    def items_of(self, data: DataModule) -> Items[Lifelog]:
        items = super().items_of(data)
        if isinstance(data, LifelogDataModule) and self.model.any_task:
            items.benchmark = BENCHMARKS[data.task]
        return items

    def read(
        self,
        data: Path,
        topics: Path | None = None,
        query: str | None = None,
        concepts: Path | None = None,
        detect: Sequence[str] = (),
        feedback: Path | None = None,
    ) -> Items[Lifelog]:
        if (topics and query is not None) or not (topics or query is not None or detect):
            raise InputError(
                'give either --topics FILE or --query "a question", or name concepts with --detect'
            )
        asked = read_topics(topics) if topics else [] if query is None else [from_query(query)]
        collection = read_collection(data, self.model.settings.limit)
        given = read_concepts(collection, concepts)
        judged = (
            read_feedback(feedback, collection, [topic.number for topic in asked])
            if feedback
            else {}
        )
        lifelog = Lifelog(
            collection,
            checked_pictures(collection, given, self.model.settings),
            asked,
            given,
            judged=judged,
        )
        options = {
            "topics": topics,
            "query": query,
            "concepts": concepts,
            "detect": detect,
            "feedback": feedback,
        }
        given_options = {name: value for name, value in options.items() if value}
        return Items(self.model.benchmark, data, lifelog, {"photo": lifelog.sources}, given_options)

    def run(self, items: Items[Lifelog], *arrays: np.ndarray) -> Prediction:
        return RULES[items.benchmark.name].answer(
            self.search(items, arrays[0]), self.model.method, items.folder
        )


class LifelogPipeline(BaselinePipeline[Lifelog], ConceptPipeline):
    def check_outputs(self, values: np.ndarray, items: Items[Lifelog]) -> None:
        if self.model.head:
            super().check_outputs(values, items)
        elif (
            values.shape[1:] != (self.model.network.encoder.width,) or not np.isfinite(values).all()
        ):
            raise InputError("these are not the embeddings that this model's `predict_step` gives")

    def is_benchmark(self, items: Items[Lifelog]) -> bool:
        return "topics" in items.options and items.records.collection.metadata.is_file()

    def check_items(self, items: Items[Lifelog]) -> None:
        topics = items.records.topics
        if self.model.reads_text:
            tower = TextTower(self.model.network.backbone, torch.device("cpu"))
            texts = {
                f"topic {own.number}": f"{own.name} {own.description} {own.narrative}"
                for own in topics
            }
            for what, text in (
                texts | {name: name for name in items.options.get("detect", ())}
            ).items():
                if not tower.reads(text):
                    way_out = (
                        "write it in English, or add backbone=hf:google/siglip2-base-patch16-224"
                    )
                    raise InputError(
                        f"{what} seems not to be in English, which is all {tower.name} reads; {way_out}"
                    )
        log_topics(items.records.collection, topics, self.model.method)

    def predict_cached(self, runtime: Runtime, items: Items[Lifelog]) -> np.ndarray:
        if not any(items.records.sources.digests):
            return np.zeros(
                (len(items.records.sources.paths), len(self.model.classes) or 1), np.float32
            )
        return super().predict_cached(runtime, items)

    def search(self, items: Items[Lifelog], outputs: np.ndarray) -> Search:
        lifelog, heads, embeddings, tower = items.records, {}, outputs, None
        wordings = [wording_of(topic, self.model.method) for topic in lifelog.topics]
        readable = np.array([bool(digest) for digest in lifelog.sources.digests], np.float32)[
            :, None
        ]
        if self.model.head and readable.any():
            heads = dict(
                zip(self.model.spellings, logit(outputs.T.clip(1e-300, 1 - 1e-16)), strict=True)
            )
            embeddings = readable
            if self.model.reads_text:
                embeddings = cached_features(
                    self.model.branches, items.sources, self.model.settings
                )["photo"]
        if self.model.reads_text:
            on_gpu = self.model.settings.device != "cpu" and torch.cuda.is_available()
            tower = TextTower(
                self.model.network.backbone, torch.device("cuda" if on_gpu else "cpu")
            )
            tower(all_prompts(wordings))  # Together, which is quicker than as they are needed.
        lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings)).clip(min=1e-12)
        embeddings /= lengths[:, None]  # In place, since they are large.
        embed = tower if readable.any() else None
        evidence = Evidence(embeddings, lifelog.collection.slots, embed, heads, lifelog.given)
        from_log = (
            tower
            and self.model.method.competition
            and (lifelog.collection.has_log or lifelog.given)
        )
        unseen = [
            topic.number
            for topic, own in zip(lifelog.topics, wordings, strict=True)
            if not evidence.sees(own)
        ]
        if unseen and not from_log:
            way_out = "use an image-text backbone, or --labels or --concepts with names that the topic holds"
            warn(
                f"topic {abbreviated(unseen)}: nothing can see it, so its answer is a blind guess; {way_out}"
            )
        return Search(lifelog.collection, evidence, lifelog.topics, tower, lifelog.judged)

    def run(self, items: Items[Lifelog], *arrays: np.ndarray) -> Prediction:
        search = self.search(items, arrays[0])
        prediction = search.prediction({}, {}, self.model.method, "")
        if search.topics:
            prediction = RULES[self.model.benchmark.name].answer(
                search, self.model.method, items.folder
            )
        if "detect" in items.options:
            lines = _concept_lines(search, items.options["detect"], self.model.method)
            prediction.files, prediction.also = {**prediction.files, CONCEPTS: lines}, [CONCEPTS]
        prediction.own_prompts = any(
            topic.prompts or topic.places or topic.exclude for topic in search.topics
        )
        return prediction

    def describe(self, items: Items[Lifelog]) -> str:
        lifelog, backbone, pictures = (
            items.records,
            self.model.network.describe(),
            any(items.records.sources.digests),
        )
        words = (
            "each topic's own words"
            if self.model.method.whole_topic
            else "each topic's description"
        )
        rivals = (
            ", in competition with a fixed list of everyday activities"
            * self.model.method.competition
        )
        ways = {
            f"pictures, zero-shot, by {backbone} against {words}{rivals}": self.model.reads_text
            and pictures,
            f"linear heads on {backbone}, trained on labelled pictures": self.model.classes
            and pictures,
            "a given list of the pictures' concepts": lifelog.given,
            "the log's places and movement": self.model.reads_text
            and self.model.method.place
            and lifelog.collection.has_log,
        }
        used = "; ".join(way for way, counts in ways.items() if counts)
        return f"The evidence: {used}." if used else "No picture is used: this is a guess."

    @classmethod
    def feature_table(
        cls,
        benchmark: Benchmark,
        data: Path,
        branches: Mapping[str, Branch],
        settings: LifelogSettings,
    ) -> Columns:
        """Return the embeddings. `time` is in seconds since 1970, by the local clock; NaN for an undated picture."""
        collection = read_collection(data, settings.limit)
        sources = check_or_raise(collection.paths, PhotoDecoder, settings)
        features = cached_features(branches, {"photo": sources}, settings)
        days, minutes = np.divmod(collection.slots, MINUTES)
        midnights = np.where(
            collection.dated, np.array(collection.days, "datetime64[s]").astype(float), np.nan
        )
        return {"item": collection.ids, **features, "time": midnights[days] + 60 * minutes}
