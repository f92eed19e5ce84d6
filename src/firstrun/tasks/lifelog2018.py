"""What ADLT and LMRT share."""

from dataclasses import dataclass

from firstrun.config import Settings, setting
from firstrun.tasks import Layer, Option


@dataclass(frozen=True)
class LifelogSettings(Settings):
    sharpness: float = setting(
        120.0, "turns a cosine between picture and prompt into a logit", scope="decision", least=1, most=1000
    )
    threshold: float | None = setting(
        None, "probability above which a picture counts; fitted, or 0.08", scope="decision", least=0.001, most=0.999
    )
    switch: float | None = setting(
        None,
        "chance each minute that an episode starts or ends; fitted, or 0.01",
        scope="decision",
        least=1e-6,
        most=0.5,
    )
    bridge: int | None = setting(
        None, "minutes without pictures that an episode survives; fitted, or 4", scope="decision", most=240
    )


OPTIONS = (
    Option("topics", ("train", "predict", "check", "inspect"), "the topics, as XML or YAML"),
    Option("query", ("predict",), "answer this one question in the terminal", "TEXT", str),
    Option("concepts", ("train", "predict"), "a CSV of `image id, concept, confidence`, as more evidence"),
    Option("truth", ("train",), "the answers to the development topics"),
    Option("labels", ("train",), "a CSV of `image id, concept`, to train concept heads on"),
)
SHARES: dict[Layer, str] = {"datasets": "lifelog2018"}
