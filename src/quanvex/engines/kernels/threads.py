"""Run a kernel on as many threads as PyTorch uses."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import torch

from quanvex.engines.kernels.compiling import cached_jit

threaded = cached_jit(nogil=True, parallel=True)

# Some of Numba's thread pools abort the process when two threads enter at once, and GNU OpenMP's when it is used after
# a fork. Whoever cannot take this lock works alone, and in a forked child it stays taken.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))

_WORK_PER_TASK = 200_000  # in multiply-adds: about what waking a thread costs


def count_tasks(pieces: int, work: int) -> int:
    """How many tasks to split `pieces` into, which together take `work` multiply-adds."""
    return max(1, min(torch.get_num_threads(), pieces, work // _WORK_PER_TASK))


def launch(one: Callable[..., None], every: Callable[..., None], tasks: int, arguments: tuple[Any, ...]) -> None:
    """Call `one(task, tasks, *arguments)` for each task; `every(tasks, arguments)` does so in parallel."""
    if tasks > 1 and _pool.acquire(blocking=False):
        try:
            _start_pool()
            every(tasks, arguments)
        finally:
            _pool.release()
    else:
        for task in range(tasks):
            one(task, tasks, *arguments)


@functools.cache
def _start_pool() -> None:
    # Numba may share PyTorch's OpenMP runtime, and resets its thread count when it starts.
    threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(threads)
