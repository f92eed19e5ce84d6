"""Where to compute, with which processes, and the Trainer that does it."""

import logging
import os
import re
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from types import ModuleType
from typing import Any

import torch
import torch.distributed as distributed
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from firstrun.cluster import WorkerDone, has_launcher, has_little_shared_memory, layout, local_rank
from firstrun.config import Settings
from firstrun.engine.precision import true_float32, tuned_convolutions
from firstrun.errors import InputError, first_line
from firstrun.io.terminal import note

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# cuBLAS, cuDNN and the driver take memory past torch's allocator, and report its lack in words of their own.
_OUT_OF_MEMORY = re.compile(
    r"CUDA.* out of memory|ALLOC(ATION)?_FAILED|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR"
    r"|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Runtime:
    """This process's device, its place among the others, and the backbones' precision: 32, bf16 or fp16."""

    settings: Settings
    device: torch.device
    precision: str = "32"
    rank: int = 0
    world: int = 1

    @property
    def tuning_precision(self) -> str:
        """A card without bf16 tunes in fp16, where a loss scaler guards the range, and extracts in float32."""
        on_old_card = (
            self.device.type == "cuda"
            and self.precision == "32"
            and self.settings.precision == "auto"
        )
        return "fp16" if on_old_card else self.precision

    @contextmanager
    def hosting(self, module: torch.nn.Module) -> Iterator[None]:
        """Put a module on this device, in eval mode, and afterwards give it back as it came."""
        tensors = chain(module.parameters(), module.buffers())
        home = next((tensor.device for tensor in tensors), torch.device("cpu"))
        modes = {part: part.training for part in module.modules()}
        try:
            module.to(self.device).eval()
            yield
        finally:
            module.to(home)
            for part, training in modes.items():
                part.training = training

    @contextmanager
    def accelerating(self, backbone: Any, tuning: bool = False) -> Iterator[None]:
        """Give a backbone this run's precision and memory format for the while, and compile it if asked."""
        autocast = backbone.autocast
        compiled_call = backbone._compiled_call_impl  # torch has no public way to undo `compile`.
        is_contiguous = all(parameter.is_contiguous() for parameter in backbone.parameters())
        channels_last = self.device.type == "cuda" and backbone.from_library and is_contiguous

        backbone.autocast = HALVES.get(self.tuning_precision if tuning else self.precision)
        if channels_last:
            backbone.to(memory_format=torch.channels_last)
        if self.settings.compile:
            backbone.compile()  # In place, so that checkpoints keep their keys.
        try:
            yield
        finally:
            backbone.autocast = autocast
            backbone._compiled_call_impl = compiled_call
            if channels_last:
                backbone.to(memory_format=torch.contiguous_format)

    def trainer(self, together: bool = False, **arguments: Any) -> Trainer:
        """Make a Trainer for this process alone, or `together` with the others. Backbones do their own autocasting."""
        plugins = arguments.pop("plugins", [])
        if together and self.world > 1:
            machines, each = layout(self.settings.devices)
            # Pretrained backbones carry parts, such as a mask token, that classification never uses.
            arguments |= {
                "num_nodes": machines,
                "devices": each,
                "strategy": DDPStrategy(find_unused_parameters=True),
            }
            plugins += _environment()
        else:
            arguments["devices"] = [self.device.index] if self.device.type == "cuda" else 1
            plugins.append(LightningEnvironment())
        arguments |= dict.fromkeys(
            ["enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
        )
        arguments |= {"logger": False, "use_distributed_sampler": False}
        return Trainer(accelerator=self.device.type, plugins=plugins, **arguments)


def _environment() -> list[Any]:
    # Lightning takes any SLURM job for `srun`, and would then start no processes in a plain batch script.
    return [] if has_launcher() else [LightningEnvironment()]


def usable_gpus(settings: Settings) -> int:
    """Return how many GPUs there are, after a tiny kernel has run on one: torch also lists those that it cannot use."""
    if settings.device == "mps":
        raise InputError(
            "firstrun computes on CUDA or on the CPU, and not on Apple's GPU; use device=cpu"
        )
    if settings.device == "auto" and torch.backends.mps.is_available():
        note("Apple's GPU is not supported, so this runs on the CPU")
    gpus = 0 if settings.device == "cpu" else torch.cuda.device_count()
    if settings.device == "cuda" and not gpus:
        raise InputError(
            "device=cuda, but torch finds no CUDA device; check the driver, or use device=cpu"
        )
    try:
        if gpus:
            torch.ones(1, device=f"cuda:{min(local_rank(), gpus - 1)}").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"torch {torch.__version__} cannot run on this GPU ({first_line(error)}). pip's torch needs driver 580 and "
            "a Turing card or later. Update the driver, install a build for an older CUDA from pytorch.org, or add "
            "device=cpu"
        ) from None
    return gpus


def _precision(settings: Settings, device: torch.device) -> str:
    if settings.precision != "auto":
        return settings.precision
    return (
        "bf16"
        if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        else "32"
    )


@contextmanager
def quiet() -> Iterator[None]:
    """Silence the libraries' notes for the while."""
    loggers = map(
        logging.getLogger,
        ("lightning", "lightning.pytorch", "lightning.fabric", "huggingface_hub", "timm"),
    )
    with ExitStack() as undo, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


@contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Yield the transformers library, with its notes and progress bars off for the while."""
    import transformers

    log = transformers.logging
    with ExitStack() as undo:
        undo.callback(log.set_verbosity, log.get_verbosity())
        undo.callback(
            log.enable_progress_bar if log.is_progress_bar_enabled() else log.disable_progress_bar
        )
        log.set_verbosity_error()
        log.disable_progress_bar()
        yield transformers


def _single_process(gpus: int) -> tuple[torch.device, int, int]:
    """Return the device, the rank and the number of processes, for a process that works alone."""
    return torch.device("cuda", 0) if gpus else torch.device("cpu"), 0, 1


@contextmanager
def _processes(settings: Settings, gpus: int) -> Iterator[tuple[torch.device, int, int]]:
    """Start the processes, which repeat the command to here. Yield this one's device and rank, and their number."""
    machines, each = layout(settings.devices)
    if 0 < gpus < each:
        raise InputError(
            f"{each} devices are asked for, but this machine has {gpus} GPU(s); lower devices"
        )
    if machines * each == 1:
        yield _single_process(gpus)
        return
    if gpus and has_little_shared_memory():
        os.environ.setdefault("NCCL_SHM_DISABLE", "1")
    kind = "cuda" if gpus else "cpu"
    try:
        fabric = Fabric(
            accelerator=kind,
            strategy="ddp",
            devices=each,
            num_nodes=machines,
            plugins=_environment(),
        )
    except RuntimeError as error:
        raise InputError(
            f"devices={each} needs the command line or a script ({first_line(error)})"
        ) from None
    fabric.launch()
    try:
        yield fabric.device, fabric.global_rank, fabric.world_size
    except WorkerDone:
        raise
    except BaseException:
        # The others would wait in their next collective until it timed out, and so would this process's own exit.
        for child in getattr(fabric.strategy.launcher, "procs", ()):
            child.send_signal(signal.SIGTERM)
        if gpus and distributed.group.WORLD is not None:
            distributed.group.WORLD.abort()
        raise


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error means that the GPU is full."""
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def running(settings: Settings, alone: bool = False) -> Iterator[Runtime]:
    """Choose the device and start the processes. Whatever it changes in torch or in logging is undone at the end.

    With `alone`, no process is started or joined: that is for rank 0, once the others have ended.
    """
    gpus = usable_gpus(settings)
    processes = nullcontext(_single_process(gpus)) if alone else _processes(settings, gpus)
    convolutions = tuned_convolutions() if gpus else nullcontext()
    # A caller's autocast would also change the features, and not their key in the cache.
    with quiet(), true_float32(), convolutions:
        try:
            with processes as (device, rank, world):
                yield Runtime(settings, device, _precision(settings, device), rank, world)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            also = (
                ", or add pixels=stream or checkpointing=true"
                if getattr(settings, "finetune", False)
                else ""
            )
            way_out = (
                f"lower batch_size (now {settings.batch_size}){also}, and run the command again"
            )
            cause = "" if isinstance(error, torch.OutOfMemoryError) else f" ({first_line(error)})"
            raise InputError(f"the GPU ran out of memory{cause}; {way_out}") from None


def share_weights(module: torch.nn.Module) -> None:
    """Give every process the buffers of rank 0, which DDP lets drift apart in the last step."""
    state = [{name: value.cpu() for name, value in module.named_buffers()}]
    distributed.broadcast_object_list(state)
    module.load_state_dict(state[0], strict=False)
