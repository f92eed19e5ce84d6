"""Running a baseline on a few pictures at once, past the cache, as `identify` and `Tracker` do.

The decoders and the module are those of `predict`, so the answers are too.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from firstrun.engine import devices
from firstrun.engine.feed import as_tensor
from firstrun.engine.precision import true_float32, tuned_convolutions
from firstrun.errors import InputError, quoted
from firstrun.io.tables import as_number
from firstrun.media.decoder import Decoder
from firstrun.media.given import Picture
from firstrun.models.common.filtering import RoomFilter

if TYPE_CHECKING:
    from firstrun.models.common.baseline import Baseline

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx and cy, in the photo's pixels.


@dataclass(frozen=True)
class Query:
    """How `identify` was asked.

    Attributes:
        is_live: the model was loaded already, or a picture is in memory. Nothing is then printed
            or written.
        room_filter: tracks the room from one call to the next.
        depth_unit: takes the place of the model's.
    """

    is_live: bool = True
    room_filter: RoomFilter | None = None
    intrinsics: Intrinsics | None = None
    depth_unit: str | None = None

    def tracked(self, rooms: np.ndarray) -> np.ndarray:
        """Return one frame's (rooms,) probabilities, filtered over time if that was asked for."""
        return self.room_filter.update(rooms) if self.room_filter else rooms


def read_intrinsics(given: str | Sequence[float] | None) -> Intrinsics | None:
    """Return fx, fy, cx and cy, from four numbers or from text such as "585,585,320,240"."""
    if given is None:
        return None
    words = given.strip("()[]").split(",") if isinstance(given, str) else np.ravel(given)
    numbers = [as_number(str(word)) or 0 for word in words]
    if len(numbers) != 4 or min(numbers) <= 0:
        raise InputError(
            f"intrinsics must be fx,fy,cx,cy in pixels, as in 585,585,320,240, not {quoted(given)}"
        )
    fx, fy, cx, cy = numbers
    return fx, fy, cx, cy


def pixels_of(pictures: Sequence[Picture], decoder: Decoder, device: Any) -> Tensor:
    """Return a batch of pictures as the cache would hold them, on the device."""
    arrays = [decoder.decode(picture) for picture in pictures]
    return as_tensor(np.stack(arrays)).to(device)


@contextmanager
def inferring(model: "Baseline") -> Iterator[None]:
    """Run a model where it is, in eval mode and without gradients or TF32, for the while."""
    convolutions = tuned_convolutions() if model.device.type == "cuda" else nullcontext()
    with devices.evaluating(model), torch.no_grad(), true_float32(), convolutions:
        yield


@contextmanager
def as_configured(model: "Baseline") -> Iterator[None]:
    """Give a model the device and the precision of its settings, for the while."""
    with devices.running(model.settings, alone=True) as runtime, ExitStack() as stack:
        stack.enter_context(runtime.hosting(model.load_weights()))
        for branch in model.branches.values():
            stack.enter_context(runtime.accelerating(branch.backbone))
        yield
