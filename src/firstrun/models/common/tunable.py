"""The network that fine-tuning trains: backbones with linear heads, behind random augmentation."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstrun.config import TuningSettings
from firstrun.engine import memory
from firstrun.engine.devices import Runtime
from firstrun.models.common.augment import DRAWS, random_colour, random_geometry
from firstrun.models.common.encoders import PhotoEncoder, stored_size

HEAD_LR_DIVISOR = 10  # These heads learn at the setting `lr` divided by this.


class Tunable(nn.Module):
    """Each input has its own backbone, head and loss, so that depth cannot disturb the photo's.

    The heads only guide the tuning. The baseline's own are fitted afterwards, on the new features.

    Args:
        encoders: by input, photo or depth. Their backbones are trained in place.
        outputs: the number of logits.
        augment: the strength of the augmentation; 0 for none.
    """

    def __init__(self, encoders: Mapping[str, PhotoEncoder], outputs: int, augment: float) -> None:
        super().__init__()
        self.encoders: Any = nn.ModuleDict(dict(encoders))
        self.heads: Any = nn.ModuleDict()
        for name, encoder in encoders.items():
            self.heads[name] = nn.Linear(encoder.width, outputs)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)  # A random head's gradients would damage pretrained features.
        self.augment = augment
        # The next batch's (B, DRAWS) random numbers, if they are not to be drawn afresh.
        self.draws: Tensor | None = None

    def changes(self, stored: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Return a random geometry and colour for each item, while training."""
        if not self.training or not self.augment:
            return None, None
        draws = self.draws
        if draws is None:
            draws = torch.rand(len(stored), DRAWS, device=stored.device)
        return random_geometry(draws, self.augment), random_colour(draws, self.augment)

    def forward(self, photo: Tensor | None = None, depth: Tensor | None = None) -> Tensor:
        """Return (B, outputs) logits; or with both inputs, (B, 2, outputs).

        Args:
            photo: (B, H, W, 3), as the cache stores it.
            depth: (B, H, W, 1), likewise.
        """
        inputs = {}
        if photo is not None:
            inputs["photo"] = photo
        if depth is not None:
            inputs["depth"] = depth
        geometry, colour = self.changes(next(iter(inputs.values())))  # The same for both inputs.

        logits = []
        for name, encoder in self.encoders.items():
            features = encoder(inputs[name], geometry, colour)  # (B, D)
            blocks = features.split(encoder.backbone.blocks, dim=1)
            normed = [F.layer_norm(block, block.shape[1:]) for block in blocks]
            logits.append(self.heads[name](torch.cat(normed, dim=1)))
        return torch.stack(logits, dim=1).squeeze(1)

    def parameter_groups(self, settings: TuningSettings) -> list[dict[str, Any]]:
        """Return AdamW's groups.

        Each earlier layer learns more slowly (layer-wise decay, Clark et al. 2020), and biases and
        norms have no weight decay.
        """
        # One group for each (rate, decay), since the optimiser launches its kernels for each group.
        by_values = {(settings.lr / HEAD_LR_DIVISOR, 0.0): list(self.heads.parameters())}
        for encoder in self.encoders.values():
            for layers_above, parameters in enumerate(reversed(_layers(encoder))):
                rate = settings.backbone_lr * settings.layer_decay**layers_above
                matrices = [parameter for parameter in parameters if _is_matrix(parameter)]
                others = [parameter for parameter in parameters if not _is_matrix(parameter)]
                by_values.setdefault((rate, settings.weight_decay), []).extend(matrices)
                by_values.setdefault((rate, 0.0), []).extend(others)

        groups = []
        for (rate, decay), parameters in by_values.items():
            if parameters:
                groups.append({"params": parameters, "lr": rate, "weight_decay": decay})
        return groups

    # On a device.

    def set_checkpointing(self, on: bool) -> None:
        """Turn gradient checkpointing on or off, for the backbones that have it."""
        for encoder in self.encoders.values():
            encoder.backbone.set_checkpointing(on)

    @contextmanager
    def accelerated(self, runtime: Runtime) -> Iterator[None]:
        """Put the network on the device for the while, with its backbones in tuning's precision."""
        with runtime.hosting(self), ExitStack() as stack:
            for encoder in self.encoders.values():
                stack.enter_context(runtime.accelerating(encoder.backbone, tuning=True))
            yield

    def plan(self, runtime: Runtime, settings: TuningSettings) -> memory.Plan:
        """Find batches that fit on the device, and turn checkpointing on if they need it."""

        def trial_loss(candidate: memory.Plan) -> Tensor:
            self.set_checkpointing(candidate.checkpointing)
            return self(**self._blank_inputs(candidate.batch, runtime.device)).sum()

        # Each size that is tried would be compiled anew, and compiled code needs no more memory.
        uncompiled = replace(runtime, settings=replace(settings, compile=False))
        with self.accelerated(uncompiled):
            plan = memory.plan(runtime, settings, self, trial_loss)
        self.set_checkpointing(plan.checkpointing)
        return plan

    def _blank_inputs(self, count: int, device: torch.device) -> dict[str, Tensor]:
        inputs = {}
        for name, encoder in self.encoders.items():
            side = stored_size(encoder.backbone.size, finetune=True)
            if name == "photo":
                inputs[name] = torch.ones((count, side, side, 3), dtype=torch.uint8, device=device)
            else:
                inputs[name] = torch.ones((count, side, side, 1), dtype=torch.int16, device=device)
        return inputs


def _is_matrix(parameter: nn.Parameter) -> bool:
    """Return False for biases and norms, and for tokens and position embeddings."""
    return parameter.ndim > 1 and parameter.shape[0] > 1


def _layers(encoder: nn.Module) -> list[list[nn.Parameter]]:
    """Group the parameters into layers, in the order of the forward pass."""
    layers: list[list[nn.Parameter]] = []
    previous_layer = None
    for name, parameter in encoder.named_parameters():
        # In any library, a layer is a numbered block: the name up to its first ".NUMBER.".
        block = re.match(r".*?\.\d+\.", name)
        layer = block[0] if block else ""
        if layer != previous_layer:
            layers.append([])
            previous_layer = layer
        layers[-1].append(parameter)
    return layers
