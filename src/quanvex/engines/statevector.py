"""The batched state-vector engine, for any qubit circuit."""

import math
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from quanvex.engines import plain
from quanvex.engines.angles import AngleTable
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.kernels import rotations, threads
from quanvex.engines.kernels.simd import LANE_BITS, LANES
from quanvex.engines.program import Program
from quanvex.errors import QuanvexError, size_text

_MOST_BITS_ACROSS_SAMPLES = 8  # beyond this, LANES states no longer fit the first-level cache
_PLAIN_ENTRIES = 1 << 24  # state entries that the plain form holds at once
_SIGNS = {np.dtype(kind): rotations.SIGNS.astype(kind) for kind in (np.float32, np.float64)}


class StateVector:
    """Maps inputs (batch, n_inputs) and weights (n_weights,) of one float32 or float64 type to (batch, n_outputs)."""

    name = "state vector"

    def __init__(self, program: Program) -> None:
        self.program = program
        self._require_memory(4)
        self._angles = AngleTable([step.angle for step in program.steps], program.n_inputs)
        self._cost = program.cost
        self._inner = LANE_BITS if program.bits > _MOST_BITS_ACROSS_SAMPLES else 0
        self._tables = (
            program.bits,
            self._inner,
            np.array([step[:3] for step in program.steps], np.int64).reshape(-1, 3),
            np.array([term[:3] for term in program.terms], np.int64).reshape(-1, 3),
            np.array([term.coefficient for term in program.terms], np.float64),
            self._angles.code,
            self._angles.coefficients / (2 * math.tau),  # the kernel takes half-angles, in turns
        )

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        if is_traced():
            return self.plain(x, w)
        return self.fused(x, w) if x.is_cpu else self.adjoint(x, w)

    def plain(self, x: Tensor, w: Tensor) -> Tensor:
        """PyTorch operations under autograd, which keeps a state per gate."""
        return plain.expectations(self.program, self._angles(x, w))

    def adjoint(self, x: Tensor, w: Tensor) -> Tensor:
        """PyTorch operations on any device, in memory that grows with neither depth nor batch size."""
        return _Adjoint.apply(self._angles(x, w), self.program)

    def fused(self, x: Tensor, w: Tensor) -> Tensor:
        return _Fused.apply(x, w, self)

    def _require_memory(self, itemsize: int) -> int:
        """How many threads can each have a state and its adjoint."""
        needed, free = 2 * itemsize << self.program.bits, psutil.virtual_memory().available
        if needed > free:
            raise QuanvexError(
                f"Simulating this circuit needs {size_text(needed)} of memory, and {size_text(free)} is free. "
                "Each qubit that can affect the readout doubles the need: use fewer."
            )
        return free // needed

    def forward_arrays(self, x: Any, w: Any) -> Any:
        y = np.zeros((len(x), self.program.n_outputs), x.dtype)
        self._launch(False, self._tasks(x), x, w, y, y, y)
        return y

    def backward_arrays(self, x: Any, w: Any, d_y: Any) -> tuple[Any, Any]:
        tasks = self._tasks(x)
        d_x, d_w = np.zeros(x.shape, x.dtype), np.zeros((tasks, len(w)), x.dtype)
        self._launch(True, tasks, x, w, d_y, d_x, d_w)
        return d_x, d_w.sum(0)

    def _tasks(self, x: Any) -> int:
        tasks = threads.count_tasks(-(-len(x) // (LANES >> self._inner)), len(x) * self._cost)
        return min(tasks, self._require_memory(x.itemsize)) if self.program.bits > 21 else tasks

    def _launch(self, backward: bool, tasks: int, x: Any, *arrays: Any) -> None:
        arguments = (backward, *self._tables, _SIGNS[x.dtype], x, *arrays)
        threads.launch(rotations.run, rotations.run_threaded, tasks, arguments)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, engine: StateVector) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.engine = engine
        return torch.from_numpy(engine.forward_arrays(as_array(x), as_array(w)))

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        x, w = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *differentiable_gradients(ctx.engine.plain, (x, w), d_y), None
        d_x, d_w = ctx.engine.backward_arrays(as_array(x), as_array(w), as_array(d_y))
        return torch.from_numpy(d_x), torch.from_numpy(d_w), None


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, angles: Tensor, program: Program) -> Tensor:
        ctx.save_for_backward(angles)
        ctx.program, ctx.rows = program, max(1, _PLAIN_ENTRIES >> program.bits)
        return torch.cat([plain.expectations(program, part) for part in angles.split(ctx.rows)])

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        (angles,) = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *differentiable_gradients(lambda a: plain.expectations(ctx.program, a), (angles,), d_y), None
        parts = zip(angles.split(ctx.rows), d_y.split(ctx.rows), strict=True)
        return torch.cat([plain.angle_gradients(ctx.program, *part) for part in parts]), None
