"""The baseline's settings and options."""

from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.datasets.benchmark import Option
from firstrun.models import rooms
from firstrun.models.baseline import Baseline


@dataclass(frozen=True)
class RoomSettings(ImageSettings):
    method: str = setting("network", "a network, or the organisers' histograms and SVMs", choices=("network", "svm"))
    inputs: str = setting("both", "what the model looks at", choices=("both", "photo", "depth"))
    depth_backbone: str = setting("hf:facebook/dinov2-small", "the backbone that looks at depth", scope="decision")
    depth_size: int = setting(224, "side of the depth backbone's input, in pixels", least=16, most=2048)
    name_prior: bool = setting(True, "with an image-text backbone, also match photos to the labels' names")
    visio_name: str = setting(
        "VisioConference", "that room's spelling in the run; or VisioConferene or Videoconference", scope="decision"
    )


BASELINE = Baseline(
    settings=RoomSettings,
    pipeline=lambda: rooms.pipeline,
    report=lambda: rooms.report,
    options=(
        Option("validation", ("train",), "a folder, or its .mat, whose labelled test frames calibrate the model"),
    ),
)
