"""Call a PennyLane function with symbols for its inputs and weights, and record what it does."""

import inspect
import math
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from quanvex.circuits.angles import Angle
from quanvex.circuits.symbolic import SymbolicArray, angles_of, has_symbols
from quanvex.errors import QuanvexError, extra, listing

Shapes = dict[str | None, tuple[int, ...]]  # by argument's name, or under None for one array that is passed by position

# How strongly a word in an argument's name suggests weights (positive) or inputs (negative). The first pattern that
# matches any of the words decides, so `input_params` counts as inputs.
_WEIGHT_SCORES = {
    "w|q?weights?|trainable": 2,
    "x|inputs?|features?|data|pixels?|patch|images?|img|samples?": -2,
    "q?params?|parameters?|vars?": 1,
}


def weight_shapes(weights: Any) -> Shapes:
    """Read the `weights` that `from_pennylane` was given."""
    given = weights if isinstance(weights, Mapping) else {None: weights}
    shapes: Shapes = {}
    for name, size in given.items():
        shape = tuple(size) if isinstance(size, Sequence) else (size,)
        if not all(isinstance(length, Integral) and int(length) >= 0 for length in shape):
            raise QuanvexError(
                "weights is the number of weights, the shape of their one array, or a dictionary of shapes by "
                f"argument's name, but got {weights!r}."
            )
        shapes[name] = () if name is not None and size == 1 else shape  # TorchLayer makes a scalar of the size 1.
    return shapes


def trace(function: Any, x: SymbolicArray, w: Sequence[Angle], shapes: Shapes) -> Any:
    """Call the function, and return a tape of its operations and of the measurements that it returns, in order."""
    qml = extra("pennylane", "pennylane")
    extra("autoray", "pennylane").register_backend(SymbolicArray, "numpy")  # `qml.math` then calls NumPy's functions.
    if isinstance(function, qml.QNode):
        if len(function.compile_pipeline):
            raise QuanvexError(
                "The QNode has transforms, which are not supported. Give its plain function, or a plain QNode."
            )
        function = function.func
    if not callable(function):
        raise QuanvexError(f"from_pennylane takes a QNode or a function, but got a {type(function).__name__}.")
    by_position, by_name = _arguments(function, x, w, shapes)
    try:
        with _taking_symbols(qml), qml.queuing.AnnotatedQueue() as queue:
            returned = function(*by_position, **by_name)
        operations = qml.tape.QuantumScript.from_queue(queue).operations
    except QuanvexError as error:
        if line := _failing_line(error, function):
            raise QuanvexError(f"In `{line}`: {error}") from error
        raise
    except Exception as error:  # the function is the user's, and was written for numbers
        reason, line = str(error).partition("\n")[0].rstrip("."), _failing_line(error, function)
        culprit = f"`{line}`" if line else "the call"
        raise UntraceableError(f"{culprit} raised {type(error).__name__}: {reason}.") from error

    def is_measurement(value: Any) -> bool:
        return isinstance(value, qml.measurements.MeasurementProcess)

    if isinstance(returned, np.ndarray):  # as from `np.array([qml.expval(...), ...])`
        returned = returned.tolist()
    measurements, _ = qml.pytrees.flatten(returned, is_measurement)
    if not measurements or not all(map(is_measurement, measurements)):
        raise QuanvexError("The function must return one qml.expval or qml.probs, or a list of them.")
    return qml.tape.QuantumScript(operations, measurements)


class UntraceableError(QuanvexError):
    """The user's function raised an error of its own, or of a library that it calls."""


def _failing_line(error: Exception, function: Any) -> str:
    """Return the last line that ran in the function's file, or nothing if its source is not at hand."""
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file and frame.line]
    return lines[-1] if lines else ""


def _arguments(function: Any, x: SymbolicArray, w: Sequence[Angle], shapes: Shapes) -> tuple[list[Any], dict[str, Any]]:
    """Return the arguments to pass by position, and those to pass by name."""
    arrays: dict[Any, SymbolicArray] = {}
    start = 0
    for name, shape in shapes.items():
        arrays[name] = SymbolicArray(np.array(w[start : start + math.prod(shape)], object).reshape(shape))
        start += math.prod(shape)
    if not w:
        return [x], {}
    if None in arrays:
        return [arrays[None], x] if _weights_first(function) else [x, arrays[None]], {}
    parameters = inspect.signature(function).parameters
    takes_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not takes_any_name and (strangers := [name for name in arrays if name not in parameters]):
        raise QuanvexError(f"weights names {listing(strangers)}, but the function takes {listing(parameters)}.")
    others = [name for name in parameters if name not in arrays]
    if not others:
        raise QuanvexError(f"weights names every argument ({listing(parameters)}), and leaves none for the inputs.")
    name_of_inputs = "inputs" if "inputs" in others else others[0]
    if name_of_inputs == next(iter(parameters)):
        return [x], arrays
    return [], {name_of_inputs: x, **arrays}


def _weights_first(function: Any) -> bool:
    """Say whether the names of the first two arguments put the weights first. Names that tell nothing do not."""
    names = list(inspect.signature(function).parameters)
    if len(names) < 2:
        return False
    lead = _weight_score(names[0]) - _weight_score(names[1])
    if lead == 1:  # too slight to decide on, as in `function(params, a)`
        raise QuanvexError(
            f"Of the arguments {names[0]!r} and {names[1]!r}, either could be the weights. "
            "Call them inputs and weights."
        )
    return lead > 1


def _weight_score(name: str) -> int:
    """Score an argument's name, in snake_case or camelCase, by `_WEIGHT_SCORES`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    for pattern, score in _WEIGHT_SCORES.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return score
    return 0


@contextmanager
def _taking_symbols(qml: Any) -> Iterator[None]:
    """Replace, for a while, the two pieces of PennyLane that fail on symbols and have no public way round them.

    `StatePrep` compares a state's norm with 1, and an array of `pennylane.numpy` does not leave arithmetic to its other
    operand. Numbers still go through PennyLane's own code.
    """
    from unittest.mock import patch

    numeric_preprocess, numeric_ufunc = qml.StatePrep._preprocess, qml.numpy.tensor.__array_ufunc__

    def array_ufunc(array: Any, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if has_symbols(operands):
            return SymbolicArray(0).__array_ufunc__(ufunc, method, *operands, **options)
        return numeric_ufunc(array, ufunc, method, *operands, **options)

    def preprocess(state: Any, wires: Any, pad_with: Any, normalize: bool, validate_norm: bool) -> Any:
        if not has_symbols(state):
            return numeric_preprocess(state, wires, pad_with, normalize, validate_norm)
        values, size = angles_of(state), 2 ** len(qml.wires.Wires(wires))
        if values.ndim == 0 or values.size != values.shape[-1]:
            raise QuanvexError(f"An amplitude embedding takes one row of values, but got the shape {values.shape}.")
        if values.size > size or (values.size < size and pad_with is None):
            raise QuanvexError(
                f"This amplitude embedding takes {size} values, or fewer with pad_with, but got {values.size}."
            )
        padding = [pad_with] * (size - values.size)
        return SymbolicArray([*values.flat, *padding])

    with (
        patch.object(qml.StatePrep, "_preprocess", staticmethod(preprocess)),
        patch.object(qml.numpy.tensor, "__array_ufunc__", array_ufunc),
    ):
        yield
