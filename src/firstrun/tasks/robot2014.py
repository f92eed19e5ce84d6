from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.tasks import Option, Task


@dataclass(frozen=True)
class Robot2014Settings(ImageSettings):
    method: str = setting("network", "a network, or the organisers' histograms and SVMs", choices=("network", "svm"))
    inputs: str = setting("both", "what the model looks at", choices=("both", "photo", "depth"))
    depth_backbone: str = setting("hf:facebook/dinov2-small", "the backbone that looks at depth", scope="decision")
    depth_size: int = setting(224, "side of the depth backbone's input, in pixels", least=16, most=2048)
    name_prior: bool = setting(True, "with an image-text backbone, also match photos to the labels' names")
    visio_name: str = setting(
        "VisioConference", "that room's spelling in the run; or VisioConferene or Videoconference", scope="decision"
    )


TASK = Task(
    name="robot2014",
    title="Robot Vision 2014: the room and the objects in each Kinect frame",
    settings=Robot2014Settings,
    run_files=(".results",),
    headline="total",
    unit="frame",
    official_format=True,
    options=(
        Option("labels", ("train", "predict", "check", "inspect", "report"), "the .mat, if the folder has several"),
        Option("validation", ("train",), "a folder, or its .mat, whose labelled test frames calibrate the model"),
    ),
    published={"score": {"NUDT": 4430.25, "UFMS": 1738.75, "Organisers' baseline": 253.75, "AEGEAN": -1400}},
)
