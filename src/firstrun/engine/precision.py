"""True float32, whatever the caller has switched on.

Only a backbone may compute in half precision. Everything after it works with small differences (a
covariance, a margin between two cosines), which survive neither autocast nor the ten bits of
TensorFloat-32 (TF32). TF32 is never allowed: a backbone in bf16 gains nothing from it, and
`precision=32` asks for all of float32.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

# torch has an older and a newer switch for TF32, and raises when the older is read while the two
# disagree. Lightning reads the older, whose setter moves both. So the older is set here, and the
# newer is restored last.
_BACKENDS: Any = torch.backends
_EXACT = ("none", "ieee")


@contextmanager
def _exact_products() -> Iterator[None]:
    """Compute matrix products with all of float32's bits. The caller's settings return after."""
    switches = [_BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul]
    precisions = [switch.fp32_precision for switch in switches]
    if all(precision in _EXACT for precision in precisions):
        yield
        return

    older_precision = "highest"  # torch's default, which holds if the caller used the newer switch.
    with suppress(RuntimeError):
        older_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older_precision)
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn off autocast and TF32 for the while, on the CPU and on GPUs.

    A disabled autocast still counts as a level, and torch drops its half-precision copies of the
    weights only when the outermost level ends. A backbone that was tuned inside this one would keep
    computing with the weights of its first step. So the copies are not kept, and every inner
    autocast inherits that.
    """
    # A compiler cannot trace the switches.
    products = nullcontext() if torch.compiler.is_compiling() else _exact_products()
    with (
        products,
        torch.autocast("cpu", enabled=False, cache_enabled=False),
        torch.autocast("cuda", enabled=False, cache_enabled=False),
    ):
        yield


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its kernels and pick the quickest, without TF32, for the while."""
    cudnn = _BACKENDS.cudnn
    switches = [cudnn.conv, cudnn.rnn]
    precisions = [switch.fp32_precision for switch in switches]
    benchmark = cudnn.benchmark
    allow_tf32 = True  # torch's default, which holds if the caller used the newer switch.
    with suppress(RuntimeError):
        allow_tf32 = cudnn.allow_tf32

    cudnn.benchmark = True
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.benchmark = benchmark
        cudnn.allow_tf32 = allow_tf32
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision
