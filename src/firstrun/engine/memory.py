"""Fitting a fine-tuning into a GPU, by trying real steps.

An optimiser's step has the same items on every card. A smaller card takes them in smaller batches
and adds up their gradients; if that is not enough, it also uses gradient checkpointing.
"""

import gc
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from firstrun.config import TuningSettings
from firstrun.engine.devices import Runtime, is_out_of_memory
from firstrun.errors import InputError

# Below this batch, checkpointing is tried: repeating the forward pass costs less than idling.
SMALLEST_QUICK_BATCH = 4
PIXELS_SHARE = 0.8  # Of the memory that a step leaves free, for the training pixels.
# A step must leave this share of the card's memory free. Under WSL and Windows a full card raises
# nothing: it spills into host memory, and is many times slower. Set, not measured.
MARGIN_SHARE = 0.06


@dataclass(frozen=True)
class Plan:
    """How each device takes its part of an optimiser's step."""

    step: int  # Items in the step.
    batch: int  # The most that go through the network at once.
    checkpointing: bool
    for_pixels: float = math.inf  # The bytes that are left for the training pixels.

    @property
    def accumulate(self) -> int:
        """The number of batches whose gradients are added up."""
        return math.ceil(self.step / self.batch)


def plan(
    runtime: Runtime, settings: TuningSettings, network: nn.Module, loss: Callable[[Plan], Tensor]
) -> Plan:
    """Return the quickest plan that fits on the card of every process.

    Args:
        network: it is moved to the card, and its weights stay as they are.
        loss: runs one batch of a plan through the network.
    """
    step = settings.batch_size
    if settings.total_batch:
        step = math.ceil(settings.total_batch / runtime.world)
    if runtime.device.type != "cuda":
        return next(_candidates(settings, step))

    weight_copies = 2  # Adam's moments.
    if settings.averaging:
        weight_copies += 1
    if runtime.world > 1:
        weight_copies += 1  # DDP's buckets.

    network.to(runtime.device).train()
    for candidate in _candidates(settings, step):
        free = _free_after_step(network, partial(loss, candidate), weight_copies, runtime.device)
        gc.collect()
        torch.cuda.empty_cache()
        if runtime.world > 1:
            everywhere = torch.tensor(float(free), device=runtime.device)
            torch.distributed.all_reduce(everywhere, torch.distributed.ReduceOp.MIN)
            free = float(everywhere)
        if free >= 0:
            return replace(candidate, for_pixels=PIXELS_SHARE * free)
    raise InputError(
        "not even one item fits on the GPU; choose a smaller backbone or image_size, or averaging=0"
    )


def _candidates(settings: TuningSettings, step: int) -> Iterator[Plan]:
    """Yield the plans to try, quickest first."""
    largest = min(step, settings.batch_size)
    if settings.checkpointing is None:
        yield from _halvings(step, largest, min(largest, SMALLEST_QUICK_BATCH), False)
        yield from _halvings(step, largest, 1, True)
    else:
        yield from _halvings(step, largest, 1, settings.checkpointing)


def _halvings(step: int, batch: int, smallest: int, checkpointing: bool) -> Iterator[Plan]:
    while batch >= smallest:
        yield Plan(step, batch, checkpointing)
        batch //= 2


def _free_after_step(
    network: nn.Module, loss: Callable[[], Tensor], weight_copies: int, device: torch.device
) -> float:
    """Run a trial step, and return the bytes that it leaves free beyond the margin.

    The result is negative if the step does not fit. The network stays as it was.
    """
    free_before, total = torch.cuda.mem_get_info(device)
    reserved_before = torch.cuda.memory_reserved(device)
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    try:
        with torch.random.fork_rng([device]):
            ballast: list[Tensor] = []  # It stands for the copies of the weights in a real step.
            for parameter in network.parameters():
                ballast.extend(torch.empty_like(parameter) for _ in range(weight_copies))
            # The second pass runs beside the first one's gradients, as in accumulation.
            loss().backward()
            loss().backward()
        del ballast

        # The allocator still holds the step's peak. A driver that spills may not count it all, so
        # both are asked.
        free_by_driver, _ = torch.cuda.mem_get_info(device)
        free_by_allocator = free_before - (torch.cuda.memory_reserved(device) - reserved_before)
        return min(free_by_driver, free_by_allocator) - MARGIN_SHARE * total
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return -1
    finally:
        network.zero_grad()
        for name, buffer in buffers.items():  # Batch normalisation has counted the trial's batches.
            network.get_buffer(name).copy_(buffer)
