"""Notes what a kernel takes from Python, so that a launch can tell when that has changed."""

import copy
from collections.abc import Iterator, MappingView
from types import BuiltinMethodType, MappingProxyType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np

from ..errors import KernelError

MOST_SCALARS = 1024
"""A larger array is not compared at each launch, so a kernel may use only its shape."""

_FIXED_PACKAGES = {"costate", "numpy", "math", "itertools", "functools", "builtins"}


class Guard(NamedTuple):
    kind: Literal["cell", "global", "builtin", "attribute", "contents"]
    owner: Any
    name: str
    value: Any


def is_ours(thing: object) -> bool:
    """Whether it is a function, a class or an object of this package, or a method of one."""
    thing = getattr(thing, "__func__", thing) if isinstance(thing, MethodType) else thing
    if isinstance(thing, BuiltinMethodType) and not isinstance(thing.__self__, ModuleType | None):
        thing = thing.__self__
    module = getattr(thing if callable(thing) else type(thing), "__module__", None)
    return (module or type(thing).__module__).partition(".")[0] == "costate"


def is_fixed_module(thing: object) -> bool:
    """Whether it is a module that nobody changes."""
    return isinstance(thing, ModuleType) and thing.__name__.partition(".")[0] in _FIXED_PACKAGES


def is_large(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.size > MOST_SCALARS


def is_same(present: Any, recorded: Any) -> bool:
    """Whether a kernel would record the same with either."""
    if present is recorded:
        return True
    if type(present) is not type(recorded):
        return False
    if isinstance(present, list | tuple):
        return len(present) == len(recorded) and all(map(is_same, present, recorded))
    if isinstance(present, dict):
        return is_same(list(present.items()), list(recorded.items()))
    if isinstance(present, np.ndarray | np.generic):
        is_alike = (present.dtype, present.shape) == (recorded.dtype, recorded.shape)
        return is_alike and (is_large(present) or present.tobytes() == recorded.tobytes())
    if isinstance(present, float):
        return present.hex() == float(recorded).hex()
    kinds = int, str, set, range, slice, MethodType, BuiltinMethodType
    return isinstance(present, kinds) and present == recorded


def _copy(value: Any, depth: int = 16) -> Any:
    """The value itself if nothing in it can change."""
    if isinstance(value, np.ndarray):
        return value if is_large(value) else value.copy()
    if isinstance(value, set | np.void):
        return value.copy()
    if depth and isinstance(value, dict):
        same_kind = copy.copy(value)
        same_kind.update({key: _copy(item, depth - 1) for key, item in value.items()})
        return same_kind
    if depth and isinstance(value, list | tuple):
        items = [_copy(item, depth - 1) for item in value]
        if isinstance(value, list):
            return items
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return tuple.__new__(type(value), items)
    return value


class Guards:
    """Those of one record of a kernel."""

    def __init__(self) -> None:
        self.all: dict[tuple[str, int, str], Guard] = {}

    def note(self, guard: Guard) -> Any:
        """Gives the guard's value."""
        if not is_fixed_module(guard.value):
            self.all.setdefault((guard.kind, id(guard.owner), guard.name), guard)
        return self.watch(guard.value, guard.name)

    def watch(self, value: Any, name: str) -> Any:
        """Guards the contents of a list, a dictionary or an array, and gives it."""
        if isinstance(value, Iterator):
            raise KernelError(
                f"`{name}` is an iterator, which can be read only once; make it a list"
            )
        if isinstance(value, MappingView | MappingProxyType | bytearray | memoryview):
            raise KernelError(f"`{name}` is a `{type(value).__name__}`; make it a list")
        if isinstance(value, BuiltinMethodType) and isinstance(value.__self__, list | dict):
            self.watch(value.__self__, name)
        key = ("contents", id(value), "")
        if key not in self.all and (contents := _copy(value)) is not value:
            self.all[key] = Guard("contents", value, name, contents)
        return value
