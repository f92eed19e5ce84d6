"""A pretend CUDA card, so that the CUDA branches run on a CPU.

Tensors stay on the CPU, and their storage is marked. A marked tensor says that it is on cuda:0, refuses NumPy, and
refuses to meet an unmarked one. While TF32 is allowed, the factors of a product are rounded to its ten bits.
That shows placement, precision and control flow; not kernels, streams, NCCL or speed.
"""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
MAY_MIX = {
    "copy_",
    "__getitem__",
    "__setitem__",
    "expand_as",
    "_has_compatible_shallow_copy_type",
    "__set__",
}
# The products that a tensor core computes, and the positions of their factors.
MATRIX_PRODUCTS = dict.fromkeys(["matmul", "__matmul__", "mm", "bmm", "linear"], (0, 1))
MATRIX_PRODUCTS |= dict.fromkeys(["addmm", "addmm_", "baddbmm", "einsum"], (1, 2))


def on_card(tensor):
    return hasattr(tensor.untyped_storage(), "pretended")


def placed(tensor, wanted):
    """The tensor on the card or off it; a copy, if it is on the other side."""
    if on_card(tensor) == wanted:
        return tensor
    tensor = tensor.clone()
    return marked(tensor) if wanted else tensor


def marked(tensor):
    tensor.untyped_storage().pretended = True
    return tensor


def names_card(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def in_ten_bits(factor):
    """A float32 matrix as TF32 sees it: rounded to the nearest value whose last 13 bits are zero."""
    if not isinstance(factor, torch.Tensor) or factor.dtype != torch.float32 or factor.ndim < 2:
        return factor
    exact = factor.detach().contiguous()
    rounded = (exact.view(torch.int32) + 2**12) >> 13 << 13
    return factor + (rounded.view(torch.float32) - exact)  # Gradients pass unchanged.


class Card(TorchFunctionMode):
    """A convolution that learns from more than `most_items` at once raises `memory_error`."""

    def __init__(self, capability, most_items, memory_error, rounded):
        super().__init__()
        self.has_tf32 = capability >= (8, 0)
        self.most_items = most_items
        self.memory_error = memory_error
        self.rounded = rounded

    def rounded_factors(self, name):
        """The positions of the arguments that this operation would take in TF32."""
        if not self.has_tf32 or torch.is_autocast_enabled("cpu"):
            return ()
        if name == "conv2d" and torch.backends.cudnn.conv.fp32_precision == "tf32":
            return (0, 1)
        if name in MATRIX_PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            return MATRIX_PRODUCTS[name]
        return ()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there = any(map(on_card, tensors))
        if name == "__get__":
            facts = {"device": CARD, "is_cuda": True, "is_cpu": False} if there else {}
            result = facts.get(function.__self__.__name__, function(*args))
            return marked(result) if there and isinstance(result, torch.Tensor) else result
        if name in ("device", "_parse_to", "backward"):
            return function(*args, **kwargs)
        if name == "__deepcopy__":
            copy = function(*args, **kwargs)
            return marked(copy) if on_card(args[0]) else copy
        if name in ("numpy", "__array__") and there:
            raise TypeError("a tensor on the card cannot become an array")
        if name in ("cpu", "cuda"):
            return placed(args[0], name == "cuda")
        devices = [
            own for own in (*args[1 : 1 + (name == "to")], kwargs.get("device")) if own is not None
        ]
        devices = [own for own in devices if not isinstance(own, torch.dtype)]
        if devices:
            wanted = (
                on_card(devices[0])
                if isinstance(devices[0], torch.Tensor)
                else names_card(devices[0])
            )
            args = ["cpu" if names_card(own) else own for own in args]
            result = function(
                *args, **{key: "cpu" if names_card(own) else own for key, own in kwargs.items()}
            )
            return placed(result, wanted) if isinstance(result, torch.Tensor) else result
        if there and name not in MAY_MIX and any(own.ndim and not on_card(own) for own in tensors):
            raise RuntimeError(f"{name} got tensors on the card and on the CPU")
        if (
            there
            and name == "conv2d"
            and torch.is_grad_enabled()
            and len(args[0]) > self.most_items
        ):
            raise self.memory_error
        if there and (factors := self.rounded_factors(name)):
            self.rounded.append(name)
            args = [
                in_ten_bits(value) if position in factors else value
                for position, value in enumerate(args)
            ]
        result = function(*args, **kwargs)
        for leaf in tree_leaves(result) if there and name != "copy_" else ():
            if isinstance(leaf, torch.Tensor) and not any(leaf is own for own in tensors):
                marked(leaf)
        return result


@contextmanager
def pretend_card(capability=(8, 6), most_items=10**9, memory_error=torch.OutOfMemoryError):
    """Yields a list, which collects the name of each operation that computes in TF32."""
    import lightning  # noqa: F401  They look for a card as they are imported.
    import timm  # noqa: F401
    import torch._dynamo

    if torch.cuda.is_available():
        pytest.skip("there is a card already")
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": capability,
    }
    answers |= {
        "mem_get_info": (20e9, 24e9),
        "get_device_name": "Pretend",
        "is_current_stream_capturing": False,
    }
    answers |= {
        "get_device_properties": SimpleNamespace(
            name="Pretend", total_memory=24e9, major=8, minor=6
        )
    }
    answers |= {"Stream": MagicMock(), "stream": nullcontext(), "get_rng_state_all": []}
    idle = "set_device default_stream synchronize empty_cache manual_seed manual_seed_all get_rng_state set_rng_state"
    autocast, scaler, run = torch.autocast.__init__, torch.GradScaler, threading.Thread.run

    rounded = []

    def run_with_card(thread):
        with Card(capability, most_items, memory_error, rounded):
            run(thread)

    with pytest.MonkeyPatch.context() as patch:
        for name, answer in (dict.fromkeys(idle.split()) | answers).items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
        for name in [
            name
            for name in vars(torch.optim.Optimizer)
            if name.endswith("graph_capture_health_check")
        ]:
            patch.setattr(torch.optim.Optimizer, name, lambda _: None)
        patch.setattr(
            torch.autocast,
            "__init__",
            lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k),
        )
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
        patch.setattr(torch, "GradScaler", lambda _: scaler("cpu"))
        patch.setattr(threading.Thread, "run", run_with_card)
        with Card(capability, most_items, memory_error, rounded):
            yield rounded


def any_card():
    """The real card if there is one, and else a pretend one."""
    return nullcontext() if torch.cuda.is_available() else pretend_card()


@contextmanager
def allowing_tf32():
    """As in the many scripts that follow Lightning's advice."""
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
