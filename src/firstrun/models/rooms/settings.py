"""The baseline's settings."""

from dataclasses import dataclass

from firstrun.config import ImageSettings, setting


@dataclass(frozen=True)
class RoomSettings(ImageSettings):
    method: str = setting(
        "network", "a network, the plain recipe, or the organisers' SVMs", choices=("network", "plain", "svm")
    )
    inputs: str = setting("both", "what the model looks at", choices=("both", "photo", "depth"))
    depth_backbone: str = setting("hf:facebook/dinov2-small", "the backbone that looks at depth", scope="decision")
    depth_size: int = setting(224, "side of the depth backbone's input, in pixels", least=16, most=2048)
    depth_unit: str = setting(
        "auto", "auto is m for a PCD and mm for a PNG", scope="decision", choices=("auto", "m", "mm")
    )
    name_prior: bool = setting(True, "with an image-text backbone, also match photos to the labels' names")
    visio_name: str = setting(
        "VisioConference", "that room's spelling in the run; or VisioConferene or Videoconference", scope="decision"
    )

    def unused_keys(self) -> set[str]:
        unused = super().unused_keys()
        if self.method == "svm":
            return unused | {
                "backbone",
                "image_size",
                "epochs",
                "lr",
                "finetune",
                "tta",
                "folds",
                "layers",
                "name_prior",
                "depth_backbone",
                "depth_size",
            }
        unused |= {"depth_backbone", "depth_size", "depth_unit"} if self.inputs == "photo" else set()
        unused |= {"backbone", "image_size", "name_prior"} if self.inputs == "depth" else set()
        return unused | ({"epochs", "lr", "name_prior"} if self.method == "plain" and not self.finetune else set())
