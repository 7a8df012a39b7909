"""The Fock engine: any photonic circuit, on photon numbers below a cutoff.

Both forms go from the steps' angles to *moments*: the expectation value of one (mode, letter), on the state of only
those modes that beam splitters join to it.

`fock_program.py` prepares the fused form, and `fock_state.py` is the plain one.
"""

import copy
import functools
import math
from numbers import Integral
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from quanvex.circuits import Angle, PhotonicCircuit
from quanvex.circuits.angles import Symbol
from quanvex.engines.angle_table import AngleTable
from quanvex.engines.dispatch import as_array, differentiable_gradients, is_traced
from quanvex.engines.fock_program import FockProgram, compile_steps
from quanvex.engines.fock_state import plain_moments
from quanvex.engines.kernels import amplitudes, threads
from quanvex.engines.kernels.arithmetic import Array
from quanvex.engines.kernels.fock_matrices import work_rows
from quanvex.engines.kernels.simd import LANES
from quanvex.engines.optics import (
    NORM,
    PhotonicStep,
    StepAngles,
    joined_modes,
    photonic_steps,
    read_operators,
    widest_state,
)
from quanvex.errors import DivergedError, QuanvexError, size_text

MAX_CUTOFF = 64

_TRIAL_CUTOFFS = (4, 6, 9, 12, 16, 21, 27, 34, 42, 52, MAX_CUTOFF)
_MOST_AMPLITUDES = 1 << 21  # per sample, at a trial cutoff
_CHUNK_AMPLITUDES = 1 << 22  # the plain form runs a batch in chunks of about this size
_AMPLITUDES_PER_SAMPLE = 400  # for each this many, the layout across samples needs one more sample to be the quicker
_TOLERANCE = 0.005  # two trial cutoffs in a row must agree to half the promised 1%, and the higher one is used
_FLOOR = 0.01  # smaller outputs get the tolerance of an output of this size
_LEAST_NORM = 0.995


class Fock:
    """The engine for any photonic circuit.

    Without a `cutoff`, every call tries higher and higher ones until its own readout has converged. The attributes
    `cutoff` and `kept_norm` describe the last call.
    """

    name = "Fock"

    def __init__(self, circuit: PhotonicCircuit, cutoff: int | None, largest_squeezing: float = math.inf) -> None:
        if cutoff is not None and not (isinstance(cutoff, Integral) and 2 <= cutoff <= MAX_CUTOFF):
            raise QuanvexError(f"A cutoff is a whole number from 2 to {MAX_CUTOFF}, but got {cutoff!r}.")
        self._steps = _one_mode_steps_early(photonic_steps(circuit))
        # A NumPy integer would compile the kernel anew.
        self._given_cutoff: int | None = None if cutoff is None else int(cutoff)
        self.cutoff: int | None = cutoff
        self.kept_norm: Tensor | None = None

        subsystems = joined_modes(circuit)
        self._moments = sorted(read_operators(circuit)) + [(modes[0], NORM) for modes in subsystems]
        self._readout = _readout_table(circuit, self._moments, subsystems)
        self._angles = StepAngles(self._steps, circuit.n_inputs, largest_squeezing)
        self._programs: dict[tuple[int, int], FockProgram] = {}  # by cutoff and samples in a block
        self._joined_modes = widest_state(circuit)
        least_cutoff = self._given_cutoff or _TRIAL_CUTOFFS[1]
        self._require_memory(least_cutoff, 4 * torch.complex64.itemsize * least_cutoff**self._joined_modes)

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) values at inputs (batch, n_inputs) and weights (n_weights,)."""
        if self._given_cutoff:
            values, norm = self.run(x, w, self._given_cutoff)
        else:
            values, norm, self.cutoff = self._run_until_converged(x, w)
        self.kept_norm = norm.detach()
        return values

    def settled(self) -> "Fock":
        """Return a copy with a fixed cutoff: the given one, or else the next trial after the last call's."""
        other = copy.copy(self)
        if not self._given_cutoff:
            assert self.cutoff is not None
            higher = [cutoff for cutoff in self._trial_cutoffs if cutoff > self.cutoff]
            other.cutoff = other._given_cutoff = min(higher, default=self.cutoff)
        return other

    @property
    def _trial_cutoffs(self) -> list[int]:
        fitting = [cutoff for cutoff in _TRIAL_CUTOFFS[2:] if cutoff**self._joined_modes <= _MOST_AMPLITUDES]
        return [*_TRIAL_CUTOFFS[:2], *fitting]

    def _run_until_converged(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor, int]:
        """Return what `run` does at the first cutoff that agrees with the one before it, and that cutoff."""
        cutoffs = self._trial_cutoffs
        with torch.no_grad():
            values, norm = self.run(x, w, cutoffs[0])
            for cutoff in cutoffs[1:]:
                previous = values
                values, norm = self.run(x, w, cutoff)
                moved = (values - previous).abs() > _TOLERANCE * values.abs().clamp(min=_FLOOR)
                if not (moved.any() or (norm < _LEAST_NORM).any()):
                    break
            else:
                raise DivergedError(
                    f"The readout has not converged to 1% at cutoff {cutoffs[-1]}, with {norm.min():.1%} "
                    "of the norm kept. Scale the inputs and the squeezing down, or give a cutoff."
                )
        if _needs_graph(x, w):
            values, norm = self.run(x, w, cutoff)
        return values, norm, cutoff

    def run(self, x: Tensor, w: Tensor, cutoff: int) -> tuple[Tensor, Tensor]:
        """Return the (batch, n_outputs) values at this cutoff, and the (batch,) squared norms of the states."""
        return self.fused(x, w, cutoff) if x.is_cpu and not is_traced() else self.plain(x, w, cutoff)

    def fused(self, x: Tensor, w: Tensor, cutoff: int) -> tuple[Tensor, Tensor]:
        """Compute what `run` returns with the CPU kernel."""
        return self._outputs(_Fused.apply(self._angles(x, w), self, cutoff))

    def plain(self, x: Tensor, w: Tensor, cutoff: int) -> tuple[Tensor, Tensor]:
        """Compute what `run` returns with PyTorch operations, on any device."""
        return self._outputs(self.plain_moments(cutoff, self._angles(x, w)))

    def _outputs(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        values_and_norm = self._readout(moments)
        return values_and_norm[:, :-1].contiguous(), values_and_norm[:, -1]

    def variances(self, x: Tensor, w: Tensor) -> Tensor:
        """Return the (batch, n_outputs) variances of one shot, where each output is one photon number or quadrature.

        They are those of the state within the last call's cutoff, once that is normalised.
        """
        assert self.cutoff is not None
        squares = [(mode, letter if letter == NORM else 2 * letter) for mode, letter in self._moments]
        wanted = list(dict.fromkeys([*self._moments, *squares]))
        moments = self.plain_moments(self.cutoff, self._angles(x, w), wanted)
        first, norm = self._outputs(moments[:, : len(self._moments)])
        second, _ = self._outputs(moments[:, [wanted.index(square) for square in squares]])
        return second / norm[:, None] - (first / norm[:, None]).square()

    def plain_moments(self, cutoff: int, angles: Tensor, moments: list[tuple[int, str]] | None = None) -> Tensor:
        """Return the readout's (batch, moments) moments, or these, at (batch, steps) angles from PyTorch operations."""
        if torch.compiler.is_exporting():  # The size of the batch is unknown.
            return plain_moments(self._steps, self._moments, cutoff, angles)
        splitters = [step for step in self._steps if step.name == "beamsplit"]
        # A sample's own beam splitter can be larger than its state.
        matrix_axes = 2 if all(step.is_shared for step in splitters) else 3
        chunk_rows = max(1, _CHUNK_AMPLITUDES // cutoff ** max(self._joined_modes, matrix_axes))
        if _needs_graph(angles):
            states = len(angles) * (2 + self._joined_modes + 4 * len(splitters))  # about what autograd keeps
        else:
            states = 4 * min(chunk_rows, len(angles))
        self._require_memory(cutoff, 2 * angles.element_size() * states * cutoff**self._joined_modes, angles.device)
        chunks = angles.split(chunk_rows)
        return torch.cat([plain_moments(self._steps, moments or self._moments, cutoff, chunk) for chunk in chunks])

    def forward_arrays(self, cutoff: int, angles: Array) -> Array:
        """Run the kernel forwards, and return the moments."""
        moments = np.zeros((len(angles), len(self._moments)), angles.dtype)
        unused = moments  # an array of the right type, so that both directions share one compiled kernel
        self._launch(False, cutoff, angles, moments, unused)
        return moments

    def backward_arrays(self, cutoff: int, angles: Array, d_moments: Array) -> Array:
        """Run the kernel backwards, and return the gradient of the angles."""
        d_angles = np.zeros_like(angles)
        self._launch(True, cutoff, angles, d_moments, d_angles)
        return d_angles

    def _launch(self, backward: bool, cutoff: int, angles: Array, moments: Array, d_angles: Array) -> None:
        per_block = self._samples_per_block(cutoff, len(angles))
        if (cutoff, per_block) not in self._programs:
            self._programs[cutoff, per_block] = compile_steps(self._steps, self._moments, cutoff, per_block)
        program = self._programs[cutoff, per_block]
        places = program.kept if backward else program.reused
        rows = int(places.max())

        multiply_adds = len(angles) * len(self._steps) * cutoff ** (self._joined_modes + 1)
        tasks = threads.count_tasks(math.ceil(len(angles) / per_block), multiply_adds)
        tasks = min(tasks, self._require_memory(cutoff, angles.itemsize * (rows * LANES + 2 * program.gate_entries)))
        tables = (cutoff, per_block, program.operations, program.schedule, program.indices, places, program.reused)
        gates = _aligned_empty((tasks, 2, program.gate_entries), angles.dtype)
        states = _aligned_empty((tasks, rows, LANES), angles.dtype)
        work = _aligned_empty((tasks, work_rows(cutoff), LANES), np.dtype(np.float64))
        arguments = (backward, *tables, gates, states, work, angles, moments, d_angles)
        threads.launch(amplitudes.run, amplitudes.run_threaded, tasks, arguments)

    def _samples_per_block(self, cutoff: int, batch: int) -> int:
        """Return LANES if it is quicker to give each lane a sample, and 1 if one sample should fill the lanes."""
        least_batch = 3
        if self._joined_modes > 2:  # a beam splitter leaves some modes to fill the lanes
            least_batch += cutoff**self._joined_modes // _AMPLITUDES_PER_SAMPLE
        return LANES if min(batch, LANES) >= least_batch else 1

    def _require_memory(self, cutoff: int, needed: int, device: torch.device | None = None) -> int:
        """Return how many threads have room for `needed` bytes each, and raise if not even one has."""
        if needed * torch.get_num_threads() < 1 << 27:  # too little to be worth asking the system
            return torch.get_num_threads()
        if device and device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
        else:
            free = psutil.virtual_memory().available
        if needed > free:
            raise QuanvexError(
                f"{self._joined_modes} joined modes at cutoff {cutoff} need {size_text(needed)} of memory, and "
                f"{size_text(free)} is free. Use fewer modes, a lower cutoff, a smaller batch or smaller inputs."
            )
        return free // needed


class _Fused(torch.autograd.Function):
    """`Fock.plain_moments`, with the kernel for its forward and backward pass."""

    @staticmethod
    def forward(ctx: Any, angles: Tensor, engine: Fock, cutoff: int) -> Tensor:
        ctx.save_for_backward(angles)
        ctx.engine, ctx.cutoff = engine, cutoff
        return torch.from_numpy(engine.forward_arrays(cutoff, as_array(angles)))

    @staticmethod
    def backward(ctx: Any, d_moments: Tensor) -> Any:
        (angles,) = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted
            plain = functools.partial(ctx.engine.plain_moments, ctx.cutoff)
            return *differentiable_gradients(plain, (angles,), d_moments), None, None
        d_angles = ctx.engine.backward_arrays(ctx.cutoff, as_array(angles), as_array(d_moments))
        return torch.from_numpy(d_angles), None, None


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return scratch memory in which no row straddles a cache line.

    It comes from NumPy, which asks for huge pages. With Numba's allocator, page faults cost more than a large gate.
    """
    size = math.prod(shape)
    raw = np.empty(size + LANES, dtype)
    skip = (-raw.ctypes.data % 64) // raw.itemsize
    return raw[skip : skip + size].reshape(shape)


def _needs_graph(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _readout_table(circuit: PhotonicCircuit, moments: list[tuple[int, str]], subsystems: list[list[int]]) -> AngleTable:
    """Tabulate each output, and then the squared norm of the whole state, as polynomials whose inputs are the moments.

    Nothing is renormalised, so the norms of all other subsystems multiply an expectation value.
    """
    symbols = {moment: Symbol("x", column) for column, moment in enumerate(moments)}
    polynomials = []
    for observable in circuit.observables:
        terms = []
        for coefficient, ((mode, letter),) in observable.terms:
            other_norms = [symbols[modes[0], NORM] for modes in subsystems if mode not in modes]
            terms.append(((symbols[mode, letter], *other_norms), coefficient))
        polynomials.append(Angle(tuple(terms)))
    all_norms = tuple(symbols[modes[0], NORM] for modes in subsystems)
    return AngleTable([*polynomials, Angle(((all_norms, 1.0),))], len(moments))


def _one_mode_steps_early(steps: list[PhotonicStep]) -> list[PhotonicStep]:
    """Move each one-mode step to just after the last beam splitter on its mode, when the joint state is smallest."""
    last_splitter: dict[int, int] = {}
    sort_keys = []
    for position, step in enumerate(steps):
        if step.name == "beamsplit":
            last_splitter |= dict.fromkeys(step.wires, position)
        sort_keys.append((last_splitter.get(step.wires[0], -1), position))
    return [steps[position] for _, position in sorted(sort_keys)]
