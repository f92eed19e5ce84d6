"""The editions of this benchmark."""

from firstrun.datasets import lifelog
from firstrun.datasets.benchmark import SCORING, Benchmark, Option

_TOPICS = Option("topics", ("train", "predict", "check", "inspect", "write-run"), "the topics, as XML or YAML")

ADLT2018 = Benchmark(
    name="adlt2018",
    title="ImageCLEFlifelog 2018 ADLT: how often, and for how long, an activity took place",
    run_files=(".csv",),
    headline="score",
    unit="topic",
    official_format=True,
    records=lambda: lifelog.records,
    runs=lambda: lifelog.adlt_runs,
    scoring=lambda: lifelog.adlt_scoring,
    demo=lambda: lifelog.adlt_demo,
    options=(_TOPICS,),
    published={"score": {"CIE@UTB": 0.556}},
)
LMRT2018 = Benchmark(
    name="lmrt2018",
    title="ImageCLEFlifelog 2018 LMRT: find the moments that a sentence describes",
    run_files=(".csv",),
    headline="F1@10",
    unit="topic",
    official_format=True,
    records=lambda: lifelog.records,
    runs=lambda: lifelog.lmrt_runs,
    scoring=lambda: lifelog.lmrt_scoring,
    demo=lambda: lifelog.lmrt_demo,
    options=(_TOPICS, Option("clusters", SCORING, "the list of clusters, if some have no picture in the truth")),
)
