from collections.abc import Iterable
from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.tasks import SCORING, Option, Task


@dataclass(frozen=True)
class Robot2009Settings(ImageSettings):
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
        unused = {"folds", "head_epochs"} | (set() if self.finetune else {"epochs", "lr"})
        return super().idle() | unused | ({"relight", "boundary", "unknown_share"} if self.method == "plain" else set())


def _rooms(names: str | Iterable[str]) -> list[str]:
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)


TASK = Task(
    name="robot2009",
    title="Robot Vision 2009: known and unknown rooms, frame by frame and over time",
    settings=Robot2009Settings,
    run_files=(".results", "_optional.results"),
    headline="total",
    unit="stretch of frames",
    official_format=False,
    several_folders=True,
    options=(
        Option("validation", ("train",), "a labelled sequence that calibrates the model"),
        Option(
            "known_rooms",
            ("check", *SCORING),
            "the training rooms; else the run's own, or IDOL2's",
            "A,B,C",
            _rooms,
        ),
    ),
)
