"""The editions of this benchmark."""

import os
from collections.abc import Iterable
from pathlib import Path

from firstrun.datasets import lifelog
from firstrun.datasets.benchmark import SCORING, Benchmark, Option
from firstrun.errors import InputError
from firstrun.io.files import MB, folded, read_text

MAX_CONCEPTS = 1000


def _concept_names(given: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    if isinstance(given, os.PathLike) or (
        isinstance(given, str) and given.lower().endswith(".txt")
    ):
        given = read_text(Path(given), MB).splitlines()
    names = given.split(",") if isinstance(given, str) else given
    distinct = list(dict.fromkeys(filter(None, map(folded, names))))
    if not 1 <= len(distinct) <= MAX_CONCEPTS:
        raise InputError(f"--detect takes from 1 to {MAX_CONCEPTS} concepts, not {len(distinct)}")
    return distinct


_OPTIONS = (
    Option(
        "topics",
        ("train", "predict", "check", "inspect", "write-run"),
        "the topics, as XML or YAML",
    ),
    Option("query", ("predict",), "answer this one question in the terminal", "TEXT", str),
    Option(
        "concepts",
        ("train", "predict"),
        "a CSV of `image id, concept, confidence`, as more evidence",
    ),
    Option(
        "feedback",
        ("predict",),
        "a CSV of `topic, image id, yes|no`, which moves each topic's query",
    ),
    Option(
        "detect",
        ("predict",),
        "concepts to score in each picture; or a .txt, one a line",
        "A,B,C",
        _concept_names,
    ),
    Option("truth", ("train",), "the answers to the development topics"),
    Option("labels", ("train",), "a CSV of `image id, concept`, to train concept heads on"),
)

ADLT2018 = Benchmark(
    name="adlt2018",
    title="ImageCLEFlifelog 2018 ADLT: how often, and for how long, an activity took place",
    run_files=(".csv",),
    headline="score",
    unit="topic",
    splits=("topic",),
    official_format=True,
    records=lambda: lifelog.records,
    runs=lambda: lifelog.adlt_runs,
    scoring=lambda: lifelog.adlt_scoring,
    make_demo=lambda folder: lifelog.demo.make_adlt(folder),
    options=_OPTIONS,
    published={"score": {"CIE@UTB": 0.556}},
)
LMRT2018 = Benchmark(
    name="lmrt2018",
    title="ImageCLEFlifelog 2018 LMRT: find the moments that a sentence describes",
    run_files=(".csv",),
    headline="F1@10",
    unit="topic",
    splits=("topic",),
    official_format=True,
    records=lambda: lifelog.records,
    runs=lambda: lifelog.lmrt_runs,
    scoring=lambda: lifelog.lmrt_scoring,
    make_demo=lambda folder: lifelog.demo.make_lmrt(folder),
    options=(
        *_OPTIONS,
        Option("clusters", SCORING, "the list of clusters, if some have no picture in the truth"),
    ),
)
