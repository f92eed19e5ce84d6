"""The baseline's settings and options."""

from dataclasses import dataclass

from firstrun.baseline import Baseline
from firstrun.config import ImageSettings, setting
from firstrun.datasets.benchmark import Option
from firstrun.models import plants

RULES = ("product", "mean", "max", "attention")


@dataclass(frozen=True)
class PlantSettings(ImageSettings):
    method: str = setting("heads", "calibrated heads, or the plain recipe", choices=("heads", "plain"))
    lda: bool = setting(False, "project the features by shrinkage LDA in front of the heads")
    views: bool = setting(True, "use each photo's view tag as evidence", scope="decision")
    rule: str = setting(
        "auto", "how photos are fused; auto asks validation", scope="decision", choices=("auto", *RULES)
    )
    vote_weights: bool = setting(False, "weigh each training photo by its quality vote")
    least_vote: float = setting(0.0, "leave out training photos voted below this", most=5)
    top: int = setting(500, "species listed for each query", scope="decision", least=1, most=500)

    def idle(self) -> set[str]:
        unused = {"lda", "views", "vote_weights", "head_epochs"} | (set() if self.finetune else {"epochs", "lr"})
        return super().idle() | (unused if self.method == "plain" else set())


BASELINE = Baseline(
    settings=PlantSettings,
    pipeline=lambda: plants.pipeline,
    identifies=lambda: plants.pipeline,
    report=lambda: plants.report,
    options=(
        Option("validation", ("train",), "a labelled folder that calibrates the model and picks the rule"),
        Option("like", ("train",), "a test folder whose observation sizes and views validation copies"),
    ),
)
