"""The Lightning modules for the lifelog: one around your own network, and the baselines of ADLT and LMRT.

The baselines: SigLIP (Zhai et al. 2023) embeds each picture, and heads from --labels add their concepts. `evidence.py`
sets the embeddings against each topic's words; `adlt.py` and `lmrt.py` answer.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import logit
from torch import Tensor, nn

from firstrun.cache.sources import check_or_raise
from firstrun.config import Settings
from firstrun.datasets.lifelog import tags
from firstrun.datasets.lifelog.datamodule import LifelogDataModule
from firstrun.datasets.lifelog.editions import ADLT2018, LMRT2018
from firstrun.datasets.lifelog.records import read_collection
from firstrun.datasets.lifelog.spans import MINUTES
from firstrun.datasets.lifelog.tags import read_tags
from firstrun.datasets.lifelog.topics import from_query, read_topics
from firstrun.datasets.loading import DataModule, PathLike
from firstrun.datasets.writing import Prediction
from firstrun.engine.feed import Batch
from firstrun.errors import InputError, some
from firstrun.io.arrays import name_of
from firstrun.io.files import walk
from firstrun.io.terminal import warn
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch
from firstrun.models.common.encoders import PhotoEncoder
from firstrun.models.common.heads import Head
from firstrun.models.common.loading import backbone_of, load_backbone, restore_backbone
from firstrun.models.common.module import Items, MakeOptimizer, cached_features
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.common.text import TextTower
from firstrun.models.lifelog import adlt, lmrt
from firstrun.models.lifelog.evidence import Evidence, all_prompts
from firstrun.models.lifelog.inputs import Lifelog, announce
from firstrun.models.lifelog.search import Search, method_of, search_of, wording_of
from firstrun.models.lifelog.settings import PROMPT, LifelogSettings, Method
from firstrun.models.lifelog.wording import Wording

BENCHMARKS = {"adlt2018": ADLT2018, "lmrt2018": LMRT2018}
RULES: dict[str, Any] = {"adlt2018": adlt, "lmrt2018": lmrt}
CONCEPTS = "_concepts.csv"
IMAGE_TEXT_MODEL = "hf:google/siglip-base-patch16-224"
_SCALE = 40.0  # From a lead in cosine to a logit; low enough that float32 probabilities keep the pictures' order.


class PictureEncoder(PhotoEncoder):
    """Of an image-text model it keeps only the block that lies in the space of the text."""

    version = 2

    @property
    def blocks(self) -> list[int]:
        return self.backbone.blocks[:1] if self.backbone.reads_text else self.backbone.blocks

    @property
    def width(self) -> int:
        return sum(self.blocks)

    def forward(self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None) -> Tensor:
        return super().forward(stored, geometry, colour)[:, : self.width]


def picture_branch(backbone: Backbone) -> Branch:
    return Branch(PictureEncoder(backbone), PhotoDecoder(backbone.size))


class ZeroShot(nn.Module):
    """Each concept's lead over the background prompts. The image-text model is frozen; the prompts can learn."""

    rivals: Tensor

    def __init__(self, classes: Sequence[str], backbone_name: str = IMAGE_TEXT_MODEL) -> None:
        super().__init__()
        backbone = load_backbone(backbone_name, 224, pretrained=True)
        tower = TextTower(backbone.source_name, backbone.digest(), torch.device("cpu"))
        prompts = tower([PROMPT.format(name) for name in classes])
        self.features = picture_branch(backbone).requires_grad_(False)
        self.prompts = nn.Parameter(torch.from_numpy(prompts))
        self.register_buffer("rivals", torch.from_numpy(tower(all_prompts())), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pictures = F.normalize(self.features(images)[:, : self.prompts.shape[1]])
        best_rivals = (pictures @ self.rivals.T).amax(1, keepdim=True)
        return _SCALE * (pictures @ self.prompts.T - best_rivals)


class ConceptDetector(Supervised[Lifelog]):
    """`network` is any module from pictures to (B, C) concept logits; by default SigLIP, zero-shot, on `classes`.

    `val/score` is the official score, if the Trainer's LifelogDataModule has a truth. `loss(logits, labels)` replaces
    the binary cross-entropy.
    """

    benchmark = LMRT2018

    def __init__(
        self,
        network: nn.Module | None = None,
        classes: Sequence[str] = (),
        lr: float = 1e-3,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        weight_decay: float = 0.01,
    ) -> None:
        if not len(classes):
            raise ValueError("name the concepts, as in classes=data.classes")
        super().__init__(ZeroShot(classes) if network is None else network, lr, weight_decay, loss, optimizer)
        self.classes = list(map(name_of, classes))
        self.remember(classes=self.classes)

    def encode(self, images: Tensor) -> Tensor:
        """(B, D) features. Those of your own network are its logits."""
        return self.network(images)

    def classify(self, features: Tensor) -> Tensor:
        return features

    def forward(self, images: Any = None, features: Tensor | None = None) -> Tensor:
        """(B, C) logits, from pixels or from their features."""
        return self.classify(self.encode(images) if features is None else features)

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Binary cross-entropy, or your loss."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.binary_cross_entropy_with_logits(outputs, batch["label"].to(outputs), reduction="none").mean(1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Of each concept."""
        return outputs.sigmoid()

    def score(self, gathered: Gathered) -> float | None:
        """What the run that `firstrun.write_run` makes of these probabilities would score."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, LifelogDataModule) or len(gathered["probabilities"]) != len(data.collection.ids):
            return None
        search = search_of(data.collection, data.topics, gathered["probabilities"], self.classes)
        return fmean(
            RULES[data.task].score_topic(search, topic, Method(), data.truth[topic.number]) for topic in search.topics
        )

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if isinstance(data := getattr(self.trainer, "datamodule", None), LifelogDataModule) and not self.stored:
            self.benchmark = BENCHMARKS[data.task]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if isinstance(self.network, ZeroShot):
            checkpoint["state_dict"].pop("network.background", None)  # Constant, but a checkpoint may hold it.

    def datamodule(self, data: PathLike, *, task: str | None = None, **options: Any) -> DataModule:
        """`task` is adlt2018 or lmrt2018; by default the model's own, or that of the DataModule it was fitted on."""
        if task and (task not in BENCHMARKS or (self.stored and task != self.benchmark.name)):
            raise InputError(f"task must be {self.benchmark.name if self.stored else ' or '.join(BENCHMARKS)}")
        module = super().datamodule(data, **options)
        module.items.benchmark = BENCHMARKS[task or self.benchmark.name]
        return module

    def items_of(self, data: DataModule) -> Items[Lifelog]:
        items = super().items_of(data)
        if isinstance(data, LifelogDataModule) and not self.stored:
            items.benchmark = BENCHMARKS[data.task]
        return items

    @classmethod
    def read(
        cls,
        data: Path,
        settings: Settings,
        topics: Path | None = None,
        query: str | None = None,
        concepts: Path | None = None,
        detect: Sequence[str] = (),
    ) -> Items[Lifelog]:
        if (topics and query is not None) or not (topics or query is not None or detect):
            raise InputError('give either --topics FILE or --query "a question", or name concepts with --detect')
        asked = read_topics(topics) if topics else [] if query is None else [from_query(query)]
        collection = read_collection(data, settings.limit)
        given = read_tags(concepts, collection.ids) if concepts else None
        lifelog = Lifelog(collection, check_or_raise(collection.paths, PhotoDecoder, settings), asked, given)
        options = {"topics": topics, "query": query, "concepts": concepts, "detect": detect}
        given_options = {name: value for name, value in options.items() if value}
        return Items(cls.benchmark, data, lifelog, {"photo": lifelog.sources}, given_options)

    def run(self, items: Items[Lifelog], *arrays: np.ndarray) -> Prediction:
        if items.options.keys() - {"topics"}:
            raise InputError("a module around your own network takes only the option topics")
        search = search_of(items.records.collection, items.records.topics, arrays[0], self.classes)
        return RULES[items.benchmark.name].answer(search, Method(), items.folder)


class LifelogBaseline(ConceptDetector):
    """With heads, `forward` gives their concepts' logits. Without, it gives the embeddings, and has no `classes`."""

    def __init__(self, branch: Branch, stored: Mapping[str, Any], settings: LifelogSettings) -> None:
        heads = [Head(stored["heads"], "picture")] if "heads" in stored else []
        super().__init__(nn.Sequential(branch, *heads), stored.get("head_names", ["none"]))
        self.classes = stored.get("head_names", [])
        self.branches, self.stored, self.settings = {"photo": branch}, stored, settings
        self.method = method_of(settings, stored["fitted"])
        self.eval()

    @classmethod
    def new_branches(cls, settings: Settings) -> dict[str, Branch]:
        return {"photo": picture_branch(backbone_of(settings))}

    @classmethod
    def restore(cls, stored: Mapping[str, Any], settings: LifelogSettings) -> "LifelogBaseline":
        if not stored:
            return cls(cls.new_branches(settings)["photo"], {"fitted": {}}, settings)
        return cls(picture_branch(restore_backbone(stored["backbone"], settings.backbone).load()), stored, settings)

    @classmethod
    def feature_table(cls, data: Path, branches: Mapping[str, Branch], settings: Settings) -> dict[str, Any]:
        """`time` is in seconds since 1970, by the local clock and to the minute; NaN for an undated picture."""
        collection = read_collection(data, settings.limit)
        sources = {"photo": check_or_raise(collection.paths, PhotoDecoder, settings)}
        days, minutes = np.divmod(collection.slots, MINUTES)
        midnights = np.where(collection.dated, np.array(collection.days, "datetime64[s]").astype(float), np.nan)
        return {
            "item": collection.ids,
            **cached_features(branches, sources, settings),
            "time": midnights[days] + 60 * minutes,
        }

    def encode(self, images: Tensor) -> Tensor:
        """(B, D) embeddings, as the cache keeps them."""
        return self.network[0](images)

    def classify(self, features: Tensor) -> Tensor:
        return self.network[1:](features)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """In float64, which keeps the order of the surest pictures. Without heads, the embeddings pass as they are."""
        return outputs.double().sigmoid() if self.classes else outputs

    def score(self, gathered: Gathered) -> float | None:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, LifelogDataModule) or len(gathered["probabilities"]) != len(data.collection.ids):
            return None
        search, rule = self.search(self.items_of(data), gathered["probabilities"]), RULES[self.benchmark.name]
        return fmean(rule.score_topic(search, topic, self.method, data.truth[topic.number]) for topic in search.topics)

    def is_benchmark(self, items: Items[Lifelog]) -> bool:
        return "topics" in items.options and bool(walk(items.folder, [".xml"], depth=2))

    def check_items(self, items: Items[Lifelog]) -> None:
        announce(items.records.collection, items.records.topics, self.method)

    @property
    def reads_text(self) -> bool:
        backbone = self.branches["photo"].backbone
        return backbone.reads_text and backbone.blueprint["pretrained"]

    def search(self, items: Items[Lifelog], outputs: np.ndarray) -> Search:
        """All the evidence, from the outputs of `predict_step`."""
        lifelog, backbone = items.records, self.branches["photo"].backbone
        wordings = [wording_of(topic, self.method) for topic in lifelog.topics]
        heads, embeddings, tower = {}, outputs, None
        if self.classes:
            logits = logit(outputs.T.clip(1e-300, 1 - 1e-16))
            heads = dict(zip(self.stored.get("head_words", self.classes), logits, strict=True))
            readable = np.array([[bool(digest)] for digest in lifelog.sources.digests], np.float32)
            embeddings = self.photo_features(items) if self.reads_text else readable
        if self.reads_text:
            on_gpu = self.settings.device != "cpu" and torch.cuda.is_available()
            tower = TextTower(backbone.source_name, backbone.digest(), torch.device("cuda" if on_gpu else "cpu"))
            tower(all_prompts(wordings))  # Together, which is quicker than as they are needed.
        lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings)).clip(min=1e-12)
        embeddings /= lengths[:, None]  # In place, since they are large.
        evidence = Evidence(embeddings, lifelog.collection.slots, tower, heads, lifelog.given)
        for topic, wording in zip(lifelog.topics, wordings, strict=True):
            if not evidence.sees(wording):
                way_out = "use an image-text backbone, or --labels or --concepts with names that the topic holds"
                warn(f"topic {topic.number}: nothing can see it, so its answer is a blind guess; {way_out}")
        return Search(lifelog.collection, evidence, lifelog.topics)

    def run(self, items: Items[Lifelog], *arrays: np.ndarray) -> Prediction:
        search = self.search(items, arrays[0])
        prediction = search.prediction({}, {}, self.method, "")
        if search.topics:
            prediction = RULES[self.benchmark.name].answer(search, self.method, items.folder)
        if "detect" in items.options:
            prediction.files = {
                **prediction.files,
                CONCEPTS: _concept_lines(search, items.options["detect"], self.method),
            }
            prediction.also = [CONCEPTS]
        prediction.own_prompts = any(topic.prompts or topic.places or topic.exclude for topic in search.topics)
        return prediction

    def describe(self, items: Items[Lifelog]) -> str:
        backbone = self.branches["photo"].backbone.blueprint["name"]
        words = "each topic's own words" if self.method.whole_topic else "each topic's description"
        ways = {
            f"zero-shot, by {backbone} against {words}": self.reads_text,
            f"by linear heads on {backbone}, trained on labelled pictures": self.classes,
            "by a given list of their concepts": items.records.given,
        }
        seen = " and ".join(way for way, used in ways.items() if used)
        return f"Pictures are judged {seen}." if seen else "No picture is used: this is a guess."


class ActivityBaseline(LifelogBaseline):
    """ADLT."""

    benchmark = ADLT2018


def _concept_lines(search: Search, names: Sequence[str], method: Method) -> Iterator[str]:
    wordings = [Wording(name, [PROMPT.format(name) if method.whole_topic else name], []) for name in names]
    if unseen := [wording.subject for wording in wordings if not search.evidence.sees(wording)]:
        raise InputError(f"nothing can see {some(unseen)}; use an image-text backbone, or train with --labels")
    rows = np.flatnonzero(search.collection.listable)
    ids = [search.collection.ids[row] for row in rows]
    return (tags.text(ids, w.subject, search.evidence.probabilities(w, method)[rows]) for w in wordings)
