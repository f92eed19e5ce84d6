"""A picture's embedding."""

from torch import Tensor

from firstrun.models.encoders import PhotoEncoder


class PictureEncoder(PhotoEncoder):
    """Of an image-text model it keeps only the block that lies in the space of the text."""

    version = 2

    @property
    def blocks(self) -> list[int]:
        return self.backbone.blocks[:1] if self.backbone.reads_text else self.backbone.blocks

    @property
    def width(self) -> int:
        return sum(self.blocks)

    def forward(self, stored: Tensor, geometry: Tensor | None = None, colour: Tensor | None = None) -> Tensor:
        return super().forward(stored, geometry, colour)[:, : self.width]
