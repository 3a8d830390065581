"""The loops of a kernel beyond `range`, its helper functions, and derivatives inside it."""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Annotated, Any, TypeVar

from . import _native
from ._tracing.kernels import STATIC
from ._tracing.source import syntax_of
from ._tracing.spans import Axis, Span
from ._tracing.values import has_expr, is_alike, leaves_of, rebuilt
from .errors import ArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Any])

Static = Annotated[Any, STATIC]
"""Annotates a parameter of a kernel whose value is part of the code, as a global's is."""


def func(function: _Function) -> _Function:
    """Marks a helper of kernels, and reads its source now.

    A kernel inlines any plain function that it calls, so this is never required.
    """
    if isinstance(function, FunctionType):
        syntax_of(function)
    return function


def ndrange(*axes: Any) -> Iterable[Any]:
    """The indices of a box. Each axis is a length, a pair of ends or a `range`."""
    return Span([Axis.of(axis) for axis in axes])


def serial(*bounds: Any) -> Iterable[Any]:
    """As `range`, for a loop that runs in order even at the top of a kernel, and is not unrolled."""
    return Span([Axis.of(*bounds)], "serial")


def parallel(*axes: Any) -> Iterable[Any]:
    """As `ndrange`, for a loop that is parallel although it is in a helper function."""
    return Span([Axis.of(axis) for axis in axes], "parallel")


def static(value: Any) -> Any:
    """Has a loop over a range unrolled, so that its index is a Python number."""
    if has_expr(value):
        raise ArgumentError("`static` is given a value that only the device knows")
    return iter(value) if isinstance(value, range | Span) else value


def gradient(energy: Callable[[Any], Any], at: Any) -> Any:
    """The gradient of `energy` at a value or a tuple of them: a force from its potential.

    The energy may branch, loop and read fields. All but its argument is held fixed.
    """
    return rebuilt(at, _native.gradient(leaves_of(at), lambda given: energy(rebuilt(at, given))))


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, not inlined. Calls that record the same code share one copy of it.

    The function may not use fields, print, or draw random numbers.
    """
    results: list[Any] = []

    def body(given: list[Any]) -> list[Any]:
        results.append(function(*rebuilt(arguments, given)))
        return leaves_of(results[0])

    leaves = _native.call(leaves_of(arguments), body)
    return rebuilt(results[0], leaves)


def custom_rule(
    value: Callable[[Any], Any], tangent: Callable[[Any, Any, Any], Any], at: Any
) -> Any:
    """`value(at)`, differentiated by a rule in place of its operations.

    `tangent(at, result, change)` gives the change of the result, and is linear in `change`.
    """
    results: list[Any] = []

    def evaluate(given: list[Any]) -> list[Any]:
        results.append(value(rebuilt(at, given)))
        return leaves_of(results[0])

    def differentiate(result: list[Any], change: list[Any]) -> list[Any]:
        found = tangent(at, rebuilt(results[0], result), rebuilt(at, change))
        if not is_alike(found, results[0]):
            raise ArgumentError("the tangent of a rule must have the form of its value")
        return leaves_of(found)

    leaves = _native.custom_rule(leaves_of(at), evaluate, differentiate)
    return rebuilt(results[0], leaves)


def refuse_derivative_unless(condition: Any, reason: str) -> None:
    """In the tangent of a rule: makes the derivative an error wherever the condition is false."""
    _native.check(condition, reason, [], True)
