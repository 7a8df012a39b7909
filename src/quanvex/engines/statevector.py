"""The batched state-vector engine, for any qubit circuit."""

import functools
import math
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from quanvex.engines import plain_statevector
from quanvex.engines.angle_table import AngleTable
from quanvex.engines.blocking import plan_visits
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.kernels import rotations, threads
from quanvex.engines.kernels.arithmetic import Array
from quanvex.engines.kernels.simd import LANE_BITS, LANES
from quanvex.engines.program import Program
from quanvex.errors import QuanvexError, size_text

_CACHED_ROW_BITS = 7  # a state and its adjoint of 2^7 rows each fit the first-level cache
_MOST_BITS_UNCHECKED = 21  # beyond this, every call asks how many states fit in memory
_MOST_KEPT_BYTES = 1 << 26  # of a batch's final states, for the backward pass
_LEAST_PASSES_KEPT = 16  # a state that takes fewer passes is computed again as quickly as it is stored and fetched
_PLAIN_ENTRIES = 1 << 24  # state entries that the plain form holds at once
_SIGNS = {np.dtype(kind): rotations.SIGNS.astype(kind) for kind in (np.float32, np.float64)}


class StateVector:
    """The engine that runs a compiled `Program`. Inputs and weights are both float32, or both float64."""

    name = "state vector"

    def __init__(self, program: Program) -> None:
        self.program = program
        self._require_memory(torch.float32.itemsize)
        self._angles = AngleTable([step.angle for step in program.steps], program.n_inputs)
        self._cost = program.cost
        self._passes = sum(2 ** (step.bits - program.bits) for step in program.steps)
        self._lane_bits = min(max(program.bits - _CACHED_ROW_BITS, 0), LANE_BITS)
        self._rows = 1 << (program.bits - self._lane_bits)
        self._tables = (  # the arguments of `kernels.rotations.run` that describe the circuit
            self._lane_bits,
            rotations.operation_table(program.masks, self._lane_bits),
            plan_visits(program, self._lane_bits),
            np.array([term.output for term in program.terms], np.int64),
            np.array([term.coefficient for term in program.terms], np.float64),
            self._angles.code,
            self._angles.coefficients / (2 * math.tau),  # the kernel takes half-angles, in turns
        )

    def __call__(self, x: Tensor, w: Tensor, start: Tensor | None = None) -> Tensor:
        """Return the (batch, n_outputs) values at inputs (batch, n_inputs) and weights (n_weights,).

        A program that loads amplitudes also needs those, as `start` of (batch, 2^loaded_bits) with rows of norm 1.
        """
        if is_traced():
            return self.plain(x, w, start)
        return self.fused(x, w, start) if x.is_cpu else self.adjoint(x, w, start)

    def plain(self, x: Tensor, w: Tensor, start: Tensor | None = None) -> Tensor:
        """Compute the outputs with PyTorch operations under autograd, which keeps a state for each gate."""
        return plain_statevector.expectations(self.program, self._angles(x, w), _or_nothing(start, x))

    def adjoint(self, x: Tensor, w: Tensor, start: Tensor | None = None) -> Tensor:
        """Compute the outputs with PyTorch operations, in memory that grows with neither depth nor batch size."""
        return _Adjoint.apply(self._angles(x, w), _or_nothing(start, x), self.program)

    def fused(self, x: Tensor, w: Tensor, start: Tensor | None = None) -> Tensor:
        """Compute the outputs with the CPU kernel."""
        start = _or_nothing(start, x)
        return _Fused.apply(x, w, start, self, _will_differentiate(x, w, start))

    def states(self, x: Tensor, w: Tensor, start: Tensor | None = None) -> Tensor:
        """Return the (batch, 2^bits) final vectors. The kernel makes them on a CPU, unless gradients are wanted."""
        start = _or_nothing(start, x)
        if is_traced() or _will_differentiate(x, w, start) or not x.is_cpu:
            return plain_statevector.final_state(self.program, self._angles(x, w), start)
        _, blocks = self.forward_arrays(as_array(x), as_array(w), as_array(start), keeps_states=True)
        by_sample = blocks.reshape(len(blocks), self._rows, -1, 1 << self._lane_bits).transpose(0, 2, 1, 3)
        return torch.from_numpy(by_sample.reshape(-1, 1 << self.program.bits)[: len(x)])

    def _require_memory(self, itemsize: int) -> int:
        """Return how many threads have room for a state and its adjoint each, and raise if not even one has."""
        needed = 2 * itemsize * 2**self.program.bits
        free = psutil.virtual_memory().available
        if needed > free:
            raise QuanvexError(
                f"Simulating this circuit needs {size_text(needed)} of memory, and {size_text(free)} is free. "
                "Each qubit that can affect the readout doubles the need: use fewer."
            )
        return free // needed

    def gains_from_states(self, x: Array) -> bool:
        """Say whether the backward pass is quicker with the final states kept."""
        fits = self._count_blocks(x) * self._rows * LANES * x.itemsize <= _MOST_KEPT_BYTES
        return fits and self._passes >= _LEAST_PASSES_KEPT

    def forward_arrays(self, x: Array, w: Array, start: Array, *, keeps_states: bool) -> tuple[Array, Array]:
        """Run the kernel forwards. Return the outputs, and the final states or none."""
        final_states = np.empty((self._count_blocks(x) if keeps_states else 0, self._rows, LANES), x.dtype)
        y = np.zeros((len(x), self.program.n_outputs), x.dtype)
        unused = y  # an array of the right type, so that both directions share one compiled kernel
        self._launch(False, self._count_tasks(x), (x, w, start), (final_states, y, unused, unused, unused))
        return y, final_states

    def backward_arrays(
        self, x: Array, w: Array, start: Array, final_states: Array, d_y: Array, *, for_start: bool
    ) -> list[Array]:
        """Run the kernel backwards, and return the gradients of the inputs, of the weights and of `start`.

        The last has no columns unless `for_start`.
        """
        tasks = self._count_tasks(x)
        d_x, d_start = np.zeros(x.shape, x.dtype), np.empty(start.shape if for_start else (len(x), 0), x.dtype)
        d_w = np.zeros((tasks, len(w)), x.dtype)
        self._launch(True, tasks, (x, w, start), (final_states, d_y, d_x, d_w, d_start))
        return [d_x, d_w.sum(0), d_start]

    def _count_blocks(self, x: Array) -> int:
        return math.ceil(len(x) / (LANES >> self._lane_bits))

    def _count_tasks(self, x: Array) -> int:
        tasks = threads.count_tasks(self._count_blocks(x), len(x) * self._cost)
        if self.program.bits > _MOST_BITS_UNCHECKED:
            return min(tasks, self._require_memory(x.itemsize))
        return tasks

    def _launch(self, backward: bool, tasks: int, given: tuple[Array, ...], last_arguments: tuple[Array, ...]) -> None:
        dtype = given[0].dtype
        # Unlike Numba, NumPy asks for huge pages, which spare a large state thousands of page faults at every call.
        room = np.empty((tasks, 2, (self._rows + 1) * LANES), dtype)
        arguments = backward, *self._tables, _SIGNS[dtype], *given, room, *last_arguments
        threads.launch(rotations.run, rotations.run_threaded, tasks, arguments)


def _will_differentiate(x: Tensor, w: Tensor, start: Tensor) -> bool:
    return torch.is_grad_enabled() and (x.requires_grad or w.requires_grad or start.requires_grad)


def _or_nothing(start: Tensor | None, x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], 0) if start is None else start


class _Fused(torch.autograd.Function):
    """`StateVector.plain`, with the kernel for its forward and backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, start: Tensor, engine: StateVector, will_differentiate: bool) -> Tensor:
        inputs = as_array(x)
        keeps_states = will_differentiate and engine.gains_from_states(inputs)
        y, final_states = engine.forward_arrays(inputs, as_array(w), as_array(start), keeps_states=keeps_states)
        ctx.save_for_backward(x, w, start, torch.from_numpy(final_states))
        ctx.engine = engine
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        saved = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            return *differentiable_gradients(ctx.engine.plain, saved[:3], d_y), None, None
        for_start = ctx.needs_input_grad[2]
        gradients = ctx.engine.backward_arrays(*map(as_array, saved), as_array(d_y), for_start=for_start)
        d_x, d_w, d_start = map(torch.from_numpy, gradients)
        return d_x, d_w, d_start if for_start else None, None, None


class _Adjoint(torch.autograd.Function):
    """`plain_statevector.expectations` in chunks of the batch, with the adjoint method for its backward pass."""

    @staticmethod
    def forward(ctx: Any, angles: Tensor, start: Tensor, program: Program) -> Tensor:
        ctx.save_for_backward(angles, start)
        ctx.program = program
        ctx.chunk_rows = max(1, _PLAIN_ENTRIES >> program.bits)
        chunks = zip(angles.split(ctx.chunk_rows), start.split(ctx.chunk_rows), strict=True)
        return torch.cat([plain_statevector.expectations(program, *chunk) for chunk in chunks])

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        if torch.is_grad_enabled():  # a second derivative is wanted
            plain = functools.partial(plain_statevector.expectations, ctx.program)
            return *differentiable_gradients(plain, ctx.saved_tensors, d_y), None
        chunks = zip(*(tensor.split(ctx.chunk_rows) for tensor in (*ctx.saved_tensors, d_y)), strict=True)
        d_angles, d_start = zip(
            *(plain_statevector.adjoint_gradients(ctx.program, *chunk) for chunk in chunks), strict=True
        )
        return torch.cat(d_angles), torch.cat(d_start), None
