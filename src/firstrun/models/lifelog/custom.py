"""The Lightning module around your own network, or zero-shot SigLIP, for the lifelog's two tasks."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.datasets.lifelog.datamodule import LifelogDataModule
from firstrun.datasets.lifelog.editions import LMRT2018
from firstrun.datasets.loading import DataModule, PathLike
from firstrun.engine.checkpoints import Checkpoint
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.io.arrays import name_of
from firstrun.media.photos import PhotoDecoder
from firstrun.models.common.backbones import Backbone
from firstrun.models.common.branches import Branch, PhotoEncoder
from firstrun.models.common.loading import load_backbone
from firstrun.models.common.module import MakeOptimizer
from firstrun.models.common.supervised import Gathered, Loss, Supervised
from firstrun.models.common.text import TextTower
from firstrun.models.lifelog.pipeline import BENCHMARKS, RULES, ConceptPipeline
from firstrun.models.lifelog.settings import BACKGROUND, PROMPT, Method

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

    def forward(
        self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None
    ) -> Tensor:
        return super().forward(stored, geometry, colour)[:, : self.width]


def picture_branch(backbone: Backbone) -> Branch:
    return Branch(PictureEncoder(backbone), PhotoDecoder(backbone.size))


class ZeroShot(nn.Module):
    """Each concept's lead over the background prompts. The image-text model is frozen; the prompts can learn."""

    rivals: Tensor

    def __init__(self, classes: Sequence[str], backbone_name: str = IMAGE_TEXT_MODEL) -> None:
        super().__init__()
        backbone = load_backbone(backbone_name, 224, pretrained=True)
        tower = TextTower(backbone, torch.device("cpu"))
        prompts = tower([PROMPT.format(name) for name in classes])
        self.features = picture_branch(backbone).requires_grad_(False)
        self.prompts = nn.Parameter(torch.from_numpy(prompts))
        rivals = tower([PROMPT.format(own) for own in BACKGROUND])
        self.register_buffer("rivals", torch.from_numpy(rivals), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        pictures = F.normalize(self.features(images)[:, : self.prompts.shape[1]])
        best_rivals = (pictures @ self.rivals.T).amax(1, keepdim=True)
        return _SCALE * (pictures @ self.prompts.T - best_rivals)


class ConceptDetector(Supervised):
    """Trains `network`, any module from pictures to (B, C) concept logits; by default zero-shot SigLIP for `classes`.

    `val/score` is the official score, if the Trainer's LifelogDataModule has a truth. `loss(logits, labels)` replaces
    the binary cross-entropy.
    """

    benchmark, method = LMRT2018, Method()
    pipeline_class: ClassVar[type[Any]] = ConceptPipeline
    any_task = True  # Whether the task follows the data; a baseline has its own.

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
        super().__init__(
            ZeroShot(classes) if network is None else network, lr, weight_decay, loss, optimizer
        )
        self.classes = list(map(name_of, classes))
        self.save_plain_hyperparameters(classes=self.classes)

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Return the binary cross-entropy, or your loss."""
        if self.loss:
            return self.loss(outputs, batch["label"])
        return F.binary_cross_entropy_with_logits(
            outputs, batch["label"].to(outputs), reduction="none"
        ).mean(1)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the probability of each concept."""
        return outputs.sigmoid()

    def score(self, gathered: Gathered) -> float | None:
        """Return what the run of these probabilities would score."""
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, LifelogDataModule) or len(gathered["probabilities"]) != len(
            data.collection.ids
        ):
            return None
        pipeline = self.pipeline_class(self)
        items = pipeline.items_of(data)
        search, rule = (
            pipeline.search(items, gathered["probabilities"]),
            RULES[items.benchmark.name],
        )
        return fmean(
            rule.score_topic(search, topic, self.method, data.truth[topic.number])
            for topic in search.topics
        )

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if (
            isinstance(data := getattr(self.trainer, "datamodule", None), LifelogDataModule)
            and self.any_task
        ):
            self.benchmark = BENCHMARKS[data.task]

    def on_load_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().on_load_checkpoint(checkpoint)
        if isinstance(self.network, ZeroShot):
            checkpoint["state_dict"].pop(
                "network.background", None
            )  # Constant, but a checkpoint may hold it.

    def datamodule(self, data: PathLike, *, task: str | None = None, **options: Any) -> DataModule:
        """Return the DataModule for `task`: by default the model's own, or that of the data that it was fitted on."""
        if task and (task not in BENCHMARKS or (not self.any_task and task != self.benchmark.name)):
            raise InputError(
                f"task must be {' or '.join(BENCHMARKS) if self.any_task else self.benchmark.name}"
            )
        module = super().datamodule(data, **options)
        module.items.benchmark = BENCHMARKS[task or self.benchmark.name]
        return module
