from dataclasses import dataclass

from firstrun.config import setting
from firstrun.tasks import SCORING, Option, Task
from firstrun.tasks.lifelog2018 import OPTIONS, SHARES, LifelogSettings


@dataclass(frozen=True)
class Lmrt2018Settings(LifelogSettings):
    diversity: float | None = setting(
        None, "what a new moment is worth, against precision; fitted, or 1", scope="decision", most=100
    )


TASK = Task(
    name="lmrt2018",
    title="ImageCLEFlifelog 2018 LMRT: find the moments that a sentence describes",
    settings=Lmrt2018Settings,
    run_files=(".csv",),
    headline="F1@10",
    unit="topic",
    official_format=True,
    needs_training=False,
    options=(*OPTIONS, Option("clusters", SCORING, "the list of clusters, if some have no picture in the truth")),
    shares=SHARES,
)
