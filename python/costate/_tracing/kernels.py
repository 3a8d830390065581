"""What the class `Kernel` needs of a Python function."""

import contextlib
import inspect
import typing
import warnings
from types import FunctionType, MethodType
from typing import Any

from .. import _native
from .._native import DType, Kernel
from ..errors import ArgumentError, KernelError
from .flow import Trace
from .guards import Guard, is_same
from .source import syntax_of
from .statements import Closure

STATIC = "costate.Static"
_RECORDS_BEFORE_WARNING = 8


class _RecordAgain(Exception):
    """The walk has learnt a type that its start needed."""


class Definition:
    def __init__(self, function: Any) -> None:
        self.bound_to = [function.__self__] if isinstance(function, MethodType) else []
        self.function = function.__func__ if self.bound_to else function
        if not isinstance(self.function, FunctionType):
            raise ArgumentError(f"a kernel is made of a function, and not of {function!r}")
        self.name = self.function.__name__
        self.place = self.function.__code__.co_filename, syntax_of(self.function).lineno
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.arity = len(self.signature.parameters)
        kinds = {parameter.kind.name for parameter in self.signature.parameters.values()}
        if kinds & {"VAR_POSITIONAL", "VAR_KEYWORD"}:
            raise KernelError(f"kernel `{self.name}` takes `*` or `**`; name each parameter")
        self.annotations = [self._kind(p.annotation) for p in self.signature.parameters.values()]
        self.numbers: dict[str, Any] = {}
        """The Python numbers that the last record read."""
        self.changes = 0

    def _kind(self, annotation: Any) -> Any:
        """A `DType`, `float` for the kernel's own, `...` for a static parameter, or `None`."""
        if isinstance(annotation, str):
            # A name that is local to an enclosing function is gone, and the argument then decides.
            with contextlib.suppress(NameError):
                annotation = eval(annotation, self.function.__globals__)
        if STATIC in typing.get_args(annotation):
            return ...
        if annotation is int or annotation is bool:
            return DType(annotation)
        return annotation if annotation is float or isinstance(annotation, DType) else None

    def bind(self, *arguments: Any, **keywords: Any) -> tuple[Any, ...]:
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise ArgumentError(f"kernel `{self.name}`: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def record(self, kernel: Kernel, arguments: tuple[Any, ...]) -> object:
        hints: dict[tuple[int, str], Any] = {}
        is_wide = False

        def walk(stand_ins: list[Any]) -> list[Guard]:
            nonlocal is_wide
            trace = Trace(self.name, hints)
            closure = Closure.of(trace, self.function)
            given = zip(closure.signature.parameters, self.bound_to + stand_ins, strict=True)
            try:
                closure.run({k: trace.guards.watch(v, k) for k, v in given}, is_kernel=True)
            except KernelError as error:
                if not trace.has_new_hints and is_wide >= _native.is_wide():
                    raise error.with_traceback(None) from None
            if _native.is_wide() and not is_wide:
                is_wide = True
                hints.clear()
                raise _RecordAgain
            if trace.has_new_hints:
                raise _RecordAgain
            self._count_changes(guards := list(trace.guards.all.values()))
            return guards

        for _ in range(100):
            with contextlib.suppress(_RecordAgain):
                return kernel._record(list(arguments), self.annotations, is_wide, walk)
        raise KernelError(f"kernel `{self.name}`: the types of its variables do not settle")

    def _count_changes(self, guards: list[Guard]) -> None:
        numbers = {g.name: g.value for g in guards if isinstance(g.value, int | float)}
        changed = [k for k, v in numbers.items() if not is_same(v, self.numbers.get(k, v))]
        self.numbers, self.changes = numbers, self.changes + bool(changed)
        if changed and self.changes == _RECORDS_BEFORE_WARNING:
            message = (
                f"kernel `{self.name}` is compiled again each time that `{changed[0]}` changes; "
                "make that a parameter"
            )
            warnings.warn_explicit(message, RuntimeWarning, *self.place)
