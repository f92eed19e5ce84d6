"""A pretend CUDA card, so that the CUDA branches run on a CPU.

Tensors stay on the CPU, and their storage is marked. A marked tensor says that it is on cuda:0,
refuses NumPy, and refuses to meet an unmarked one. While TF32 is allowed, the factors of a product
are rounded to its ten bits. That shows placement, precision and control flow; not kernels, streams,
NCCL or speed.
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
CARD_ATTRIBUTES = {"device": CARD, "is_cuda": True, "is_cpu": False}
# The operations that may take tensors on the card together with tensors on the CPU.
MAY_MIX = {
    "copy_",
    "__getitem__",
    "__setitem__",
    "expand_as",
    "_has_compatible_shallow_copy_type",
    "__set__",
}
# The products that a tensor core computes, and the positions of their factors.
MATRIX_PRODUCTS = {
    "matmul": (0, 1),
    "__matmul__": (0, 1),
    "mm": (0, 1),
    "bmm": (0, 1),
    "linear": (0, 1),
    "addmm": (1, 2),
    "addmm_": (1, 2),
    "baddbmm": (1, 2),
    "einsum": (1, 2),
}


def on_card(tensor):
    return hasattr(tensor.untyped_storage(), "pretended")


def placed(tensor, wanted):
    """Return the tensor on the card if `wanted`, and else off it. Moving makes a copy."""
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
    """Round a float32 matrix as TF32 does: to the nearest value whose last 13 bits are zero."""
    if not isinstance(factor, torch.Tensor) or factor.dtype != torch.float32 or factor.ndim < 2:
        return factor
    exact = factor.detach().contiguous()
    rounded = (exact.view(torch.int32) + 2**12) >> 13 << 13
    return factor + (rounded.view(torch.float32) - exact)  # Gradients pass unchanged.


def tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def destination_of(name, args, kwargs):
    """Return the device, or the tensor, that says where a call's result goes; or else None."""
    candidates = [kwargs.get("device")]
    if name == "to" and len(args) > 1:
        candidates.insert(0, args[1])
    for candidate in candidates:
        if candidate is not None and not isinstance(candidate, torch.dtype):
            return candidate
    return None


def call_for_destination(destination, function, args, kwargs):
    """Make the call with the CPU in place of the card, and put its result where it was wanted."""
    if isinstance(destination, torch.Tensor):
        wanted = on_card(destination)
    else:
        wanted = names_card(destination)
    args = ["cpu" if names_card(value) else value for value in args]
    kwargs = {key: "cpu" if names_card(value) else value for key, value in kwargs.items()}
    result = function(*args, **kwargs)
    if isinstance(result, torch.Tensor):
        return placed(result, wanted)
    return result


def attribute_on_card(getter, args):
    """Read an attribute of a marked tensor, such as `device` or `grad`."""
    value = CARD_ATTRIBUTES.get(getter.__self__.__name__, getter(*args))
    if isinstance(value, torch.Tensor):
        return marked(value)
    return value


class Card(TorchFunctionMode):
    """Intercepts every torch call of one thread.

    Args:
        capability: The card's compute capability. TF32 begins at (8, 0).
        most_items: A convolution that learns from a larger batch raises `memory_error`.
        rounded: A list that collects the name of each operation that computes in TF32.
    """

    def __init__(self, capability, most_items, memory_error, rounded):
        super().__init__()
        self.has_tf32 = capability >= (8, 0)
        self.most_items = most_items
        self.memory_error = memory_error
        self.rounded = rounded

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        kwargs = dict(kwargs or {})
        kwargs.pop("pin_memory", None)
        tensors = tensors_in((args, kwargs))
        uses_card = any(on_card(tensor) for tensor in tensors)

        if name == "__get__":
            return attribute_on_card(function, args) if uses_card else function(*args)
        if name in ("device", "_parse_to", "backward"):
            return function(*args, **kwargs)
        if name == "__deepcopy__":
            copy = function(*args, **kwargs)
            return marked(copy) if on_card(args[0]) else copy
        if name in ("numpy", "__array__") and uses_card:
            raise TypeError("a tensor on the card cannot become an array")
        if name in ("cpu", "cuda"):
            return placed(args[0], wanted=name == "cuda")

        destination = destination_of(name, args, kwargs)
        if destination is not None:
            return call_for_destination(destination, function, args, kwargs)
        if uses_card:
            return self.compute(name, function, args, kwargs, tensors)
        return function(*args, **kwargs)

    def compute(self, name, function, args, kwargs, tensors):
        """Run an operation as the card would. `tensors` are those among its arguments."""
        # A real card also takes scalars from the CPU.
        if name not in MAY_MIX and any(tensor.ndim and not on_card(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on the card and on the CPU")
        if name == "conv2d" and torch.is_grad_enabled() and len(args[0]) > self.most_items:
            raise self.memory_error

        factors = self.rounded_factors(name)
        if factors:
            self.rounded.append(name)
            args = [
                in_ten_bits(value) if position in factors else value
                for position, value in enumerate(args)
            ]
        result = function(*args, **kwargs)

        # New tensors are on the card. An argument that is returned stays where it was.
        if name != "copy_":
            for output in tensors_in(result):
                if not any(output is tensor for tensor in tensors):
                    marked(output)
        return result

    def rounded_factors(self, name):
        """Return the positions of the arguments that this operation would take in TF32."""
        if not self.has_tf32 or torch.is_autocast_enabled("cpu"):
            return ()
        if name == "conv2d" and torch.backends.cudnn.conv.fp32_precision == "tf32":
            return (0, 1)
        if name in MATRIX_PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
            return MATRIX_PRODUCTS[name]
        return ()


def returning(value):
    return lambda *args, **kwargs: value


def patch_cuda_functions(patch, capability):
    """Make the functions of `torch.cuda` answer for one card, with 20 of its 24 GB free."""
    properties = SimpleNamespace(name="Pretend", total_memory=24e9, major=8, minor=6)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": capability,
        "get_device_name": "Pretend",
        "get_device_properties": properties,
        "mem_get_info": (20e9, 24e9),
        "is_current_stream_capturing": False,
        "Stream": MagicMock(),
        "stream": nullcontext(),
        "get_rng_state_all": [],
        # These do nothing.
        "set_device": None,
        "default_stream": None,
        "synchronize": None,
        "empty_cache": None,
        "manual_seed": None,
        "manual_seed_all": None,
        "get_rng_state": None,
        "set_rng_state": None,
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, returning(answer))

    patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    patch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    for name in list(vars(torch.optim.Optimizer)):
        if name.endswith("graph_capture_health_check"):
            patch.setattr(torch.optim.Optimizer, name, lambda _: None)


def patch_mixed_precision(patch):
    """Send autocast and the gradient scaler to the CPU, where the tensors really are."""
    real_init = torch.autocast.__init__
    real_scaler = torch.GradScaler

    def init_for_cpu(self, device_type, *args, **kwargs):
        real_init(self, "cpu", *args, **kwargs)

    patch.setattr(torch.autocast, "__init__", init_for_cpu)
    patch.setattr(torch, "GradScaler", lambda _: real_scaler("cpu"))


@contextmanager
def pretend_card(capability=(8, 6), most_items=10**9, memory_error=torch.OutOfMemoryError):
    """Pretend that there is a card, in this thread and in new ones. `Card` explains the arguments.

    Yields:
        A list, which collects the name of each operation that computes in TF32.
    """
    import lightning  # noqa: F401  They look for a card as they are imported.
    import timm  # noqa: F401
    import torch._dynamo

    if torch.cuda.is_available():
        pytest.skip("there is a card already")
    rounded = []
    real_run = threading.Thread.run

    def run_with_card(thread):
        with Card(capability, most_items, memory_error, rounded):
            real_run(thread)

    with pytest.MonkeyPatch.context() as patch:
        patch_cuda_functions(patch, capability)
        patch_mixed_precision(patch)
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
