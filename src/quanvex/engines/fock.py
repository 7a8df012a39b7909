"""The Fock engine: any photonic circuit, on photon numbers below a cutoff.

Modes keep separate states until a beam splitter joins them, and the one-mode gates between two beam splitters are
multiplied together before they touch a joint state.
"""

import math
from dataclasses import dataclass
from numbers import Integral

import psutil
import torch
from torch import Tensor

from quanvex.circuits import PhotonicCircuit
from quanvex.engines.angles import AngleTable
from quanvex.engines.fock_gates import affine_matrices, block_order, splitter_blocks
from quanvex.engines.optics import DIAGONAL, steps
from quanvex.errors import QuanvexError, size_text

MAX_CUTOFF = 64

_LADDER = (4, 6, 9, 12, 16, 21, 27, 34, 42, 52, MAX_CUTOFF)
_MOST_AMPLITUDES = 1 << 21  # per sample, on the ladder
_CHUNK_AMPLITUDES = 1 << 22
# Two rungs must agree to half the promised 1%, and the higher one is returned. Below the floor, the test is absolute.
_TOLERANCE, _FLOOR, _LEAST_NORM = 0.005, 0.01, 0.995


class Fock:
    """Maps inputs (batch, n_inputs) and weights (n_weights,) to (batch, n_outputs).

    Without a `cutoff`, every call climbs to one at which its own readout has converged. `cutoff` and `kept_norm`
    describe the last call.
    """

    name = "Fock"

    def __init__(self, circuit: PhotonicCircuit, cutoff: int | None) -> None:
        if cutoff is not None and not (isinstance(cutoff, Integral) and 2 <= cutoff <= MAX_CUTOFF):
            raise QuanvexError(f"A cutoff is a whole number from 2 to {MAX_CUTOFF}, but got {cutoff!r}.")
        self._circuit, self._steps, self._given = circuit.rebuilt(circuit.gates), steps(circuit), cutoff
        self.cutoff: int | None = cutoff
        self.kept_norm: Tensor | None = None
        # One table per kind of step, so that each kind's matrices are made together.
        kinds = {"phase": DIAGONAL, "affine": ("displace", "squeeze")}
        self._tables = {}
        for kind, names in kinds.items():
            own = [step for step in self._steps if step.name in names]
            angles = [step.angle * (step.name == name) for name in names for step in own]
            self._tables[kind] = AngleTable(angles, circuit.n_inputs)
        splitters = [step for step in self._steps if step.name == "beamsplit"]
        self._tables["splitter"] = AngleTable([step.angle for step in splitters], circuit.n_inputs)
        self._shared_splitters = all(symbol.kind == "w" for step in splitters for symbol in step.angle.symbols)
        joined = {mode: {mode} for mode in range(circuit.modes)}
        for step in splitters:
            union = joined[step.wires[0]] | joined[step.wires[1]]
            joined |= dict.fromkeys(union, union)
        self.widest = max(map(len, joined.values()))  # the most modes in one joint state
        self._passes = 2 + self.widest + 4 * len(splitters)
        self._require_memory(cutoff or _LADDER[1], 8 * 4, None)

    def __call__(self, x: Tensor, w: Tensor) -> Tensor:
        if self._given:
            values, norm = self.run(x, w, self._given)
        else:
            values, norm, self.cutoff = self._converged(x, w)
        self.kept_norm = norm.detach()
        return values

    def _converged(self, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor, int]:
        rungs = [*_LADDER[:2], *(cutoff for cutoff in _LADDER[2:] if cutoff**self.widest <= _MOST_AMPLITUDES)]
        with torch.no_grad():
            values, norm = self.run(x, w, rungs[0])
            for cutoff in rungs[1:]:
                lower, (values, norm) = values, self.run(x, w, cutoff)
                moved = (values - lower).abs() > _TOLERANCE * values.abs().clamp(min=_FLOOR)
                if not (moved.any() or (norm < _LEAST_NORM).any()):
                    break
            else:
                raise QuanvexError(
                    f"The readout has not converged to 1% at cutoff {rungs[-1]}, with {norm.min():.1%} "
                    "of the norm kept. Scale the inputs and the squeezing down, or give a cutoff."
                )
        if torch.is_grad_enabled() and (x.requires_grad or w.requires_grad):
            values, norm = self.run(x, w, cutoff)
        return values, norm, cutoff

    def run(self, x: Tensor, w: Tensor, cutoff: int) -> tuple[Tensor, Tensor]:
        """The outputs, and each sample's squared norm."""
        rows = max(1, _CHUNK_AMPLITUDES // cutoff ** max(self.widest, 2 if self._shared_splitters else 3))
        recorded = torch.is_grad_enabled() and (x.requires_grad or w.requires_grad)
        states = len(x) * self._passes if recorded else 4 * min(rows, len(x))
        self._require_memory(cutoff, 2 * x.element_size() * states, x.device)
        parts = [self._run_part(part, w, cutoff) for part in x.split(rows)]
        return parts[0] if len(parts) == 1 else (torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]))

    def _require_memory(self, cutoff: int, bytes_per_amplitude: int, device: torch.device | None) -> None:
        needed = bytes_per_amplitude * cutoff**self.widest
        if needed < 1 << 27:
            return
        free = (
            torch.cuda.mem_get_info(device)[0]
            if device and device.type == "cuda"
            else psutil.virtual_memory().available
        )
        if needed > free:
            raise QuanvexError(
                f"{self.widest} joined modes at cutoff {cutoff} need {size_text(needed)} of memory, and "
                f"{size_text(free)} is free. Use fewer modes, a lower cutoff, a smaller batch or smaller inputs."
            )

    def _run_part(self, x: Tensor, w: Tensor, cutoff: int) -> tuple[Tensor, Tensor]:
        kind = x.dtype.to_complex()
        numbers = torch.arange(cutoff, device=x.device, dtype=x.dtype)
        turn, kerr = self._tables["phase"](x, w).T.tensor_split(2)
        argument = (turn[..., None] + kerr[..., None] * numbers) * numbers
        phases = iter(torch.complex(argument.cos(), argument.sin()))
        shift, log_stretch = self._tables["affine"](x, w).T.tensor_split(2)
        matrices = iter(affine_matrices(shift, log_stretch, cutoff).to(kind))
        thetas = self._tables["splitter"](x.new_zeros(1, x.shape[1]) if self._shared_splitters else x, w)
        blocks = iter(splitter_blocks(thetas.T, cutoff))

        vacuum = (numbers == 0).to(kind).expand(len(x), cutoff)
        factors = [_Factor([mode], vacuum, {}) for mode in range(self._circuit.modes)]
        for name, wires, _ in self._steps:
            factor = factors[wires[0]]
            if name != "beamsplit":
                factor.hold(wires[0], next(phases if name in DIAGONAL else matrices))
                continue
            factor.split(factors[wires[1]], wires, next(blocks))
            for mode in factor.modes:
                factors[mode] = factor

        distinct = list({id(factor): factor for factor in factors}.values())
        read = {pair for observable in self._circuit.observables for term in observable.terms for pair in term.factors}
        results = [
            factor.readings(sorted(pair for pair in read if pair[0] in factor.modes), numbers) for factor in distinct
        ]
        norms = [norm for norm, _ in results]
        values = {  # nothing is renormalised, so every other factor's norm multiplies a reading
            pair: math.prod(norms[:at] + norms[at + 1 :], start=value)
            for at, (_, readings) in enumerate(results)
            for pair, value in readings.items()
        }
        tied = 0 * (x.sum(1) + w.sum())  # keeps a constant output in the graph
        outputs = [
            sum((t.coefficient * values[t.factors[0]] for t in o.terms), tied) for o in self._circuit.observables
        ]
        return torch.stack(outputs, 1), math.prod(norms[1:], start=norms[0])


@dataclass
class _Factor:
    """The state of some modes, (batch, cutoff, ...) with one axis for each of `modes`, and gates not yet applied."""

    modes: list[int]
    state: Tensor
    held: dict[int, Tensor]  # (batch, cutoff) if diagonal, else (batch, cutoff, cutoff)

    def hold(self, mode: int, gate: Tensor) -> None:
        if len(self.modes) == 1:
            self.state = gate * self.state if gate.ndim == 2 else (gate * self.state[:, None]).sum(2)
        elif (earlier := self.held.get(mode)) is None:
            self.held[mode] = gate
        elif gate.ndim == 2:
            self.held[mode] = gate * earlier if earlier.ndim == 2 else gate[:, :, None] * earlier
        else:
            self.held[mode] = gate * earlier[:, None] if earlier.ndim == 2 else gate @ earlier

    def _release(self, mode: int) -> None:
        if (gate := self.held.pop(mode, None)) is not None:
            self._lead(mode)
            flat = self.state.flatten(2)
            self.state = (gate[:, :, None] * flat if gate.ndim == 2 else gate @ flat).reshape(self.state.shape)

    def _lead(self, *modes: int) -> None:
        order = [*modes, *(mode for mode in self.modes if mode not in modes)]
        if order != self.modes:
            self.state = self.state.permute(0, *(1 + self.modes.index(mode) for mode in order))
            self.modes = order

    def split(self, other: "_Factor", wires: tuple[int, ...], blocks: Tensor) -> None:
        """Apply a beam splitter, taking in the factor that holds its second mode."""
        for factor, mode in zip((self, other), wires, strict=True):
            factor._release(mode)
        batch, cutoff = self.state.shape[:2]
        if other is not self:
            self.modes, self.held = self.modes + other.modes, self.held | other.held
            product = self.state.flatten(1)[:, :, None] * other.state.flatten(1)[:, None]
            self.state = product.reshape(batch, *[cutoff] * len(self.modes))
        self._lead(*wires)
        order, back = (torch.tensor(indices, device=blocks.device) for indices in block_order(cutoff))
        shape, rest = self.state.shape, cutoff ** (len(self.modes) - 2)
        # The blocks are real, so they act on real and imaginary parts alike.
        pairs = torch.view_as_real(self.state.reshape(batch, cutoff**2, rest)).index_select(1, order)
        mixed = blocks @ pairs.reshape(batch, cutoff, cutoff, 2 * rest)
        self.state = torch.view_as_complex(mixed.reshape(pairs.shape).index_select(1, back)).reshape(shape)

    def readings(self, wanted: list[tuple[int, str]], numbers: Tensor) -> tuple[Tensor, dict[tuple[int, str], Tensor]]:
        """The squared norm, and the value of each (mode, letter)."""
        for mode in sorted(self.held, key=self.modes.index):
            self._release(mode)
        weights = torch.view_as_real(self.state).square()
        found = {}
        for mode, letter in wanted:
            axis = 1 + self.modes.index(mode)
            if letter == "N":
                found[mode, letter] = weights.sum([at for at in range(1, weights.ndim) if at != axis]) @ numbers
            else:
                state = self.state.movedim(axis, -1)
                lowered = (state[..., :-1].conj() * state[..., 1:] * numbers[1:].sqrt()).flatten(1).sum(1)
                found[mode, letter] = 2 * (lowered.real if letter == "X" else lowered.imag)
        return weights.flatten(1).sum(1), found
