"""Takes the value of a variable apart, into the numbers that a branch or a loop can carry."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._native import Expr, Field
from ..errors import KernelError
from .guards import MOST_SCALARS, is_large, is_ours, is_same

PLAIN = (Expr, int, float, str, tuple, list, dict, set, range, np.ndarray, np.generic, type(None))


@dataclass(frozen=True)
class Unavailable:
    """Stands for the value of a variable that may not be read, for this reason."""

    reason: str
    is_unset: bool = False
    """Nothing that ran before matters to it."""


def is_numeric(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        is_small = value.ndim <= 2 and value.size > 0 and not is_large(value)
        return value.dtype.kind in "biuf" and is_small
    return isinstance(value, Expr | int | float)


def usable(value: Any) -> Any:
    """Refuses an object whose operators could do anything."""
    if is_large(value):
        raise KernelError(
            f"an array of more than {MOST_SCALARS} numbers belongs in a field; use `rt.array`"
        )
    if isinstance(value, Field):
        hint = f"{value.name}[{'i' if value.shape else 'None'}]"
        raise KernelError(f"field `{value.name}` is used as a value; index it, as in `{hint}`")
    if not isinstance(value, (*PLAIN, enum.Enum)) and not is_ours(value):
        raise KernelError(f"a `{type(value).__name__}` is no value of a kernel")
    return value


def has_expr(value: object) -> bool:
    return any(isinstance(leaf, Expr) for leaf in leaves_of(value))


def leaves_of(value: Any) -> list[Any]:
    """The numbers, vectors and matrices in a nest of tuples and lists."""
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves_of(item)]
    return [value] if is_numeric(value) else []


def is_alike(a: Any, b: Any) -> bool:
    """Whether two values differ in nothing but their leaves."""
    if isinstance(a, tuple | list):
        return type(a) is type(b) and len(a) == len(b) and all(map(is_alike, a, b))
    return is_numeric(a) and is_numeric(b) or is_same(a, b)


def rebuilt(like: Any, leaves: Sequence[Any]) -> Any:
    """A value like another, with these leaves."""

    def build(part: Any, rest: Iterator[Any]) -> Any:
        if isinstance(part, list):
            return [build(item, rest) for item in part]
        if isinstance(part, tuple):
            return tuple.__new__(type(part), [build(item, rest) for item in part])
        return next(rest) if is_numeric(part) else part

    return build(like, iter(leaves))


def zeroed(like: Any) -> Any:
    """A stand-in where a value is never used. It holds no value of a branch that has ended."""
    leaves = leaves_of(like)
    return rebuilt(like, [leaf.dtype() if isinstance(leaf, Expr) else leaf for leaf in leaves])


@dataclass(frozen=True)
class Text:
    """A string with values of the device in it, for `print` and `assert`."""

    pattern: str
    """It has a `{}` for each scalar."""
    values: tuple[Expr, ...] = ()

    @staticmethod
    def of(value: Any) -> "Text":
        if isinstance(value, Text):
            return value
        if isinstance(value, Expr) and value.shape == ():
            return Text("{}", (value,))
        if has_expr(value):
            return Text.join([Text("["), Text.join(list(value), ", "), Text("]")])
        return Text(str(value).replace("{}", "{ }"))

    @staticmethod
    def join(parts: Sequence[Any], separator: str = "") -> "Text":
        texts = [Text.of(part) for part in parts]
        pattern = Text.of(separator).pattern.join(text.pattern for text in texts)
        return Text(pattern, tuple(value for text in texts for value in text.values))
