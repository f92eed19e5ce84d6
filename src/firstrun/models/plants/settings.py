"""The baseline's settings and options."""

import re
from dataclasses import dataclass

from firstrun.baseline import Baseline
from firstrun.config import ImageSettings, setting
from firstrun.datasets.benchmark import Option
from firstrun.errors import InputError, quoted
from firstrun.models import plants

RULES = ("product", "mean", "max", "attention")
MOST_TILES = 400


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


@dataclass(frozen=True)
class PlotSettings(ImageSettings):
    grids: str = setting("1", "tiles along a side, for each scale, as 4,5,6; 1 is the whole photo", scope="decision")
    jpeg_quality: int = setting(0, "of each tile's JPEG round trip; 0 for none", scope="decision", most=100)
    temperature: float = setting(1.0, "divides each tile's logits", scope="decision", least=0.01, most=100)
    pool: str = setting("max", "over the tiles of a grid", scope="decision", choices=("max", "mean"))
    visits: float = setting(0.0, "weight of the mean over a plot's visits; 0 for none", scope="decision", most=1)

    def __post_init__(self) -> None:
        listed = re.fullmatch(r"[\[(]?([1-9][0-9]?[, ]+)*[1-9][0-9]?,?[\])]?", self.grids)
        if not listed or sum(side**2 for side in self.grid_sides) > MOST_TILES:
            wanted = f"whole numbers, as in 4,5,6, that make at most {MOST_TILES} tiles"
            raise InputError(f"grids must be {wanted}, not {quoted(self.grids)}")

    @property
    def grid_sides(self) -> tuple[int, ...]:
        return tuple(sorted({int(side) for side in re.findall("[0-9]+", self.grids)}))

    def idle(self) -> set[str]:
        unused = {"pool"} if self.grid_sides == (1,) else set()
        return super().idle() | unused | (set() if self.finetune else {"refit"})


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

PLOTS = Baseline(
    settings=PlotSettings,
    pipeline=lambda: plants.plot_pipeline,
    identifies=lambda: plants.plot_pipeline,
    adopts=lambda: plants.published,
    report=lambda: plants.plot_report,
)
