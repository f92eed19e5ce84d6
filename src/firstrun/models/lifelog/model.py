"""The baseline of ADLT and LMRT.

SigLIP (Zhai et al. 2023) embeds each picture, and a head from --labels adds its concepts. `evidence.py` sets the
embeddings against each topic's words, `log.py` does the same for place, movement and detected concepts, and
`search.py` joins them into one probability for each minute. `adlt.py` and `lmrt.py` answer.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from firstrun.cache.sources import check_or_raise
from firstrun.datasets.benchmark import Benchmark
from firstrun.datasets.lifelog import tags
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.writing import Prediction
from firstrun.engine.devices import Runtime
from firstrun.engine.feed import Batch
from firstrun.errors import InputError, some
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, Columns, GivenSettings, cached_features
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, HeadSpec
from firstrun.models.common.loading import backbone_of, restore_backbone
from firstrun.models.common.module import Items
from firstrun.models.common.text import TextTower
from firstrun.models.lifelog.custom import BENCHMARKS, RULES, ConceptDetector, picture_branch
from firstrun.models.lifelog.evidence import Evidence, all_prompts
from firstrun.models.lifelog.inputs import Lifelog, log_topics
from firstrun.models.lifelog.search import Search, method_of, wording_of
from firstrun.models.lifelog.settings import PROMPT, LifelogSettings, Method, RetrievalSettings
from firstrun.models.lifelog.wording import Wording

CONCEPTS = "_concepts.csv"


class LifelogBaseline(Baseline[Lifelog], ConceptDetector):
    """The lifelog's baseline. `forward` gives its head's logits for `concepts`; without a head, the embeddings.

    `spellings` has, for each concept, the words that stand for it, with | between. `rule` has values for `Method`.
    """

    schema, any_task = RetrievalSettings, False

    def __init__(
        self,
        backbone: Backbone | BackboneSpec,
        settings: GivenSettings,
        task: str,
        concepts: Sequence[str] = (),
        head: Head | HeadSpec | None = None,
        spellings: Sequence[str] = (),
        rule: Mapping[str, float] | None = None,
    ) -> None:
        own = self.settings_of(settings)
        super().__init__(picture_branch(restore_backbone(backbone, own.backbone).load()), concepts or ["none"])
        self.classes, self.spellings = list(concepts), list(spellings or concepts)
        self.head = Head.of(head) if head else None
        self.benchmark, self.method = BENCHMARKS[task], method_of(own, rule)
        names = {"task": task, "concepts": self.classes, "spellings": self.spellings}
        self.keep_arguments(own, **names, head=self.head.spec if self.head else None, rule=dict(rule or {}))

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features) if self.head else features

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        if not self.head:
            raise InputError("this model has no head to tune; train it with --labels, or tune a ConceptDetector")
        return super().losses(outputs, batch)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return float64, which keeps the order of the surest pictures. Without a head, the embeddings pass."""
        return outputs.cpu().double().sigmoid() if self.head else outputs

    def check_outputs(self, values: np.ndarray, items: Items[Lifelog], columns: int | None = None) -> None:
        if self.head:
            super().check_outputs(values, items)
        elif values.shape[1:] != (self.network.encoder.width,) or not np.isfinite(values).all():
            raise InputError("these are not the embeddings that this model's `predict_step` gives")

    @property
    def reads_text(self) -> bool:
        return self.network.backbone.reads_text and self.network.backbone.spec["pretrained"]

    def is_benchmark(self, items: Items[Lifelog]) -> bool:
        return "topics" in items.options and items.records.collection.metadata.is_file()

    def check_items(self, items: Items[Lifelog]) -> None:
        topics = items.records.topics
        if self.reads_text:
            tower = TextTower(self.network.backbone, torch.device("cpu"))
            texts = {f"topic {own.number}": f"{own.name} {own.description} {own.narrative}" for own in topics}
            for what, text in (texts | {name: name for name in items.options.get("detect", ())}).items():
                if not tower.reads(text):
                    way_out = "write it in English, or add backbone=hf:google/siglip2-base-patch16-224"
                    raise InputError(f"{what} seems not to be in English, which is all {tower.name} reads; {way_out}")
        log_topics(items.records.collection, topics, self.method)

    def predict_cached(self, runtime: Runtime, items: Items[Lifelog]) -> np.ndarray:
        if not any(items.records.sources.digests):
            return np.zeros((len(items.records.sources.paths), len(self.classes) or 1), np.float32)
        return super().predict_cached(runtime, items)

    def search(self, items: Items[Lifelog], outputs: np.ndarray) -> Search:
        lifelog, heads, embeddings, tower = items.records, {}, outputs, None
        wordings = [wording_of(topic, self.method) for topic in lifelog.topics]
        readable = np.array([bool(digest) for digest in lifelog.sources.digests], np.float32)[:, None]
        if self.head and readable.any():
            heads = dict(zip(self.spellings, logit(outputs.T.clip(1e-300, 1 - 1e-16)), strict=True))
            embeddings = readable
            if self.reads_text:
                embeddings = cached_features(self.branches, items.sources, self.settings)["photo"]
        if self.reads_text:
            on_gpu = self.settings.device != "cpu" and torch.cuda.is_available()
            tower = TextTower(self.network.backbone, torch.device("cuda" if on_gpu else "cpu"))
            tower(all_prompts(wordings))  # Together, which is quicker than as they are needed.
        lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings)).clip(min=1e-12)
        embeddings /= lengths[:, None]  # In place, since they are large.
        embed = tower if readable.any() else None
        evidence = Evidence(embeddings, lifelog.collection.slots, embed, heads, lifelog.given)
        from_log = tower and self.method.competition and (lifelog.collection.has_log or lifelog.given)
        unseen = [topic.number for topic, own in zip(lifelog.topics, wordings, strict=True) if not evidence.sees(own)]
        if unseen and not from_log:
            way_out = "use an image-text backbone, or --labels or --concepts with names that the topic holds"
            warn(f"topic {some(unseen)}: nothing can see it, so its answer is a blind guess; {way_out}")
        return Search(lifelog.collection, evidence, lifelog.topics, tower, lifelog.judged)

    def run(self, items: Items[Lifelog], *arrays: np.ndarray) -> Prediction:
        search = self.search(items, arrays[0])
        prediction = search.prediction({}, {}, self.method, "")
        if search.topics:
            prediction = RULES[self.benchmark.name].answer(search, self.method, items.folder)
        if "detect" in items.options:
            lines = _concept_lines(search, items.options["detect"], self.method)
            prediction.files, prediction.also = {**prediction.files, CONCEPTS: lines}, [CONCEPTS]
        prediction.own_prompts = any(topic.prompts or topic.places or topic.exclude for topic in search.topics)
        return prediction

    def describe(self, items: Items[Lifelog]) -> str:
        lifelog, backbone, pictures = items.records, self.network.describe(), any(items.records.sources.digests)
        words = "each topic's own words" if self.method.whole_topic else "each topic's description"
        rivals = ", in competition with a fixed list of everyday activities" * self.method.competition
        ways = {
            f"pictures, zero-shot, by {backbone} against {words}{rivals}": self.reads_text and pictures,
            f"linear heads on {backbone}, trained on labelled pictures": self.classes and pictures,
            "a given list of the pictures' concepts": lifelog.given,
            "the log's places and movement": self.reads_text and self.method.place and lifelog.collection.has_log,
        }
        used = "; ".join(way for way, counts in ways.items() if counts)
        return f"The evidence: {used}." if used else "No picture is used: this is a guess."

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: LifelogSettings) -> Self:
        return cls(backbone_of(settings), settings, benchmark.name)

    @classmethod
    def branch_of(cls, backbone: Backbone, settings: LifelogSettings) -> Branch:
        return picture_branch(backbone)

    @classmethod
    def feature_table(
        cls, benchmark: Benchmark, data: Path, branches: Mapping[str, Branch], settings: LifelogSettings
    ) -> Columns:
        """Return the embeddings. `time` is in seconds since 1970, by the local clock; NaN for an undated picture."""
        collection = read_collection(data, settings.limit)
        sources = check_or_raise(collection.paths, PhotoDecoder, settings)
        features = cached_features(branches, {"photo": sources}, settings)
        days, minutes = np.divmod(collection.slots, MINUTES)
        midnights = np.where(collection.dated, np.array(collection.days, "datetime64[s]").astype(float), np.nan)
        return {"item": collection.ids, **features, "time": midnights[days] + 60 * minutes}


def _concept_lines(search: Search, names: Sequence[str], method: Method) -> Iterator[str]:
    wordings = [Wording(name, [PROMPT.format(name) if method.whole_topic else name], []) for name in names]
    if unseen := [wording.subject for wording in wordings if not search.evidence.sees(wording)]:
        raise InputError(f"nothing can see {some(unseen)}; use an image-text backbone, or train with --labels")
    rows = np.flatnonzero(search.collection.listable)
    ids = [search.collection.ids[row] for row in rows]
    return (tags.text(ids, own.subject, search.judge(own, method).pictures[rows]) for own in wordings)
