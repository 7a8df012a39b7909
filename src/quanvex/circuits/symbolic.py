"""An array of angles that code written for NumPy arrays or PyTorch tensors can compute with."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from quanvex.circuits.angles import FUNCTIONS, Angle
from quanvex.errors import QuanvexError

WHAT_SYMBOLS_TAKE = (
    f"Inputs and weights are symbols here. They take arithmetic, indexing, reshaping and {', '.join(FUNCTIONS)}, "
    "and the function must not branch on them."
)


class _Size(int):
    """An array's `size`, which is a number in NumPy and a method in PyTorch."""

    shape: tuple[int, ...]

    def __call__(self, dim: int | None = None) -> int | tuple[int, ...]:
        return self.shape if dim is None else self.shape[dim]


class SymbolicArray(NDArrayOperatorsMixin):
    """Angles of any shape, a single one included, in the guise of both an array and a tensor."""

    # Both libraries take these in calls such as `torch.ones(2, dtype=inputs.dtype, device=inputs.device)`.
    dtype = None
    device = "cpu"

    def __init__(self, values: Any) -> None:
        self.angles = angles_of(values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.angles.shape

    @property
    def ndim(self) -> int:
        return self.angles.ndim

    @property
    def size(self) -> _Size:
        size = _Size(self.angles.size)
        size.shape = self.shape
        return size

    @property
    def T(self) -> SymbolicArray:
        return SymbolicArray(self.angles.T)

    def __len__(self) -> int:
        if not self.ndim:  # PyTorch ends up here when it is asked to make a tensor of symbols.
            raise TypeError("A single symbol has no length, and a tensor cannot hold it. Join symbols with torch.stack")
        return len(self.angles)

    def __iter__(self) -> Iterator[SymbolicArray]:
        return map(SymbolicArray, self.angles)

    def __getitem__(self, index: Any) -> SymbolicArray:
        part = SymbolicArray(0)
        part.angles = np.asarray(self.angles[_plain(index)], object)  # A slice stays a view, as in both libraries.
        return part

    def __setitem__(self, index: Any, values: Any) -> None:
        angles = angles_of(values)
        self.angles[_plain(index)] = angles.item() if angles.size == 1 else angles

    def __float__(self) -> float:
        if self.angles.size != 1 or self.angles.item().symbols:
            raise _unsupported(f"Turning {self} into a number, as `if`, `float`, `math` and `torch.tensor` do,")
        return float(self.angles.item())

    def __bool__(self) -> bool:
        return bool(float(self))

    def __repr__(self) -> str:
        return str(self.angles)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return a NumPy array of single symbols, each of which both libraries still take."""
        array = np.empty(self.shape, object)
        for index in np.ndindex(self.shape):
            array[index] = self[index]
        return array

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        if name not in _ELEMENTWISE:
            raise _unsupported(f"The operation {name!r}")
        function = _ELEMENTWISE[name] if method == "__call__" else getattr(ufunc, method)
        result = _call(name, function, *arguments, **options)
        if out is None:
            return result
        (target,) = out
        if not isinstance(target, SymbolicArray):
            raise _unsupported(f"Changing an array of numbers in place, by {name!r},")
        if not target.ndim:  # `total += x[1]` makes a new single value, as it does with numbers.
            return result
        target[...] = result
        return target

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, options: Any) -> Any:
        return _call(function.__name__, _norm if function is np.linalg.norm else function, *arguments, **options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        name = function.__name__.removeprefix("linalg_")
        if name.startswith("__"):
            name = name.strip("_")
        if name not in _TORCH:
            raise _unsupported(f"PyTorch's {name!r}")
        return _call_as_torch(name, *arguments, **(options or {}))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _TORCH:
            raise AttributeError(f"The method or attribute {name!r} is not supported")
        return functools.partial(_call_as_torch, name, self)


def angles_of(values: Any) -> np.ndarray:
    """Return real numbers, symbols, arrays, tensors or lists of them as a new NumPy array of `Angle`s."""
    array = np.array(_plain(values), object)
    for index, value in np.ndenumerate(array):
        if isinstance(value, complex):
            raise _unsupported(f"The complex number {value} in an angle or an amplitude")
        array[index] = Angle.of(value)
    return array


def has_symbols(values: Any) -> bool:
    """Say whether an argument of a gate holds anything but numbers."""
    if isinstance(values, list | tuple):
        return any(map(has_symbols, values))
    return isinstance(values, SymbolicArray) or (isinstance(values, np.ndarray) and values.dtype == object)


def _plain(value: Any) -> Any:
    """Put NumPy arrays in place of symbolic ones and of tensors, and plain values in place of those without axes."""
    if isinstance(value, list | tuple):
        items = [_plain(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, SymbolicArray):
        return value.angles[()]
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
        return _plain(array.item()) if not array.ndim else _plain_entries(array)
    if hasattr(value, "__torch_function__"):
        if value.requires_grad:
            raise QuanvexError(
                "The function uses a tensor that requires gradients, which would become a constant. "
                "Make it an argument and name it in weights, or detach it."
            )
        return _plain(value.cpu().numpy())
    return value


def _plain_entries(array: np.ndarray) -> np.ndarray:
    return np.array(_plain(array.tolist()), object).reshape(array.shape) if array.dtype == object else array


def _symbolic(result: Any) -> Any:
    """Wrap the angles in a function's result, and leave anything else, such as a shape, as it is."""
    if isinstance(result, list | tuple):
        return type(result)(map(_symbolic, result))
    return SymbolicArray(result) if isinstance(result, Angle) or has_symbols(result) else result


def _call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    try:
        return _symbolic(function(*_plain(arguments), **{key: _plain(value) for key, value in options.items()}))
    except QuanvexError:
        raise
    except (TypeError, AttributeError) as error:  # NumPy asked an angle for something that only a number can do
        raise _unsupported(f"This call of {name!r}") from error


def _call_as_torch(name: str, /, *arguments: Any, **options: Any) -> Any:
    renamed = {_NUMPY_KEYWORDS.get(key, key): value for key, value in options.items() if value is not None}
    first, *others = arguments
    if not isinstance(first, list | tuple):
        array = first.angles if isinstance(first, SymbolicArray) else angles_of(first)
        return _call(name, functools.partial(_TORCH[name], array), *others, **renamed)
    return _call(name, _TORCH[name], *arguments, **renamed)


def _unsupported(what: str) -> QuanvexError:
    return QuanvexError(f"{what} is not supported. {WHAT_SYMBOLS_TAKE}")


def _on_angles(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function with its operands made arrays of angles, so that numbers and symbols may be mixed."""
    return lambda *operands: function(*map(angles_of, operands))


def _norm(array: np.ndarray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    # Without an axis, NumPy's norm 2 of a matrix is its largest singular value.
    if ord not in (None, 2, "fro") or (ord == 2 and axis is None and np.squeeze(array).ndim > 1):
        raise _unsupported("A norm other than the Euclidean one")
    return np.sqrt(np.sum(array * array, axis, keepdims=keepdims))


def _normalize(array: np.ndarray, ord: float = 2, axis: int = 1, eps: float = 1e-12) -> np.ndarray:
    """Divide by the norm as `torch.nn.functional.normalize` does, so that a row of zeros stays as it is."""
    if ord != 2:
        raise _unsupported("A norm other than the Euclidean one")
    return array * (np.sum(array * array, axis, keepdims=True) + eps**2) ** -0.5


def _pad(array: np.ndarray, pad: Any, mode: str = "constant", value: float = 0.0) -> np.ndarray:
    """Pad as `torch.nn.functional.pad` does, whose pairs of widths start at the last axis."""
    if mode != "constant":
        raise _unsupported(f"Padding in the mode {mode!r}")
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    unpadded_axes = [(0, 0)] * (array.ndim - len(widths))
    return np.pad(array, unpadded_axes + widths, constant_values=value)


def _sizes(arguments: tuple[Any, ...]) -> Any:
    """Read sizes or axes that came either one by one or as one sequence."""
    return arguments[0] if len(arguments) == 1 else arguments


def _transpose(array: np.ndarray, *axes: Any) -> np.ndarray:
    return np.swapaxes(array, *axes) if len(axes) == 2 else array.transpose(*axes)


def _flatten(array: np.ndarray, start_dim: int = 0, end_dim: int = -1) -> np.ndarray:
    return array.reshape(*array.shape[:start_dim], -1, *array.shape[end_dim:][1:])


def _squeeze(array: np.ndarray, axis: int | None = None) -> np.ndarray:
    return array.squeeze(axis) if axis is None or array.shape[axis] == 1 else array


def _converted(array: np.ndarray, *arguments: Any, **options: Any) -> np.ndarray:
    """Stand in for a change of device or of precision. One to whole numbers would change the values."""
    for argument in (*arguments, *options.values()):
        if any(kind in str(argument) for kind in ("int", "long", "bool")):
            raise _unsupported(f"A conversion to {argument}")
    return array


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda array, axis=None, keepdims=False: function(array, axis=axis, keepdims=keepdims)


_ARITHMETIC = ("add", "subtract", "multiply", "divide", "power", "negative", "absolute", "square", "matmul")
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    name: _on_angles(function)
    for name, function in {
        **{name: getattr(np, name) for name in (*FUNCTIONS, *_ARITHMETIC)},
        **dict.fromkeys(["positive", "conjugate"], lambda array: array),
        **dict.fromkeys(["deg2rad", "radians"], lambda array: array * (math.pi / 180)),
        "reciprocal": lambda array: 1 / array,
        "rsqrt": lambda array: array**-0.5,
        "sigmoid": lambda array: 0.5 + 0.5 * np.tanh(array / 2),
    }.items()
}
_TORCH_SYNONYMS = {
    **{"asin": "arcsin", "acos": "arccos", "atan": "arctan", "pow": "power", "neg": "negative", "mm": "matmul"},
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "true_divide": "divide", "mv": "matmul"},
}
_NUMPY_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "p": "ord", "shifts": "shift"}
_SAME_IN_NUMPY = ("stack", "hstack", "vstack", "dot", "outer", "cumsum", "flip", "roll", "tile", "ravel", "swapaxes")
_CONVERSIONS = ("to", "type", "type_as", "astype", "float", "double", "cpu", "contiguous", "detach", "numpy")

# These are PyTorch's functions and the methods of both libraries, as functions of arrays of angles. Those that mean
# different things in the two, such as `repeat` and `std`, are left out.
_TORCH: dict[str, Callable[..., Any]] = {
    **_ELEMENTWISE,
    **{name: _ELEMENTWISE[numpy_name] for name, numpy_name in _TORCH_SYNONYMS.items()},
    **{name: getattr(np, name) for name in (*_SAME_IN_NUMPY, "zeros_like", "ones_like")},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "prod")},
    **dict.fromkeys(_CONVERSIONS, _converted),
    **dict.fromkeys(["cat", "concat", "concatenate"], np.concatenate),
    **dict.fromkeys(["clone", "copy"], np.copy),
    **dict.fromkeys(["norm", "vector_norm"], _norm),
    **dict.fromkeys(["reshape", "view"], lambda array, *shape: array.reshape(_sizes(shape))),
    "permute": lambda array, *axes: array.transpose(_sizes(axes)),
    "normalize": _normalize,
    "pad": _pad,
    "t": np.transpose,
    "transpose": _transpose,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unsqueeze": np.expand_dims,
    "unbind": lambda array, axis=0: tuple(np.moveaxis(array, axis, 0)),
    "dim": np.ndim,
    "numel": np.size,
    "item": np.ndarray.item,
    "tolist": np.ndarray.tolist,
}
