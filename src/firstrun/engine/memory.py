"""Fitting a fine-tuning into a GPU. The weights, the optimiser and the activations come first, and the pixels last."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from firstrun.config import ImageSettings
from firstrun.errors import InputError

GIB = 1 << 30
# Set, not measured: room for CUDA's context and kernels' workspace, and a factor for the allocator's fragments.
OVERHEAD, SLACK = 1.0 * GIB, 1.15


@dataclass(frozen=True)
class Plan:
    """`batch` items at a time on each device, `accumulate` times for one step. Sizes are estimates, in bytes."""

    batch: int
    accumulate: int
    checkpointing: bool
    needed: float = 0.0
    for_pixels: float = math.inf


def _saved_bytes(network: Any, shapes: Mapping[str, tuple[tuple[int, ...], torch.dtype]], items: int) -> int:
    """What a forward pass keeps for the backward pass. Fake tensors have sizes but no data, so this costs nothing."""
    storages = {}

    def keep(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            storages[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        return tensor

    with FakeTensorMode(), torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        weights = {name: torch.nn.Parameter(torch.empty(p.shape)) for name, p in network.named_parameters()}
        buffers = {name: torch.empty(b.shape, dtype=b.dtype) for name, b in network.named_buffers()}
        inputs = {name: torch.empty((items, *shape), dtype=dtype) for name, (shape, dtype) in shapes.items()}
        torch.func.functional_call(network, weights | buffers, kwargs=inputs)
    own = {parameter.untyped_storage() for parameter in weights.values()}
    return sum(size for storage, size in storages.items() if storage not in own)


def _step(settings: ImageSettings, world: int, most: int) -> tuple[int, int]:
    """The items at a time, at most `most`, and how many such batches make a step."""
    each = math.ceil(settings.total_batch / world) if settings.total_batch else settings.batch_size
    least_parts = math.ceil(each / min(most, settings.batch_size))
    parts = next((n for n in range(least_parts, 2 * least_parts + 1) if each % n == 0), least_parts)
    return math.ceil(each / parts), parts


def plan(
    network: Any,
    shapes: Mapping[str, tuple[tuple[int, ...], torch.dtype]],
    settings: ImageSettings,
    world: int,
    memory: float | None,
) -> Plan:
    """For a device with so many free bytes, or None for a CPU.

    `network` is a module with `set_checkpointing(on)`. `shapes` describes one item, for each argument of its `forward`.
    """
    wanted, parts = _step(settings, world, settings.batch_size)
    if memory is None:
        return Plan(wanted, parts, bool(settings.checkpointing))
    # Weights, gradients and Adam's two moments; the average; and DDP's buckets.
    copies = 4 + bool(settings.averaging) + (world > 1)
    weights = copies * 4 * sum(parameter.numel() for parameter in network.parameters())
    network.train()
    network.set_checkpointing(False)
    two, three = (_saved_bytes(network, shapes, items) for items in (2, 3))
    fixed, per_item = OVERHEAD + weights + 3 * two - 2 * three, SLACK * (three - two)
    # Checkpointing repeats the forward pass, so it is used only if batches would otherwise be too small to be quick.
    checkpointing = settings.checkpointing
    if checkpointing is None:
        checkpointing = (memory - fixed) / per_item < min(wanted, 4)
    if checkpointing:
        network.set_checkpointing(True)
        kept = _saved_bytes(network, shapes, 3) - _saved_bytes(network, shapes, 2)
        per_item = min(per_item, SLACK * kept + per_item / 8)  # One block at a time is computed again.
    most = int((memory - fixed) / per_item)
    if most < 1:
        need = f"about {(fixed + per_item) / GIB:.1f} GiB, and the GPU has {memory / GIB:.1f} GiB free"
        raise InputError(f"tuning needs {need}; choose a smaller backbone or image_size, or averaging=0")
    batch, accumulate = _step(settings, world, most)
    needed = fixed + batch * per_item
    return Plan(batch, accumulate, checkpointing, needed, 0.8 * (memory - needed))
