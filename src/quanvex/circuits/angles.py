"""Angle expressions: sums, products and the usual functions of numbers, inputs and weights."""

from __future__ import annotations

import ast
import math
import operator
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partialmethod
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from quanvex.errors import QuanvexError

MAX_SYMBOLS = 100_000
MAX_TERMS = 10_000
MAX_DEGREE = 16
_NEARLY_ZERO = 1e-30

# NumPy and PyTorch both have each under this name.
FUNCTIONS = ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "sqrt", "exp", "log", "abs")


class Symbol(NamedTuple):
    """One input or one weight of a circuit, such as `x0` or `w3`."""

    kind: str  # "x" for an input, "w" for a weight
    number: int

    def __str__(self) -> str:
        return f"{self.kind}{self.number}"


class Declaration(NamedTuple):
    """One call of `inputs` or `weights`. It tells a circuit how many there are, used or not."""

    kind: str
    size: int
    token: str = ""  # unique to one call of `weights`, so that a circuit can refuse to mix two calls


class Call(NamedTuple):
    """A factor of an angle that is no polynomial: one of `FUNCTIONS` of an angle, or a power of one."""

    kind: str  # This is "f", and with `text` it sorts calls among symbols.
    text: str
    function: str  # or "pow"
    argument: Angle
    exponent: float = 1.0

    def write(self, argument: str, format_number: Callable[[float], str]) -> str:
        if self.function != "pow":
            return f"{self.function}({argument})"
        sign = "-" if self.exponent < 0 else ""
        return f"({argument})**({sign}{format_number(abs(self.exponent))})"

    def apply(self, value: Any) -> Any:
        """Apply the function to a number, an array or a tensor."""
        if self.function == "pow":
            return value**self.exponent if hasattr(value, "shape") else np.float64(value) ** self.exponent
        if isinstance(value, Real | np.ndarray):
            return getattr(np, self.function)(value)
        return getattr(value, self.function)()


Monomial = tuple[Symbol | Call, ...]  # a product, sorted; the empty one is the number 1


@dataclass(frozen=True, eq=False)
class Angle:
    """A gate's parameter: an expression of the inputs and weights, in radians.

    Get angles from `qx.inputs` and `qx.weights`, and combine them with numbers and each other by `+`, `-`, `*`,
    `/` and `**`. For qubits, NumPy's `sin`, `cos`, `tan`, `arcsin`, `arccos`, `arctan`, `tanh`, `sqrt`, `exp`, `log`
    and `abs` take them too. Equal polynomials compare equal.

    Args:
        terms: The sorted (monomial, coefficient) pairs whose sum is the angle. Without any, the angle is 0.
        declarations: The calls of `qx.inputs` and `qx.weights` that its symbols came from.

    Examples:
        >>> import quanvex as qx
        >>> x, w = qx.inputs(2), qx.weights(1)
        >>> angle = 2 * (x[0] + w[0]) * x[1]
        >>> angle
        2*w0*x1 + 2*x0*x1
        >>> angle.value(x=[1.0, 0.5], w=[3.0])
        4.0
    """

    terms: tuple[tuple[Monomial, float], ...] = ()
    declarations: frozenset[Declaration] = frozenset()

    @staticmethod
    def of(value: Angle | float) -> Angle:
        """Return a number as a constant angle, and an angle as it is."""
        if isinstance(value, Angle):
            return value
        if not isinstance(value, Real):
            raise QuanvexError(
                f"An angle is made of numbers, qx.inputs and qx.weights, but got a {type(value).__name__}. "
                "Data and trained values enter when the layer runs."
            )
        return _collect([((), float(value))], frozenset())

    @property
    def symbols(self) -> frozenset[Symbol]:
        """The inputs and weights that occur in the angle."""
        symbols: set[Symbol] = set()
        for monomial, _ in self.terms:
            for factor in monomial:
                symbols |= factor.argument.symbols if isinstance(factor, Call) else {factor}
        return frozenset(symbols)

    @property
    def calls(self) -> list[Call]:
        """The factors that keep the angle from being a polynomial, without those within them."""
        return [factor for monomial, _ in self.terms for factor in monomial if isinstance(factor, Call)]

    @property
    def constant(self) -> float:
        """The term that has no input or weight in it."""
        return dict(self.terms).get((), 0.0)

    def part(self, *kinds: str) -> Angle:
        """Return the sum of the terms whose symbols are of exactly these kinds.

        `part("x")` keeps the terms of inputs alone, and `part("x", "w")` those that multiply an input by a weight.
        """
        terms = [
            (monomial, coefficient)
            for monomial, coefficient in self.terms
            if {symbol.kind for symbol in monomial} == set(kinds)
        ]
        return Angle(tuple(terms))

    def value(self, x: Any, w: Any) -> Any:
        """Evaluate the angle at inputs `x` and weights `w`: numbers, tensors or anything that adds and multiplies."""
        values = {"x": x, "w": w}

        def value_of(factor: Symbol | Call) -> Any:
            if isinstance(factor, Call):
                return factor.apply(factor.argument.value(x, w))
            return values[factor.kind][factor.number]

        products = (math.prod(map(value_of, monomial), start=coefficient) for monomial, coefficient in self.terms)
        return sum(products) + 0.0  # a float even if there are no terms

    def replaced(self, replacements: Mapping[Any, Angle | float]) -> Angle:
        """Return the angle with these angles or numbers in place of some of its symbols or calls."""

        def replacement(factor: Symbol | Call) -> Angle:
            if factor in replacements:
                return Angle.of(replacements[factor])
            if isinstance(factor, Call):
                return factor.argument.replaced(replacements).called(factor.function, factor.exponent)
            return Angle((((factor,), 1.0),))

        products = (math.prod(map(replacement, monomial), start=Angle.of(number)) for monomial, number in self.terms)
        return sum(products, Angle())

    def called(self, function: str, exponent: float = 1.0) -> Angle:
        """Return one of `FUNCTIONS` of the angle, or for "pow" its power."""
        call = Call("f", "", function, Angle(self.terms), exponent)
        if self.symbols:
            call = call._replace(text=call.write(self.exact(), _exact_number))
            return Angle((((call,), 1.0),), self.declarations)
        with np.errstate(all="ignore"):  # `_collect` refuses what is not finite.
            return _collect([((), float(call.apply(self.constant)))], self.declarations)

    # NumPy calls the method of a function's name on any object.
    sin, cos, tan, arcsin, arccos, arctan, tanh, sqrt, exp, log, __abs__ = (
        partialmethod(lambda angle, function: angle.called(function), function) for function in FUNCTIONS
    )

    def __add__(self, other: Angle | float) -> Angle:
        other = Angle.of(other)
        return _collect(self.terms + other.terms, self.declarations | other.declarations)

    def __mul__(self, other: Angle | float) -> Angle:
        other = Angle.of(other)
        if len(self.terms) * len(other.terms) > MAX_TERMS:
            raise QuanvexError(f"An angle may multiply out to at most {MAX_TERMS:,} terms.")
        products = [
            (tuple(sorted(left_monomial + right_monomial)), left_coefficient * right_coefficient)
            for left_monomial, left_coefficient in self.terms
            for right_monomial, right_coefficient in other.terms
        ]
        if any(len(monomial) > MAX_DEGREE for monomial, _ in products):
            raise QuanvexError(f"A term of an angle may have at most {MAX_DEGREE} factors.")
        return _collect(products, self.declarations | other.declarations)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Angle:
        return self * -1

    def __sub__(self, other: Angle | float) -> Angle:
        return self + -Angle.of(other)

    def __rsub__(self, other: float) -> Angle:
        return -self + other

    def __truediv__(self, other: Angle | float) -> Angle:
        divisor = Angle.of(other)
        if divisor.symbols:
            return self * divisor.called("pow", -1.0)
        if not divisor.constant:
            raise QuanvexError("An angle cannot be divided by 0.")
        terms = [(monomial, coefficient / divisor.constant) for monomial, coefficient in self.terms]
        return _collect(terms, self.declarations)

    def __rtruediv__(self, other: float) -> Angle:
        return Angle.of(other) / self

    def __pow__(self, other: Angle | float) -> Angle:
        power = Angle.of(other)
        if power.symbols:
            base = self + _NEARLY_ZERO if self.symbols else self  # A black pixel has no logarithm.
            return (power * base.called("log")).called("exp")
        if power.constant not in range(MAX_DEGREE + 1):
            return self.called("pow", power.constant)
        return math.prod([self] * int(power.constant), start=Angle.of(1))

    def __rpow__(self, other: float) -> Angle:
        return Angle.of(other) ** self

    def __bool__(self) -> bool:
        return bool(float(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real):
            # `float` raises if there is a symbol, so that `if x[0] == 1` cannot silently take one branch.
            return float(self) == other
        return isinstance(other, Angle) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms if self.symbols else self.constant)

    def __float__(self) -> float:
        if self.symbols:
            raise QuanvexError(
                f"{self} has no value until the layer runs. For a function of it, use NumPy's and not that of "
                f"`math`: {', '.join(FUNCTIONS)}."
            )
        return self.constant

    def __str__(self) -> str:
        return self._format(_short_number)

    __repr__ = __str__

    def exact(self, name: Callable[[Symbol], str] = str, call: Callable[[Call, str], str] | None = None) -> str:
        """Return text that `parse_angle` reads back with no digit lost.

        For another language, `name` writes each symbol, and `call` each call, given its argument's text.
        """
        return self._format(_exact_number, name, call)

    def _format(
        self,
        format_number: Callable[[float], str],
        format_symbol: Callable[[Symbol], str] = str,
        format_call: Callable[[Call, str], str] | None = None,
    ) -> str:
        def format_factor(factor: Symbol | Call) -> str:
            if isinstance(factor, Symbol):
                return format_symbol(factor)
            argument = factor.argument._format(format_number, format_symbol, format_call)
            return format_call(factor, argument) if format_call else factor.write(argument, format_number)

        text = ""
        for monomial, coefficient in self.terms:
            factors = [format_factor(factor) for factor in monomial]
            magnitude = format_number(abs(coefficient))
            if magnitude != "1" or not factors:
                factors.insert(0, magnitude)
            if text:
                text += " - " if coefficient < 0 else " + "
            elif coefficient < 0:
                text = "-"
            text += "*".join(factors)
        return text or "0"


def _collect(terms: Iterable[tuple[Monomial, float]], declarations: frozenset[Declaration]) -> Angle:
    """Return the sum of these terms in canonical form: like terms added up, zeros dropped, and the rest sorted."""
    sums: dict[Monomial, float] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0.0) + coefficient
    if not all(map(math.isfinite, sums.values())):
        raise QuanvexError("An angle must be finite, but got NaN or infinity.")
    nonzero = [(monomial, coefficient) for monomial, coefficient in sums.items() if coefficient]
    return Angle(tuple(sorted(nonzero)), declarations)


def _exact_number(number: float) -> str:
    """Write a number so that no digit is lost."""
    if number == math.pi:
        return "pi"
    if number == 1:
        return "1"
    return repr(number)


def _short_number(number: float) -> str:
    """Write a number as a simple multiple of pi, such as `3*pi/4`, or else to four digits."""
    ratio = Fraction(number / math.pi).limit_denominator(8)
    if not ratio or not math.isclose(ratio * math.pi, number, rel_tol=1e-12):
        return f"{number:.4g}"
    text = "pi"
    if ratio.numerator != 1:
        text = f"{ratio.numerator}*{text}"
    if ratio.denominator != 1:
        text = f"{text}/{ratio.denominator}"
    return text


def inputs(count: int) -> tuple[Angle, ...]:
    """Declare the values that a circuit reads, as symbols to build its angles from.

    Args:
        count: How many there are: the length of a row for `QuantumLayer`, or the number of pixels in a patch for
            `Quanv2d`. A circuit that uses any of the symbols has `count` inputs.

    Returns:
        The symbols `x0`, `x1`, ..., as a tuple of `count` angles.

    Examples:
        >>> import math
        >>> import quanvex as qx
        >>> x = qx.inputs(4)
        >>> math.pi * x[2]
        pi*x2
        >>> qx.Circuit(1).ry(x[0], 0).n_inputs
        4
    """
    return _declare(Declaration("x", count))


def weights(count: int) -> tuple[Angle, ...]:
    """Declare the trainable values of a circuit, as symbols to build its angles from.

    Call it once for each circuit, and slice the result: a circuit refuses symbols from two calls. A weight may be
    used in any number of gates.

    Args:
        count: How many there are. A layer holds their values in its `weight`, of shape (count,), in this order.

    Returns:
        The symbols `w0`, `w1`, ..., as a tuple of `count` angles.

    Examples:
        >>> import quanvex as qx
        >>> w = qx.weights(2)
        >>> circuit = qx.Circuit(1).ry(w[0], 0).rx(w[0] - w[1], 0).expect("Z0")
        >>> qx.nn.QuantumLayer(circuit).weight.shape
        torch.Size([2])
    """
    return _declare(Declaration("w", count, uuid.uuid4().hex))


def _declare(declaration: Declaration) -> tuple[Angle, ...]:
    kind, size, _ = declaration
    if not isinstance(size, Integral) or not 0 <= size <= MAX_SYMBOLS:
        raise QuanvexError(f"The number of inputs or weights is a whole number up to {MAX_SYMBOLS:,}, not {size!r}.")
    declarations = frozenset({declaration._replace(size=int(size))})
    monomials = [(Symbol(kind, number),) for number in range(size)]
    return tuple(Angle(((monomial, 1.0),), declarations) for monomial in monomials)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


def parse_angle(text: str, names: dict[str, Angle]) -> Angle:
    """Read text such as `2*(pi - x0)*w1`, where `names` gives the inputs and weights. Nothing is executed."""

    def read(node: ast.expr) -> Angle:
        match node:
            case ast.Constant(value=int() | float() as number):
                return Angle.of(number)
            case ast.Name(id="pi"):
                return Angle.of(math.pi)
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.Call(func=ast.Name(id=function), args=[argument], keywords=[]) if function in FUNCTIONS:
                return read(argument).called(function)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(left), read(right))
        raise QuanvexError(
            f"In the angle {text!r}, {ast.unparse(node)!r} is not a number, pi, a declared input (x0, x1, ...) "
            f"or weight (w0, w1, ...), a sum, product or power of these, or one of {', '.join(FUNCTIONS)}."
        )

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError):
        raise QuanvexError(f"Cannot read the angle {text[:80]!r}. Write it like 'pi*x0 + w1'.") from None
