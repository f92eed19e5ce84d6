"""The baseline's settings and options."""

from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.datasets.benchmark import Option
from firstrun.models import plants
from firstrun.models.baseline import Baseline

RULES = ("product", "mean", "max", "attention")


@dataclass(frozen=True)
class PlantSettings(ImageSettings):
    rule: str = setting(
        "auto", "how photos are fused; auto asks validation", scope="decision", choices=("auto", *RULES)
    )
    vote_weights: bool = setting(False, "weigh each training photo by its quality vote")
    least_vote: float = setting(0.0, "leave out training photos voted below this", most=5)
    top: int = setting(500, "species listed for each query", scope="decision", least=1, most=500)


BASELINE = Baseline(
    settings=PlantSettings,
    pipeline=lambda: plants.pipeline,
    report=lambda: plants.report,
    options=(
        Option("validation", ("train",), "a labelled folder that calibrates the model and picks the rule"),
        Option("like", ("train",), "a test folder whose observation sizes and views validation copies"),
    ),
)
