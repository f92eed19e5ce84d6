"""The baseline's settings and options."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from firstrun.baseline import Baseline
from firstrun.config import Settings, setting
from firstrun.datasets.benchmark import Option
from firstrun.errors import InputError
from firstrun.io.files import MB, folded, read_text
from firstrun.models import lifelog

if TYPE_CHECKING:
    from firstrun.models.loading import StoredBackbone

MOST_CONCEPTS = 1000


class LifelogModel(TypedDict):
    """What `train` stores. `fitted` has the rule's values, and is absent in format 1."""

    backbone: "StoredBackbone"
    fitted: NotRequired[dict[str, Any]]
    heads: NotRequired[dict[str, Any]]
    head_names: NotRequired[list[str]]
    validation: NotRequired[dict[str, Any]]


@dataclass(frozen=True)
class LifelogSettings(Settings):
    method: str = setting("full", "the whole method, or the plain recipe", choices=("full", "plain"))
    sharpness: float = setting(
        120.0, "turns a cosine between picture and prompt into a logit", scope="decision", least=1, most=1000
    )
    threshold: float | None = setting(
        None, "probability above which a minute counts; fitted, or 0.5", scope="decision", least=0.001, most=0.999
    )
    switch: float | None = setting(
        None, "chance of a new activity with each picture; fitted, or 0.1", scope="decision", least=1e-6, most=1
    )
    bridge: int | None = setting(
        None, "minutes without the activity that an episode survives; fitted, or 4", scope="decision", most=240
    )

    def idle(self) -> set[str]:
        return {"switch", "bridge", "threshold"} if hasattr(self, "diversity") and self.method == "plain" else set()


@dataclass(frozen=True)
class RetrievalSettings(LifelogSettings):
    diversity: float | None = setting(
        None, "what a new moment is worth, against precision; fitted, or 1", scope="decision", most=100
    )


def _concept_names(given: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    if isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".txt")):
        given = read_text(Path(given), MB).splitlines()
    names = given.split(",") if isinstance(given, str) else given
    distinct = list(dict.fromkeys(filter(None, map(folded, names))))
    if not 1 <= len(distinct) <= MOST_CONCEPTS:
        raise InputError(f"--detect takes from 1 to {MOST_CONCEPTS} concepts, not {len(distinct)}")
    return distinct


_OPTIONS = (
    Option("query", ("predict",), "answer this one question in the terminal", "TEXT", str),
    Option("concepts", ("train", "predict"), "a CSV of `image id, concept, confidence`, as more evidence"),
    Option("detect", ("predict",), "concepts to score in each picture; or a .txt, one a line", "A,B,C", _concept_names),
    Option("truth", ("train",), "the answers to the development topics"),
    Option("labels", ("train",), "a CSV of `image id, concept`, to train concept heads on"),
)
ACTIVITIES = Baseline(
    settings=LifelogSettings,
    pipeline=lambda: lifelog.adlt.PIPELINE,
    report=lambda: lifelog.adlt_report,
    options=_OPTIONS,
    needs_training=False,
)
RETRIEVAL = Baseline(
    settings=RetrievalSettings,
    pipeline=lambda: lifelog.lmrt.PIPELINE,
    report=lambda: lifelog.lmrt_report,
    options=_OPTIONS,
    needs_training=False,
)
