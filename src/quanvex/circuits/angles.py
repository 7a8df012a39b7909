"""Angle expressions: sums and products of numbers, inputs and weights."""

from __future__ import annotations

import ast
import math
import operator
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, NamedTuple

from quanvex.errors import QuanvexError

MAX_SYMBOLS = 100_000
MAX_TERMS = 10_000
MAX_DEGREE = 16


class Symbol(NamedTuple):
    kind: str  # "x" for an input, "w" for a weight
    number: int

    def __str__(self) -> str:
        return f"{self.kind}{self.number}"


class Declaration(NamedTuple):
    """One call of `inputs` or `weights`. It tells a circuit how many there are, used or not."""

    kind: str
    size: int
    token: str = ""


Monomial = tuple[Symbol, ...]


@dataclass(frozen=True, eq=False)
class Angle:
    """A polynomial in the inputs and weights, in radians. Equal polynomials compare equal."""

    terms: tuple[tuple[Monomial, float], ...] = ()
    declarations: frozenset[Declaration] = frozenset()

    @staticmethod
    def of(value: Angle | float) -> Angle:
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
        return frozenset(symbol for monomial, _ in self.terms for symbol in monomial)

    @property
    def constant(self) -> float:
        return dict(self.terms).get((), 0.0)

    def part(self, *kinds: str) -> Angle:
        """The terms whose symbols are of exactly these kinds: `part("x", "w")` is every input times a weight."""
        return Angle(tuple(term for term in self.terms if {symbol.kind for symbol in term[0]} == set(kinds)))

    def value(self, x: Any, w: Any) -> Any:
        """At these inputs and weights, which may be any things that add and multiply."""
        values = {"x": x, "w": w}
        return sum(math.prod((values[kind][at] for kind, at in monomial), start=c) for monomial, c in self.terms) + 0.0

    def bound(self, weights: Sequence[float]) -> Angle:
        """With numbers in place of its weights."""
        terms = [
            (
                tuple(s for s in monomial if s.kind == "x"),
                c * math.prod(float(weights[at]) for kind, at in monomial if kind == "w"),
            )
            for monomial, c in self.terms
        ]
        return _collect(terms, frozenset())

    def __add__(self, other: Angle | float) -> Angle:
        other = Angle.of(other)
        return _collect(self.terms + other.terms, self.declarations | other.declarations)

    def __mul__(self, other: Angle | float) -> Angle:
        other = Angle.of(other)
        if len(self.terms) * len(other.terms) > MAX_TERMS:
            raise QuanvexError(f"An angle may multiply out to at most {MAX_TERMS:,} terms.")
        products = [(tuple(sorted(m + n)), a * b) for m, a in self.terms for n, b in other.terms]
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
        if divisor.symbols or not divisor.constant:
            raise QuanvexError(f"An angle can only be divided by a number other than 0, not by {divisor}.")
        return _collect([(monomial, c / divisor.constant) for monomial, c in self.terms], self.declarations)

    def __rtruediv__(self, other: float) -> Angle:
        return Angle.of(other) / self

    def __pow__(self, other: Angle | int) -> Angle:
        power = Angle.of(other)
        if power.symbols or power.constant not in range(MAX_DEGREE + 1):
            raise QuanvexError(f"An angle can only be raised to a whole power from 0 to {MAX_DEGREE}, not {power}.")
        return math.prod([self] * int(power.constant), start=Angle.of(1))

    def __bool__(self) -> bool:
        return bool(float(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real):  # like `float`, this fails on a symbol, so that no code can branch on one unseen
            return float(self) == other
        return isinstance(other, Angle) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms if self.symbols else self.constant)

    def __float__(self) -> float:
        if self.symbols:
            raise QuanvexError(
                f"{self} has no value until the layer runs. Angles are sums and products: "
                "apply other functions to the data, before the layer."
            )
        return self.constant

    def __str__(self) -> str:
        return self._written(_short_number)

    __repr__ = __str__

    def exact(self, name: Callable[[Symbol], str] = str) -> str:
        """Text that `parse_angle` turns back into this very angle."""
        return self._written(lambda number: {math.pi: "pi", 1.0: "1"}.get(number, repr(number)), name)

    def _written(self, spell: Callable[[float], str], name: Callable[[Symbol], str] = str) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [spell(abs(coefficient)), *map(name, monomial)]
            product = "*".join(factors[1:] if monomial and factors[0] == "1" else factors)
            text += f" - {product}" if coefficient < 0 else f" + {product}"
        return re.sub(r"^ (?:\+|(-)) ", r"\1", text) or "0"


def _collect(terms: Iterable[tuple[Monomial, float]], declarations: frozenset[Declaration]) -> Angle:
    sums: dict[Monomial, float] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0.0) + coefficient
    if not all(map(math.isfinite, sums.values())):
        raise QuanvexError("An angle must be finite, but got NaN or infinity.")
    return Angle(tuple(sorted((monomial, c) for monomial, c in sums.items() if c)), declarations)


def _short_number(number: float) -> str:
    ratio = Fraction(number / math.pi).limit_denominator(8)
    if not ratio or not math.isclose(ratio * math.pi, number, rel_tol=1e-12):
        return f"{number:.4g}"
    times = "" if ratio.numerator == 1 else f"{ratio.numerator}*"
    return f"{times}pi" + ("" if ratio.denominator == 1 else f"/{ratio.denominator}")


def inputs(count: int) -> tuple[Angle, ...]:
    """The `count` values that a circuit reads: a row of a batch, or the pixels of a patch row by row."""
    return _declare(Declaration("x", count))


def weights(count: int) -> tuple[Angle, ...]:
    """The `count` trainable values of a circuit, in the order of the layer's flat `weight`."""
    return _declare(Declaration("w", count, uuid.uuid4().hex))


def _declare(declaration: Declaration) -> tuple[Angle, ...]:
    kind, size, _ = declaration
    if not isinstance(size, Integral) or not 0 <= size <= MAX_SYMBOLS:
        raise QuanvexError(f"The number of inputs or weights is a whole number up to {MAX_SYMBOLS:,}, not {size!r}.")
    declarations = frozenset({declaration._replace(size=int(size))})
    return tuple(Angle((((Symbol(kind, i),), 1.0),), declarations) for i in range(size))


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
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(left), read(right))
        raise QuanvexError(
            f"In the angle {text!r}, {ast.unparse(node)!r} is not a number, pi, a declared input (x0, x1, ...) "
            "or weight (w0, w1, ...), or a sum or product of these."
        )

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, RecursionError, OverflowError):
        raise QuanvexError(f"Cannot read the angle {text[:80]!r}. Write it like 'pi*x0 + w1'.") from None
