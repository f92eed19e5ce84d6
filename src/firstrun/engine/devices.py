"""Where to compute, with which processes, and the Trainer that does it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from firstrun.cluster import is_leader, layout
from firstrun.config import Settings
from firstrun.errors import InputError, first_line
from firstrun.models.backbones import Backbone


@dataclass(frozen=True)
class Runtime:
    settings: Settings
    device: torch.device
    bf16: bool
    rank: int = 0
    world: int = 1

    def prepare(self, backbone: Backbone) -> None:
        backbone.bf16 = self.bf16
        if self.device.type == "cuda":
            backbone.to(memory_format=torch.channels_last)
        if self.settings.compile:
            backbone.compile()  # In place, so that checkpoints keep their keys.

    def trainer(self, together: bool = False, **arguments: Any) -> Trainer:
        """For this process alone, or `together` with the others. Backbones do their own autocasting."""
        plugins = arguments.pop("plugins", [])
        if together and self.world > 1:
            machines, each = layout(self.settings.devices)
            # Pretrained backbones carry parts, such as a mask token, that classification never uses.
            arguments |= {"num_nodes": machines, "devices": each, "strategy": DDPStrategy(find_unused_parameters=True)}
        else:
            arguments["devices"] = [self.device.index] if self.device.type == "cuda" else 1
            plugins.append(LightningEnvironment())
        quiet: dict[str, Any] = dict.fromkeys(
            ["enable_progress_bar", "enable_model_summary", "enable_checkpointing", "logger"], False
        )
        return Trainer(
            accelerator=self.device.type, plugins=plugins, use_distributed_sampler=False, **quiet | arguments
        )


def _hush() -> None:
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "huggingface_hub", "timm"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")


def start(settings: Settings) -> Runtime:
    """Chooses the device, and has Lightning start the other processes, which repeat the command up to here."""
    _hush()
    machines, each = layout(settings.devices)
    gpus = 0 if settings.device == "cpu" else torch.cuda.device_count()
    if settings.device == "cuda" and not gpus:
        raise InputError("device=cuda, but torch finds no CUDA device; check the driver, or use device=cpu")
    if 0 < gpus < each:
        raise InputError(f"{each} devices are asked for, but this machine has {gpus} GPU(s); lower devices")
    capable = gpus > 0 and torch.cuda.is_bf16_supported(including_emulation=False)
    bf16 = settings.precision == "bf16" or (settings.precision == "auto" and capable)
    if machines * each == 1:
        return Runtime(settings, torch.device("cuda", 0) if gpus else torch.device("cpu"), bf16)
    try:
        fabric = Fabric(accelerator="cuda" if gpus else "cpu", devices=each, num_nodes=machines, strategy="ddp")
    except RuntimeError as error:
        raise InputError(f"devices={each} needs the command line or a script ({first_line(error)})") from None
    fabric.launch()
    return Runtime(settings, fabric.device, bf16, fabric.global_rank, fabric.world_size)


def dismiss_followers() -> None:
    """Ends every process but the leader, once the work that can be shared is done."""
    if not is_leader():
        raise SystemExit(0)


def share_weights(module: torch.nn.Module) -> None:
    """Gives every process the leader's buffers, which DDP lets drift apart in the last step."""
    state = [{name: value.cpu() for name, value in module.named_buffers()}]
    distributed.broadcast_object_list(state)
    module.load_state_dict(state[0], strict=False)


@contextmanager
def explaining_memory(settings: Settings) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        also = ", or add pixels=stream" if getattr(settings, "finetune", False) else ""
        raise InputError(
            f"the GPU ran out of memory; lower batch_size (now {settings.batch_size}){also}, and run the command again"
        ) from None
