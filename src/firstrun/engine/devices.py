"""Where to compute, in which precision and with which processes; and the Trainer that does it."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from firstrun.cluster import WorkerDone, has_launcher, has_little_shared_memory, layout, local_rank
from firstrun.config import Settings
from firstrun.engine.precision import true_float32, tuned_convolutions
from firstrun.engine.quiet import quiet
from firstrun.engine.usage import note_runtime
from firstrun.errors import InputError, first_line
from firstrun.io.terminal import note

HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
FIRST_WITH_BF16 = 8  # The compute capability of Ampere cards.
# cuBLAS, cuDNN and the driver take memory past torch's allocator, and report its lack in words of
# their own.
_OUT_OF_MEMORY = re.compile(
    r"CUDA.* out of memory"
    r"|ALLOC(ATION)?_FAILED"
    r"|CU(BLAS|DNN)_STATUS_NOT_INITIALIZED"
    r"|CUDNN_STATUS_INTERNAL_ERROR"
    r"|unable to find (an engine|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def device_record(device: torch.device) -> dict[str, object]:
    """Return a device's kind and, for a GPU, its name."""
    if device.type == "cuda":
        return {"device": "cuda", "gpu": torch.cuda.get_device_name(device)}
    return {"device": device.type}


@dataclass(frozen=True)
class Runtime:
    """This process's part in a run. `running` makes it."""

    settings: Settings
    device: torch.device
    precision: str = "32"  # Of the backbones: 32, bf16 or fp16.
    rank: int = 0
    world: int = 1  # The number of processes.

    @property
    def tuning_precision(self) -> str:
        """The backbones' precision while they are tuned.

        A card without bf16 extracts features in float32, but tunes in fp16, where a loss scaler
        guards the range.
        """
        lacks_bf16 = self.device.type == "cuda" and self.precision == "32"
        if lacks_bf16 and self.settings.precision == "auto":
            return "fp16"
        return self.precision

    @property
    def record(self) -> dict[str, object]:
        """What a model's or a run's JSON says of it."""
        record = {**device_record(self.device), "devices": self.world, "precision": self.precision}
        if getattr(self.settings, "finetune", False) and self.tuning_precision != self.precision:
            record["tuning_precision"] = self.tuning_precision
        return record

    @contextmanager
    def hosting(self, module: torch.nn.Module) -> Iterator[None]:
        """Put a module on this device, in eval mode, and afterwards give it back as it came."""
        tensors = chain(module.parameters(), module.buffers())
        home = next((tensor.device for tensor in tensors), torch.device("cpu"))
        try:
            with evaluating(module.to(self.device)):
                yield
        finally:
            module.to(home)

    @contextmanager
    def accelerating(self, backbone: Any, tuning: bool = False) -> Iterator[None]:
        """Give a backbone this run's precision and memory format for the while.

        It is also compiled, if the settings ask for that.
        """
        autocast = backbone.autocast
        compiled_call = backbone._compiled_call_impl  # torch has no public way to undo `compile`.
        is_contiguous = all(parameter.is_contiguous() for parameter in backbone.parameters())
        channels_last = self.device.type == "cuda" and backbone.from_library and is_contiguous

        precision = self.tuning_precision if tuning else self.precision
        backbone.autocast = HALF_DTYPES.get(precision)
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
        """Make a silent Trainer. It has no precision, since backbones do their own autocasting.

        Args:
            together: train with the other processes, under DDP; otherwise, in this one alone.
            **arguments: for the Trainer.
        """
        plugins = arguments.pop("plugins", [])
        if together and self.world > 1:
            arguments["num_nodes"], arguments["devices"] = layout(self.settings.devices)
            # Pretrained backbones carry parts, such as a mask token, that are never used here.
            arguments["strategy"] = DDPStrategy(find_unused_parameters=True)
            plugins += _cluster_plugins()
        else:
            arguments["devices"] = [self.device.index] if self.device.type == "cuda" else 1
            plugins.append(LightningEnvironment())
        return Trainer(
            accelerator=self.device.type,
            plugins=plugins,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            enable_checkpointing=False,
            use_distributed_sampler=False,  # A Feed gives each process its share.
            **arguments,
        )


@contextmanager
def running(settings: Settings, alone: bool = False) -> Iterator[Runtime]:
    """Choose the device and start the processes. Whatever this changes in torch is undone after.

    Args:
        alone: start and join no process. That is for rank 0, once the others have ended.
    """
    gpus = usable_gpus(settings)
    processes = nullcontext(_single_process(gpus)) if alone else _processes(settings, gpus)
    convolutions = tuned_convolutions() if gpus else nullcontext()
    # A caller's autocast would also change the features, and not their key in the cache.
    with quiet(), true_float32(), convolutions:
        try:
            with processes as process:
                precision = _precision(settings, process.device)
                runtime = Runtime(settings, process.device, precision, process.rank, process.world)
                note_runtime(runtime.record)
                yield runtime
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise _out_of_memory_advice(error, settings) from None


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Put a module in eval mode, and afterwards give each of its parts its own mode back."""
    modes = {part: part.training for part in module.modules()}
    try:
        # Setting a mode is slow, and a robot comes here with every frame.
        if any(modes.values()):
            module.eval()
        yield
    finally:
        for part, training in modes.items():
            if part.training != training:
                part.training = training


def usable_gpus(settings: Settings) -> int:
    """Return the number of GPUs that the settings allow, or raise if torch cannot run on them."""
    if settings.device == "mps":
        raise InputError(
            "firstrun computes on CUDA or on the CPU, and not on Apple's GPU; use device=cpu"
        )
    if settings.device == "cpu":
        return 0
    if settings.device == "auto" and torch.backends.mps.is_available():
        note("Apple's GPU is not supported, so this runs on the CPU")

    gpus = torch.cuda.device_count()
    if not gpus:
        if settings.device == "cuda":
            raise InputError(
                "device=cuda, but torch finds no CUDA device; check the driver, or use device=cpu"
            )
        return 0

    try:
        # torch also lists the cards that it cannot use, so run a tiny kernel.
        torch.ones(1, device=f"cuda:{min(local_rank(), gpus - 1)}").add_(1).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"torch {torch.__version__} cannot run on this GPU ({first_line(error)}). "
            "pip's torch needs driver 580 and a Turing card or later. Update the driver, "
            "install a build for an older CUDA from pytorch.org, or add device=cpu"
        ) from None
    return gpus


def _precision(settings: Settings, device: torch.device) -> str:
    if settings.precision != "auto":
        return settings.precision
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= FIRST_WITH_BF16:
        return "bf16"
    return "32"


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether an error means that the GPU is full."""
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _out_of_memory_advice(error: RuntimeError, settings: Settings) -> InputError:
    cause = "the GPU ran out of memory"
    if not isinstance(error, torch.OutOfMemoryError):
        cause += f" ({first_line(error)})"
    way_out = f"lower batch_size (now {settings.batch_size})"
    if getattr(settings, "finetune", False):
        way_out += ", or add pixels=stream or checkpointing=true"
    return InputError(f"{cause}; {way_out}, and run the command again")


# Several processes.


class _Process(NamedTuple):
    device: torch.device
    rank: int
    world: int


def _single_process(gpus: int) -> _Process:
    device = torch.device("cuda", 0) if gpus else torch.device("cpu")
    return _Process(device, rank=0, world=1)


def _cluster_plugins() -> list[Any]:
    if has_launcher():
        return []
    # Lightning takes any SLURM job for `srun`, and would start no processes in a batch script.
    return [LightningEnvironment()]


@contextmanager
def _processes(settings: Settings, gpus: int) -> Iterator[_Process]:
    """Start the other processes, each of which repeats the command up to here."""
    machines, per_machine = layout(settings.devices)
    if 0 < gpus < per_machine:
        raise InputError(
            f"{per_machine} devices are asked for, but this machine has {gpus} GPU(s); "
            "lower devices"
        )
    if machines * per_machine == 1:
        yield _single_process(gpus)
        return

    if gpus and has_little_shared_memory():
        os.environ.setdefault("NCCL_SHM_DISABLE", "1")
    try:
        fabric = Fabric(
            accelerator="cuda" if gpus else "cpu",
            strategy="ddp",
            devices=per_machine,
            num_nodes=machines,
            plugins=_cluster_plugins(),
        )
    except RuntimeError as error:  # As in a notebook.
        raise InputError(
            f"devices={per_machine} needs the command line or a script ({first_line(error)})"
        ) from None

    fabric.launch()
    try:
        yield _Process(fabric.device, fabric.global_rank, fabric.world_size)
    except WorkerDone:
        raise
    except BaseException:
        # The others would wait in their next collective until it timed out, and so would this
        # process's own exit.
        for child in getattr(fabric.strategy.launcher, "procs", ()):
            child.send_signal(signal.SIGTERM)
        if gpus and distributed.group.WORLD is not None:
            distributed.group.WORLD.abort()
        raise


def share_weights(module: torch.nn.Module) -> None:
    """Give every process the buffers of rank 0, which DDP lets drift apart in the last step."""
    message = [{name: buffer.cpu() for name, buffer in module.named_buffers()}]
    distributed.broadcast_object_list(message)
    module.load_state_dict(message[0], strict=False)
