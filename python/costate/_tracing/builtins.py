"""The functions of Python, `math` and NumPy that a kernel may call.

Any other function without source is refused, since it might give another result next time.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from .._native import DType, Expr, apply
from .spans import Axis, Span
from .values import Text, has_expr, usable

Function = Callable[..., Any]


def truth(value: Any) -> Any:
    """A `bool`, or an `Expr` of one."""
    if isinstance(value, Expr):
        return apply("bool", value)
    can_be_false = hasattr(type(value), "__bool__") or hasattr(type(value), "__len__")
    return bool(usable(value) if can_be_false else value)


def _value(entries: Any, dtype: Any = None) -> Any:
    value = apply("value", entries)
    return value if dtype is None else DType(dtype)(value)


def _extreme(name: str) -> Function:
    def extreme(*values: Any) -> Any:
        return functools.reduce(
            functools.partial(apply, name), values[0] if len(values) == 1 else values
        )

    return extreme


def _whole(name: str) -> Function:
    return lambda x: apply("int", apply(name, x) if "f" in x.dtype.numpy else x)


def _keeping_nan(name: str) -> Function:
    """NumPy's extrema give a NaN where the device's ignore it."""

    def extreme(first: Any, *others: Any) -> Any:
        result = apply(name, first, *others)
        for value in first, *others:
            result = apply("where", apply("isnan", value), value, result)
        return result

    return extreme


def _is_instance(value: Any, classes: Any) -> bool:
    """A value of the device is also like the number or the array that it stands for."""
    if not isinstance(value, Expr):
        return isinstance(value, classes)
    array = np.zeros(value.shape, value.dtype.numpy)
    likes = [array] if value.shape else [array[()], array.item()]
    return any(isinstance(like, classes) for like in [value, *likes])


def _log(x: Any, base: Any = None) -> Any:
    return apply("log", x) if base is None else apply("log", x) / apply("log", base)


def _print(*values: Any, sep: str = " ") -> None:
    text = Text.join(values, sep)
    _native.report(text.pattern, list(text.values))


def _range(*bounds: Any) -> Any:
    axis = Axis.of(*bounds)
    return Span([axis]) if has_expr(bounds) else range(*axis)


def _reversed(items: Any) -> Any:
    if isinstance(items, Span) and len(items.axes) == 1:
        return Span([items.axes[0].reversed()], items.order)
    return items[::-1] if isinstance(items, range) else reversed(list(items))


def _product(*factors: Any, repeat: int = 1) -> Any:
    if len(factors) * repeat > 1 and all(isinstance(each, range | Span) for each in factors):
        return Span([Axis.of(each) for each in factors] * repeat)
    return itertools.product(*factors, repeat=repeat)


ALWAYS: dict[Any, Function] = {
    print: _print,
    range: _range,
    reversed: _reversed,
    itertools.product: _product,
}
"""What stands in for a function, whatever its arguments."""

ON_DEVICE: dict[Any, Function] = {
    min: _extreme("minimum"),
    max: _extreme("maximum"),
    any: lambda values: functools.reduce(operator.or_, map(truth, values)),
    all: lambda values: functools.reduce(operator.and_, map(truth, values)),
    bool: truth,
    isinstance: _is_instance,
    int: functools.partial(apply, "int"),
    float: functools.partial(apply, "float"),
    round: _whole("round"),
    divmod: lambda a, b: (a // b, a % b),
    math.floor: _whole("floor"),
    math.ceil: _whole("ceil"),
    math.trunc: functools.partial(apply, "int"),
    math.fabs: abs,
    math.pow: lambda x, y: apply("float", x) ** y,
    math.log: _log,
    math.log2: lambda x: _log(x, 2),
    math.log10: lambda x: _log(x, 10),
    math.hypot: lambda *entries: _value(entries).norm(),
    math.dist: lambda a, b: (_value(a) - b).norm(),
    math.copysign: lambda x, y: apply("where", y < 0, -abs(x), abs(x)),
    math.radians: lambda x: x * (math.pi / 180),
    math.degrees: lambda x: x * (180 / math.pi),
    math.isinf: lambda x: abs(x) == math.inf,
    np.abs: lambda x: abs(_value(x)),
    np.square: lambda x: _value(x) ** 2,
    np.power: lambda x, y: _value(x) ** y,
    np.log2: lambda x: _log(x, 2),
    np.log10: lambda x: _log(x, 10),
    np.round: functools.partial(apply, "round"),
    np.clip: _keeping_nan("clamp"),
    np.minimum: _keeping_nan("minimum"),
    np.maximum: _keeping_nan("maximum"),
    np.isscalar: lambda x: isinstance(x, Expr) and not x.shape,
    np.where: functools.partial(apply, "where"),
    np.array: _value,
    np.asarray: _value,
    np.sum: lambda x: _value(x).sum(),
    np.prod: lambda x: _value(x).prod(),
    np.dot: lambda a, b: _value(a) @ b,
    np.cross: lambda a, b: _value(a).cross(b),
    np.outer: lambda a, b: _value(a).outer(b),
    np.trace: lambda a: _value(a).trace(),
    np.linalg.norm: lambda x: _value(x).norm(),
    np.linalg.det: lambda x: _value(x).determinant(),
    np.linalg.inv: lambda x: _value(x).inverse(),
}
"""What stands in for a function that is given a value of the device."""

for _name in [
    "sqrt",
    "cbrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "atan2",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "isnan",
    "isfinite",
    "hypot",
    "floor",
    "ceil",
    "sign",
]:
    for _module in math, np:
        if hasattr(_module, _name):
            ON_DEVICE.setdefault(getattr(_module, _name), functools.partial(apply, _name))

for _type in np.float32, np.float64, np.int32, np.uint32, np.int64:
    ON_DEVICE[_type] = DType(_type)

_PURE: set[Any] = {
    *(abs, pow, sum, len, enumerate, zip, tuple, list, dict, slice, str, isinstance, sorted, map),
    *(itertools.combinations, itertools.permutations, itertools.pairwise, itertools.chain),
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, operator.neg),
    *(functools.reduce, functools.partial, np.zeros, np.ones, np.full, np.eye, np.arange),
    *(function for function in vars(math).values() if callable(function)),
}
_PURE_METHODS = {"items", "keys", "values", "get", "index", "count"}
TAKE_FUNCTIONS: set[Any] = {map, min, max, sorted, functools.partial, functools.reduce}
LIST_METHODS = {"append", "extend", "insert", "pop", "reverse"}


def is_pure(function: Any) -> bool:
    """Whether it may run as it is: its result depends on nothing but its arguments."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, dict | tuple | list) and function.__name__ in _PURE_METHODS:
        return True
    is_record = isinstance(function, type) and issubclass(function, tuple)
    return is_record or isinstance(function, np.ufunc) or function in _PURE or function in ON_DEVICE
