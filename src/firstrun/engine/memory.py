"""Fitting a fine-tuning into a GPU, by trying real steps. The step's batch stays the same on every card."""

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

SMALLEST_QUICK_BATCH = (
    4  # Below it, checkpointing is tried: repeating the forward pass costs less than idling.
)
PIXELS_SHARE = 0.8  # Of the memory that a step leaves free, for the training pixels.
# Of the card's memory, a step must leave this much free. Under WSL and Windows a full card raises nothing: it spills
# into host memory, and is many times slower. The margin also covers a desktop, and the libraries' workspaces.
MARGIN_SHARE = 0.06


@dataclass(frozen=True)
class Plan:
    """A step's batches on each device: `step` items, at most `batch` at a time. `for_pixels` bytes are left."""

    step: int
    batch: int
    checkpointing: bool
    for_pixels: float = math.inf

    @property
    def accumulate(self) -> int:
        return math.ceil(self.step / self.batch)


def _candidates(settings: TuningSettings, step: int) -> Iterator[Plan]:
    """Yield the plans to try, quickest first."""
    for checkpointing in (
        [False, True] if settings.checkpointing is None else [settings.checkpointing]
    ):
        batch = min(step, settings.batch_size)
        least = (
            min(batch, SMALLEST_QUICK_BATCH)
            if settings.checkpointing is None and not checkpointing
            else 1
        )
        while batch >= least:
            yield Plan(step, batch, checkpointing)
            batch //= 2


def _free_after_step(
    network: nn.Module, loss: Callable[[], Tensor], copies: int, device: torch.device
) -> float:
    """Run a trial step, and return the bytes that it leaves free beyond the margin; negative if it does not fit.

    The network stays as it was.
    """
    free_before, total = torch.cuda.mem_get_info(device)
    reserved_before = torch.cuda.memory_reserved(device)
    buffers = {name: value.clone() for name, value in network.named_buffers()}
    try:
        with torch.random.fork_rng([device]):
            ballast = [
                torch.empty_like(parameter)
                for parameter in network.parameters()
                for _ in range(copies)
            ]
            for _ in range(
                2
            ):  # The second pass runs beside the first one's gradients, as in accumulation.
                loss().backward()
        del ballast
        # The allocator still holds the step's peak. A driver that spills may not count it all, so both are asked.
        taken = torch.cuda.memory_reserved(device) - reserved_before
        free = min(torch.cuda.mem_get_info(device)[0], free_before - taken)
        return free - MARGIN_SHARE * total
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return -1
    finally:
        network.zero_grad()
        for name, value in buffers.items():
            network.get_buffer(name).copy_(value)


def plan(
    runtime: Runtime, settings: TuningSettings, network: nn.Module, loss: Callable[[Plan], Tensor]
) -> Plan:
    """Return the quickest plan that fits on every process's card. `loss(plan)` runs one of a plan's batches forward."""
    step = (
        math.ceil(settings.total_batch / runtime.world)
        if settings.total_batch
        else settings.batch_size
    )
    if runtime.device.type != "cuda":
        return next(_candidates(settings, step))
    copies = (
        2 + bool(settings.averaging) + (runtime.world > 1)
    )  # Adam's moments, the average, and DDP's buckets.
    network.to(runtime.device).train()
    for tried in _candidates(settings, step):
        free = torch.tensor(
            float(_free_after_step(network, partial(loss, tried), copies, runtime.device))
        )
        gc.collect()
        torch.cuda.empty_cache()
        if runtime.world > 1:
            torch.distributed.all_reduce(
                free := free.to(runtime.device), torch.distributed.ReduceOp.MIN
            )
        if free >= 0:
            return replace(tried, for_pixels=PIXELS_SHARE * float(free))
    raise InputError(
        "not even one item fits on the GPU; choose a smaller backbone or image_size, or averaging=0"
    )
