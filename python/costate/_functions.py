"""The mathematics of kernels. A function of scalars acts on each entry of a vector or a matrix."""

from typing import Any

from . import _native
from ._native import apply


def vector(*entries: Any) -> Any:
    """A vector of numbers or expressions: `vector(0, -9.8)`, or `vector(a_list)`.

    Its numbers take the type of whatever it meets.
    """
    return apply("value", entries[0] if len(entries) == 1 and _is_sized(entries[0]) else entries)


def _is_sized(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def matrix(rows: Any) -> Any:
    """A matrix from its rows."""
    return apply("value", rows)


def identity(size: int) -> Any:
    """The identity matrix."""
    return matrix([[float(i == j) for j in range(size)] for i in range(size)])


def random() -> Any:
    """A uniform number in [0, 1): new in each call, iteration and launch, and set by `rt.seed`."""
    return _native.random(False)


def random_normal() -> Any:
    """As `random`, from the standard normal distribution."""
    return _native.random(True)


def sqrt(x: Any) -> Any:
    """The square root."""
    return apply("sqrt", x)


def cbrt(x: Any) -> Any:
    """The cube root, of a value of either sign."""
    return apply("cbrt", x)


def exp(x: Any) -> Any:
    """`e` to this power."""
    return apply("exp", x)


def expm1(x: Any) -> Any:
    """`exp(x) - 1`, which keeps its digits near zero."""
    return apply("expm1", x)


def log(x: Any) -> Any:
    """The natural logarithm."""
    return apply("log", x)


def log1p(x: Any) -> Any:
    """`log(1 + x)`, which keeps its digits near zero."""
    return apply("log1p", x)


def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return apply("sin", x)


def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return apply("cos", x)


def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return apply("tan", x)


def asin(x: Any) -> Any:
    """The arcsine, in radians."""
    return apply("asin", x)


def acos(x: Any) -> Any:
    """The arccosine, in radians."""
    return apply("acos", x)


def atan(x: Any) -> Any:
    """The arctangent, in radians."""
    return apply("atan", x)


def sinh(x: Any) -> Any:
    """The hyperbolic sine."""
    return apply("sinh", x)


def cosh(x: Any) -> Any:
    """The hyperbolic cosine."""
    return apply("cosh", x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return apply("tanh", x)


def asinh(x: Any) -> Any:
    """The inverse hyperbolic sine."""
    return apply("asinh", x)


def acosh(x: Any) -> Any:
    """The inverse hyperbolic cosine."""
    return apply("acosh", x)


def atanh(x: Any) -> Any:
    """The inverse hyperbolic tangent."""
    return apply("atanh", x)


def erf(x: Any) -> Any:
    """The error function."""
    return apply("erf", x)


def erfc(x: Any) -> Any:
    """`1 - erf(x)`, which keeps its digits for large values."""
    return apply("erfc", x)


def sigmoid(x: Any) -> Any:
    """The logistic function `1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, a smooth `max(x, 0)` that does not overflow."""
    return apply("softplus", x)


def floor(x: Any) -> Any:
    """Rounds down, to a float."""
    return apply("floor", x)


def ceil(x: Any) -> Any:
    """Rounds up, to a float."""
    return apply("ceil", x)


def sign(x: Any) -> Any:
    """-1, 0 or 1, as the value is negative, zero or positive."""
    return apply("sign", x)


def isnan(x: Any) -> Any:
    """Whether it is NaN."""
    return apply("isnan", x)


def isfinite(x: Any) -> Any:
    """Whether it is neither infinite nor NaN."""
    return apply("isfinite", x)


def stop_gradient(x: Any) -> Any:
    """The same value, which every derivative treats as a constant."""
    return apply("stop_gradient", x)


def atan2(y: Any, x: Any) -> Any:
    """The angle of the point `(x, y)`, in radians."""
    return apply("atan2", y, x)


def hypot(x: Any, y: Any) -> Any:
    """The length of `(x, y)`, at any scale."""
    return apply("hypot", x, y)


def minimum(x: Any, y: Any) -> Any:
    """The lesser value, ignoring a NaN. Values that tie share the derivative evenly."""
    return apply("minimum", x, y)


def maximum(x: Any, y: Any) -> Any:
    """The greater value, ignoring a NaN. Values that tie share the derivative evenly."""
    return apply("maximum", x, y)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """The nearest value between the bounds. On a bound, the derivative is that of `x`."""
    return apply("clamp", x, low, high)


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    """Computes both values and picks one. A NaN in the other reaches no derivative."""
    return apply("where", condition, then, otherwise)
