from firstrun.tasks import Task
from firstrun.tasks.lifelog2018 import OPTIONS, SHARES, LifelogSettings

TASK = Task(
    name="adlt2018",
    title="ImageCLEFlifelog 2018 ADLT: how often, and for how long, an activity took place",
    settings=LifelogSettings,
    run_files=(".csv",),
    headline="score",
    unit="topic",
    official_format=True,
    needs_training=False,
    options=OPTIONS,
    shares=SHARES,
    published={"score": {"CIE@UTB": 0.556}},
)
