"""The baseline's settings and options."""

from dataclasses import dataclass

from firstrun.baseline import Baseline
from firstrun.config import ImageSettings, setting
from firstrun.datasets.benchmark import Option
from firstrun.models import places


@dataclass(frozen=True)
class PlaceSettings(ImageSettings):
    tta: int = setting(1, "always 1: other views would move the regions that are matched", least=1, most=1)
    method: str = setting("memory", "a memory of regions, or the plain recipe", choices=("memory", "plain"))
    relight: int = setting(1, "harshly changed copies of each training frame in the memory", most=3)
    boundary: float = setting(
        0.24, "familiarity, from 0 (unknown) to 1 (as trained), below which a room is UK", scope="decision", most=1
    )
    unknown_share: float = setting(
        0.2, "share of test frames expected in unknown rooms", scope="decision", least=0.001, most=0.9
    )

    def idle(self) -> set[str]:
        unused = {"folds", "head_epochs", "keep_frozen"} | (set() if self.finetune else {"epochs", "lr"})
        return super().idle() | unused | ({"relight", "boundary", "unknown_share"} if self.method == "plain" else set())


BASELINE = Baseline(
    settings=PlaceSettings,
    pipeline=lambda: places.pipeline,
    report=lambda: places.report,
    options=(Option("validation", ("train",), "a labelled sequence that calibrates the model"),),
    several_folders=True,
)
