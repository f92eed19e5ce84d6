"""The baseline's settings."""

import re
from dataclasses import dataclass

from firstrun.config import ImageSettings, setting
from firstrun.errors import InputError, quoted

RULES = ("product", "mean", "max")  # Kittler et al. 1998, "On combining classifiers".
_RULE_CHOICES = ("auto", *RULES, "attention")  # Only models of format 3 or earlier have the last.
MOST_TILES, POOLS = 400, ("max", "mean", "all")
LIST_KEYS = ("pool", "visits", "visit_pool", "threshold", "top")  # Of PlotSettings: those that need no network.


@dataclass(frozen=True)
class PlantSettings(ImageSettings):
    method: str = setting("heads", "calibrated heads, or the plain recipe", choices=("heads", "plain"))
    layers: int | None = setting(  # type: ignore[assignment]
        None, "last layers of a vision transformer that make the features; unset, 4 if pretrained", least=1, most=12
    )
    lda: bool | None = setting(None, "shrinkage LDA, or else a trained head; unset, LDA if the backbone is pretrained")
    crop: bool = setting(False, "look at each photo's central square, and not at the whole of it, squeezed")
    views: bool = setting(True, "use each photo's view tag as evidence", scope="decision")
    rule: str = setting("auto", "how photos are fused; auto asks validation", scope="decision", choices=_RULE_CHOICES)
    vote_weights: bool = setting(False, "weigh each training photo by its quality vote")
    least_vote: float = setting(0.0, "leave out training photos voted below this", most=5)
    top: int = setting(500, "species listed for each query", scope="decision", least=1, most=500)

    def __post_init__(self) -> None:
        # Both gain with pretrained features, and lose with Fisher vectors or an untrained network.
        pretrained = self.pretrained and self.backbone not in ("tiny", "fisher")
        for key, usual in {"layers": 4 if pretrained else 1, "lda": pretrained}.items():
            if getattr(self, key) is None:
                object.__setattr__(self, key, usual)

    def unused_keys(self) -> set[str]:
        unused = {"lda", "views", "vote_weights"} if self.method == "plain" else set()
        if self.method == "plain" or self.lda:
            unused |= {"head_epochs"} | (set() if self.finetune else {"epochs", "lr"})
        return super().unused_keys() | unused


@dataclass(frozen=True)
class PlotSettings(ImageSettings):
    grids: str = setting("1", "tiles along a side, for each scale, as 4,5,6; 1 is the whole photo", scope="decision")
    tiling: str = setting(
        "whole", "cut the whole photo, or its central square", scope="decision", choices=("whole", "square")
    )
    jpeg_quality: int = setting(0, "of the tiles' JPEG round trip; 0 for none", scope="decision", most=100)
    temperature: float = setting(1.0, "divides each tile's logits", scope="decision", least=0.01, most=100)
    pool: str = setting(
        "max", "over each grid's tiles; all is the maximum over all grids", scope="decision", choices=POOLS
    )
    visits: float = setting(0.0, "weight of all of a plot's visits, beside the photo's own", scope="decision", most=1)
    visit_pool: str = setting("mean", "over a plot's visits", scope="decision", choices=("mean", "max"))
    threshold: float | None = setting(
        None, "list the species above this; unset, the list with the best expected F1", scope="decision", most=1
    )
    top: int | None = setting(None, "the most species in a list", scope="decision", least=1)

    def __post_init__(self) -> None:
        listed = re.fullmatch(r"[\[(]?([1-9][0-9]?[, ]+)*[1-9][0-9]?,?[\])]?", self.grids)
        if not listed or sum(side**2 for side in self.grid_sides) > MOST_TILES:
            wanted = f"whole numbers, as in 4,5,6, that make at most {MOST_TILES} tiles"
            raise InputError(f"grids must be {wanted}, not {quoted(self.grids)}")

    @property
    def grid_sides(self) -> tuple[int, ...]:
        return tuple(sorted({int(side) for side in re.findall("[0-9]+", self.grids)}))

    def unused_keys(self) -> set[str]:
        unused = {"pool"} if self.grid_sides == (1,) else set()
        unused |= set() if self.visits else {"visit_pool"}
        return super().unused_keys() | unused | (set() if self.finetune else {"refit"})
