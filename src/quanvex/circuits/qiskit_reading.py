"""Read the instructions of a Qiskit circuit as steps."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from quanvex.circuits.angles import FUNCTIONS, Angle
from quanvex.circuits.base import AMPLITUDES
from quanvex.circuits.controlled import MAX_CONTROLS
from quanvex.circuits.qubit import GATES
from quanvex.circuits.steps import MEASURE, PHASE, RESET, Outcome, Step, controlled, inverted, switched
from quanvex.errors import QuanvexError, extra

_WITHOUT_EFFECT = ("id", "delay", "barrier")
_SYMPY_FUNCTIONS = {name: name for name in FUNCTIONS} | {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
_SYMPY_FUNCTIONS["Abs"] = "abs"
# The operators of Qiskit's classical expressions, by their names there.
_BINARY_OPERATORS: dict[str, Callable[[int, int], int]] = {
    **{"BIT_AND": operator.and_, "BIT_OR": operator.or_, "BIT_XOR": operator.xor},
    **{"LOGIC_AND": operator.and_, "LOGIC_OR": operator.or_, "EQUAL": operator.eq, "NOT_EQUAL": operator.ne},
    **{"LESS": operator.lt, "LESS_EQUAL": operator.le, "GREATER": operator.gt, "GREATER_EQUAL": operator.ge},
}


class InstructionReader:
    """Turns the instructions of one `QuantumCircuit` into steps, in time order."""

    def __init__(self, symbols: Mapping[Any, Angle]) -> None:
        """`symbols` gives the input or the weight that each `Parameter` stands for."""
        self._symbols = symbols
        self._library = extra("qiskit.circuit", "qiskit")
        self._standard_gates = extra("qiskit.circuit.library", "qiskit").get_standard_gate_name_mapping()
        self._results: dict[int, object] = {}  # the latest measurement into each classical bit

    def steps(self, source: Any, qubits: Sequence[int], clbits: Sequence[int], inside: str = "") -> list[Step]:
        """Return the steps of a circuit whose qubit k is `qubits[k]`, and whose classical bit k is `clbits[k]`.

        `inside` names the outermost gate whose definition is being expanded, for messages.
        """
        qubit_of = dict(zip(source.qubits, qubits, strict=True))
        clbit_of = dict(zip(source.clbits, clbits, strict=True))
        steps = [Step(PHASE, self._angles([source.global_phase], "global_phase"))] if inside else []
        for instruction in source.data:
            operation = instruction.operation
            wires, bits = [qubit_of[bit] for bit in instruction.qubits], [clbit_of[bit] for bit in instruction.clbits]
            if isinstance(operation, self._library.IfElseOp):
                steps += self._branches(operation, wires, bits, clbit_of, inside)
            elif not instruction.is_directive() or isinstance(operation, self._library.Store):
                steps += self._operation(operation, wires, bits, inside)
        return steps

    def _operation(self, operation: Any, qubits: list[int], clbits: list[int], inside: str) -> list[Step]:
        name = operation.name
        if name in _WITHOUT_EFFECT:
            return []
        if isinstance(operation, self._library.Measure):
            self._results[clbits[0]] = result = object()
            return [Step(MEASURE, wires=qubits, result=result)]
        if isinstance(operation, self._library.Reset):
            return [Step(RESET, wires=qubits)]
        if name == "global_phase":
            return [Step(PHASE, self._angles(operation.params, name))]
        if name == "ParameterizedInitialize":  # Qiskit's first qubit is the lowest bit, and ours the highest.
            return [Step(AMPLITUDES, self._angles(operation.params, name), qubits[::-1])]
        if self._is_ours(operation):
            angles = self._angles(operation.params, name)
            if name == "cu":  # Its fourth angle is a phase on the control.
                return [Step(name, angles[:3], qubits), Step(PHASE, angles[3:], on={qubits[0]: 1})]
            return [Step(name, angles, qubits)]
        if isinstance(operation, self._library.AnnotatedOperation):
            return self._annotated(operation.base_op, operation.modifiers, qubits, inside)
        if isinstance(operation, self._library.ControlledGate) and self._is_ours(operation.base_gate):
            base, count = operation.base_gate.name, operation.num_ctrl_qubits
            # A gate with ancillas, several targets or a further phase has other sizes, and goes by its definition.
            if count <= MAX_CONTROLS and GATES[base] == (len(operation.params), len(qubits) - count):
                on = _control_bits(qubits[:count], operation.ctrl_state)
                return [Step(base, self._angles(operation.params, name), qubits[count:], on)]
        unsupported = QuanvexError(f"The gate {name!r}{inside} is not supported, and is not made of gates that are.")
        try:
            definition = getattr(operation, "definition", None)
        except Exception as error:  # its definition needs numbers in place of parameters
            raise unsupported from error
        if definition is None:
            raise unsupported
        return self.steps(definition, qubits, clbits, inside or f", inside {name!r},")

    def _is_ours(self, gate: Any) -> bool:
        """Say whether it is a standard gate that `Circuit` has, and not a user's gate of the same name."""
        return gate.name in GATES and getattr(gate, "base_class", None) is self._standard_gates[gate.name].base_class

    def _annotated(self, base: Any, modifiers: Sequence[Any], qubits: list[int], inside: str) -> list[Step]:
        """Return the steps of a gate under its modifiers. The last is the outermost, and its controls come first."""
        if not modifiers:
            return self._operation(base, qubits, [], inside)
        *inner, modifier = modifiers
        if isinstance(modifier, self._library.ControlModifier):
            count = modifier.num_ctrl_qubits
            on = _control_bits(qubits[:count], modifier.ctrl_state)
            return controlled(self._annotated(base, inner, qubits[count:], inside), on)
        power = -1 if isinstance(modifier, self._library.InverseModifier) else modifier.power
        if not isinstance(power, int | float) or power != int(power):
            raise QuanvexError(f"The power {power} of {base.name!r}{inside} is not supported: it is no whole number.")
        steps = self._annotated(base, inner, qubits, inside)
        return (inverted(steps) if power < 0 else steps) * abs(int(power))

    def _branches(
        self, operation: Any, qubits: list[int], clbits: list[int], clbit_of: Mapping[Any, int], inside: str
    ) -> list[Step]:
        """Return the steps of an `if_test` and of its else branch."""
        expr = extra("qiskit.circuit.classical.expr", "qiskit")
        condition = operation.condition
        if isinstance(condition, tuple):
            condition = expr.lift_legacy_condition(condition)
        read = [bit for variable in expr.iter_vars(condition) for bit in self._bits_of(variable)]
        result_of = {bit: self._results[clbit_of[bit]] for bit in read if clbit_of[bit] in self._results}

        def holds(outcome: Outcome) -> bool:
            return bool(self._value(condition, {bit: outcome[result] for bit, result in result_of.items()}))

        steps = []
        for block, test in zip(operation.blocks, [holds, lambda outcome: not holds(outcome)], strict=False):
            steps += switched(self.steps(block, qubits, clbits, inside), list(result_of.values()), test)
        return steps

    def _bits_of(self, variable: Any) -> list[Any]:
        """Return the classical bits that a variable of a condition stands for, the lowest first."""
        if variable.standalone:
            raise QuanvexError(f"The classical variable {variable.name!r} is not supported. Test measured bits.")
        return [variable.var] if isinstance(variable.var, self._library.Clbit) else list(variable.var)

    def _value(self, node: Any, bits: Mapping[Any, int]) -> int:
        """Evaluate a classical expression. A bit that nothing was measured into is 0."""
        kind = type(node).__name__
        if kind == "Value":
            return node.value
        if kind == "Var":
            return sum(bits.get(bit, 0) << place for place, bit in enumerate(self._bits_of(node)))
        if kind == "Index":
            return self._value(node.target, bits) >> self._value(node.index, bits) & 1
        if kind == "Binary" and node.op.name in _BINARY_OPERATORS:
            return _BINARY_OPERATORS[node.op.name](self._value(node.left, bits), self._value(node.right, bits))
        width = getattr(node.type, "width", None)  # A truth value has none.
        if kind == "Cast":
            operand = self._value(node.operand, bits)
            return operand % 2**width if width else bool(operand)
        if kind == "Unary" and node.op.name in ("BIT_NOT", "LOGIC_NOT"):
            return self._value(node.operand, bits) ^ (2 ** (width or 1) - 1)
        name = node.op.name if hasattr(node, "op") else kind
        raise QuanvexError(f"The operator {name} in the condition of an if_test is not supported.")

    def _angles(self, values: Sequence[Any], gate: str) -> list[Angle]:
        """Convert numbers and `ParameterExpression`s. `gate` is named if one cannot be."""
        angles = []
        for value in values:
            try:
                if getattr(value, "parameters", None):
                    symbols = {parameter.sympify(): self._symbols[parameter] for parameter in value.parameters}
                    angles.append(_from_sympy(value.sympify(), symbols))
                else:
                    angles.append(Angle.of(float(value)))
            except TypeError:
                raise QuanvexError(
                    f"The angle {value} of {gate!r} is not supported: angles are real, and made of arithmetic and "
                    f"{', '.join(FUNCTIONS)}."
                ) from None
        return angles


def _control_bits(controls: Sequence[int], state: int) -> dict[int, int]:
    """Return the bit that each control must have. The first control is the lowest bit of Qiskit's `ctrl_state`."""
    return {qubit: state >> place & 1 for place, qubit in enumerate(controls)}


def _from_sympy(node: Any, symbols: Mapping[Any, Angle]) -> Angle:
    """Convert a SymPy expression, and raise a TypeError if it is complex or has a function that angles lack."""
    if node in symbols:
        return symbols[node]
    if node.is_number:
        return Angle.of(float(node))
    operands, name = [_from_sympy(operand, symbols) for operand in node.args], type(node).__name__
    if node.is_Add:
        return sum(operands, Angle())
    if node.is_Mul:
        return math.prod(operands, start=Angle.of(1))
    if node.is_Pow:
        return operands[0] ** operands[1]
    if name in ("re", "conjugate"):  # SymPy does not know that the parameters are real.
        return operands[0]
    if name in _SYMPY_FUNCTIONS:
        return operands[0].called(_SYMPY_FUNCTIONS[name])
    raise TypeError(name)
