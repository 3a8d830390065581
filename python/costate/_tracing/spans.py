"""What a `for` loop of a kernel can run over on the device."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._native import Expr, apply
from ..errors import ArgumentError


def _whole(number: Any) -> int:
    """Any other object, such as a tensor, might give another number next time."""
    if not isinstance(number, Expr | int | float | np.ndarray | np.generic):
        raise ArgumentError(f"a range takes integers, and no `{type(number).__name__}`")
    return operator.index(number)  # type: ignore[arg-type]


class Axis(NamedTuple):
    """As a `range`, whose ends may be known only on the device."""

    start: Any
    stop: Any
    step: int = 1

    @staticmethod
    def of(*bounds: Any) -> "Axis":
        """From the arguments of `range`, or from one range, or one tuple of such arguments."""
        match bounds:
            case [range() as whole]:
                return Axis(whole.start, whole.stop, whole.step)
            case [Span(axes=[axis])]:
                return axis
            case [tuple() as given]:
                return Axis.of(*given)
            case [stop]:
                return Axis.of(0, stop)
            case [start, stop] | [start, stop, _]:
                step = _whole(bounds[2]) if len(bounds) == 3 else 1
                if step == 0:
                    raise ArgumentError("the step of a range must not be zero")
                ends = [e if isinstance(e, Expr) else _whole(e) for e in (start, stop)]
                return Axis(ends[0], ends[1], step)
        raise ArgumentError("a range takes one to three numbers")

    def passes(self) -> Any:
        ahead = self.stop - self.start if self.step > 0 else self.start - self.stop
        return apply("maximum", (ahead + abs(self.step) - 1) // abs(self.step), 0)

    def counter(self) -> tuple[Any, Any]:
        """The ends of a counter that goes up by one."""
        return (self.start, self.stop) if self.step == 1 else (0, self.passes())

    def index(self, counter: Any) -> Any:  # type: ignore[override]
        return counter if self.step == 1 else self.start + self.step * counter

    def reversed(self) -> "Axis":
        last = self.start + self.step * (self.passes() - 1)
        return Axis(last, self.start - self.step, -self.step)


@dataclass(frozen=True)
class Span:
    """The indices of a box. With one axis an index is a scalar, and with more a vector."""

    axes: list[Axis]
    order: Literal["parallel", "serial"] | None = None
    """`None` is parallel at the top of a kernel, and serial elsewhere."""

    def known_length(self) -> int | None:
        if any(isinstance(end, Expr) for axis in self.axes for end in axis):
            return None
        return math.prod(len(range(*axis)) for axis in self.axes)

    def __iter__(self) -> Iterator[Any]:
        return map(index_of, itertools.product(*(range(*axis) for axis in self.axes)))


def index_of(coordinates: Any) -> Any:
    if len(coordinates) == 1:
        return coordinates[0]
    return apply("value", coordinates) if coordinates else ()


@dataclass(frozen=True)
class Visit:
    """A loop that the library records, such as that over the neighbours of a point."""

    record: Callable[[Callable[..., None]], None]
    """It calls its argument with the values of one pass."""
    order: Literal["parallel", "serial"] = "serial"
