"""The Fock engine: any photonic circuit, on photon numbers below a cutoff."""

import math
from collections import defaultdict
from numbers import Integral

import psutil
import torch
from torch import Tensor

from quanvex.circuits import PhotonicCircuit
from quanvex.engines.angles import AngleTable
from quanvex.engines.fock_gates import affine_matrices, splitter_blocks
from quanvex.engines.fock_state import Factor
from quanvex.engines.optics import DIAGONAL, Step, steps, widest_state
from quanvex.errors import DivergedError, QuanvexError, size_text

MAX_CUTOFF = 64

_AFFINE = ("displace", "squeeze")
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
        self._circuit, self._steps, self._given = circuit.rebuilt(circuit.gates), _hoisted(steps(circuit)), cutoff
        self.cutoff: int | None = cutoff
        self.kept_norm: Tensor | None = None
        # Gates of one kind get their matrices together, and those without inputs get one for the whole batch.
        batches = defaultdict(list)
        for step in self._steps:
            batches[_batch_of(step)].append(step)
        self._tables = {
            batch: AngleTable([s.angle * (s.name == name) for name in batch[0] for s in own], circuit.n_inputs)
            for batch, own in batches.items()
        }
        splitters = [step for step in self._steps if step.name == "beamsplit"]
        self._shared_splitters = all(_batch_of(step)[1] for step in splitters)
        self.widest = widest_state(circuit)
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
                raise DivergedError(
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
        numbers = torch.arange(cutoff, device=x.device, dtype=x.dtype)
        gates = {}
        for (names, shared), table in self._tables.items():
            angles = table(x.new_zeros(1, x.shape[1]) if shared else x, w).T.tensor_split(len(names))
            gates[names, shared] = iter(_matrices(names, angles, numbers))
        vacuum = (numbers == 0).to(x.dtype.to_complex())[:, None].expand(cutoff, len(x))
        factors = [Factor([mode], vacuum, {}) for mode in range(self._circuit.modes)]
        for step in self._steps:
            factor, gate = factors[step.wires[0]], next(gates[_batch_of(step)])
            if step.name != "beamsplit":
                factor.hold(step.wires[0], gate)
                continue
            factor.split(factors[step.wires[1]], step.wires, gate)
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


def _batch_of(step: Step) -> tuple[tuple[str, ...], bool]:
    """The kind of a step's matrix, and whether all samples share it."""
    names = next(kind for kind in (DIAGONAL, _AFFINE, ("beamsplit",)) if step.name in kind)
    return names, all(symbol.kind == "w" for symbol in step.angle.symbols)


def _matrices(names: tuple[str, ...], angles: tuple[Tensor, ...], numbers: Tensor) -> Tensor:
    """From one (gates, batch) array of angles per name to (gates, batch, ...) diagonals, matrices or blocks."""
    if names == DIAGONAL:
        argument = (angles[0][..., None] + angles[1][..., None] * numbers) * numbers
        return torch.complex(argument.cos(), argument.sin())
    if names == _AFFINE:
        return affine_matrices(angles[0], angles[1], len(numbers)).to(numbers.dtype.to_complex())
    return splitter_blocks(angles[0], len(numbers))


def _hoisted(program: list[Step]) -> list[Step]:
    """Each one-mode step directly after the last beam splitter on its mode, while the joint state is smallest."""
    latest: dict[int, int] = {}
    places = []
    for at, step in enumerate(program):
        if step.name == "beamsplit":
            latest |= dict.fromkeys(step.wires, at)
        places.append((latest.get(step.wires[0], -1), at))
    return [program[at] for _, at in sorted(places)]
