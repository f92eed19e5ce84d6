"""The baseline of ADLT and LMRT.

SigLIP (Zhai et al. 2023) embeds each picture, and a head from --labels adds its concepts. `evidence.py` sets the
embeddings against each topic's words, `log.py` does the same for place, movement and detected concepts, and
`search.py` joins them into one probability for each minute. `adlt.py` and `lmrt.py` answer.
"""

from collections.abc import Mapping, Sequence
from typing import Self

from torch import Tensor

from firstrun.datasets.benchmark import Benchmark
from firstrun.engine.feed import Batch
from firstrun.errors import InputError
from firstrun.models.common.backbones import Backbone, BackboneSpec
from firstrun.models.common.baseline import Baseline, GivenSettings
from firstrun.models.common.branches import Branch
from firstrun.models.common.heads import Head, HeadSpec
from firstrun.models.common.loading import backbone_of, restore_backbone
from firstrun.models.lifelog.custom import ConceptDetector, picture_branch
from firstrun.models.lifelog.pipeline import BENCHMARKS, LifelogPipeline
from firstrun.models.lifelog.search import method_of
from firstrun.models.lifelog.settings import LifelogSettings, RetrievalSettings


class LifelogBaseline(Baseline, ConceptDetector):
    """The lifelog's baseline. `forward` gives its head's logits for `concepts`; without a head, the embeddings.

    `spellings` has, for each concept, the words that stand for it, with | between. `rule` has values for `Method`.
    """

    settings_class = RetrievalSettings
    pipeline_class = LifelogPipeline
    any_task = False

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
        own = self.typed_settings(settings)
        super().__init__(
            picture_branch(restore_backbone(backbone, own.backbone).load()), concepts or ["none"]
        )
        self.classes, self.spellings = list(concepts), list(spellings or concepts)
        self.head = Head.of(head) if head else None
        self.benchmark, self.method = BENCHMARKS[task], method_of(own, rule)
        names = {"task": task, "concepts": self.classes, "spellings": self.spellings}
        self.save_arguments(
            own, **names, head=self.head.spec if self.head else None, rule=dict(rule or {})
        )

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features) if self.head else features

    def losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        if not self.head:
            raise InputError(
                "this model has no head to tune; train it with --labels, or tune a ConceptDetector"
            )
        return super().losses(outputs, batch)

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return float64, which keeps the order of the surest pictures. Without a head, the embeddings pass."""
        return outputs.cpu().double().sigmoid() if self.head else outputs

    @property
    def reads_text(self) -> bool:
        return self.network.backbone.reads_text and self.network.backbone.spec["pretrained"]

    @classmethod
    def untrained(cls, benchmark: Benchmark, settings: LifelogSettings) -> Self:
        return cls(backbone_of(settings), settings, benchmark.name)

    @classmethod
    def make_branch(cls, backbone: Backbone, settings: LifelogSettings) -> Branch:
        return picture_branch(backbone)
