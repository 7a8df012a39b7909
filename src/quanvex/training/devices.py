"""Where, at what precision and with which random numbers to compute."""

import functools
import os
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from quanvex.errors import QuanvexError, option
from quanvex.files import digest


def check_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except Exception as error:  # PyTorch raises a different type for each way to lack a device
        reason = str(error).strip().splitlines()[0].rstrip(".")
        raise QuanvexError(f"The device {name!r} cannot be used: {reason}. Use {option('device', 'cpu')}.") from None
    return device


@functools.cache
def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def mixed_precision(device: torch.device, wanted: bool) -> AbstractContextManager[Any]:
    """Compute matrix products in bfloat16, if that is wanted and fast. No reported number comes from within this."""
    if wanted and fast_bfloat16(device):
        # Within another autocast, the cache would keep each weight's first value through all steps.
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
    return nullcontext()


@contextmanager
def faithful_arithmetic(device: torch.device) -> Iterator[None]:
    """Make float32 mean float32, whatever the user's program has set, and on CUDA ask for deterministic kernels."""
    backends: Any = torch.backends
    with ExitStack() as restore:

        def set_for_now(owner: Any, name: str, value: Any) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        if device.type == "cuda":
            operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
            set_for_now(backends.cudnn, "benchmark", False)
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is deterministic only with this.
            if not torch.are_deterministic_algorithms_enabled():
                restore.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True, warn_only=True)  # Some layers have no such kernel.
        else:
            operations = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        for operation in operations:
            set_for_now(operation, "fp32_precision", "ieee")
        if torch.amp.is_autocast_available(device.type):
            restore.callback(torch.set_autocast_enabled, device.type, torch.is_autocast_enabled(device.type))
            torch.set_autocast_enabled(device.type, False)
        yield


@contextmanager
def computing(device: torch.device, threads: int) -> Iterator[None]:
    """Compute as every task does. The last digits of a sum depend on how many threads share it, so that is fixed."""
    earlier = torch.get_num_threads()
    try:
        with faithful_arithmetic(device), _thread_pools().limit(limits=threads, user_api="blas"):
            torch.set_num_threads(threads)
            yield
    finally:
        torch.set_num_threads(earlier)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # It brings its own BLAS, and only those that are loaded can be found.

    return ThreadpoolController()


@contextmanager
def separate_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Leave the global generators of PyTorch, NumPy and Python as they were, and PyTorch's default precision."""
    numpy_state, python_state, precision = np.random.get_state(), random.getstate(), torch.get_default_dtype()
    try:
        with torch.random.fork_rng(devices=[device] if device and device.type == "cuda" else []):
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        torch.set_default_dtype(precision)


@contextmanager
def seeded(device: torch.device, *names: Any) -> Iterator[None]:
    """Make random numbers depend on `names` alone, also in a user's layer that draws from NumPy or from Python."""
    seed = int(digest(*names)[:15], 16)
    with separate_random_state(device), torch.enable_grad():
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        yield
