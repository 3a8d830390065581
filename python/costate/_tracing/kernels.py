"""What the classes `Kernel` and `Assembly` need of Python's functions."""

import ast
import contextlib
import functools
import inspect
import typing
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

from .. import _native
from .._native import DType, Field, Kernel, RecordedAssembly, Term
from ..errors import ArgumentError, KernelError
from .flow import Hints, Trace
from .guards import Guard, Guards, is_same
from .source import syntax_of
from .statements import Closure, Frame

STATIC = "costate.Static"
_RECORDS_BEFORE_WARNING = 8
_MOST_ATTEMPTS = 100

_Record = TypeVar("_Record")


class _RecordAgain(Exception):
    """The walk has learnt a type that its start needed."""


class _Recorded:
    """Something that is recorded again whenever one of its guards fails."""

    def __init__(self, name: str, place: tuple[str, int]) -> None:
        self.name, self.place = name, place
        self.numbers: dict[str, Any] = {}
        """The Python numbers that the last record read."""
        self.changes = 0

    def settle(self, attempt: Callable[[Guards], _Record]) -> _Record:
        for _ in range(_MOST_ATTEMPTS):
            with contextlib.suppress(_RecordAgain):
                record = attempt(guards := Guards())
                self._count_changes(list(guards.all.values()))
                return record
        raise KernelError(f"kernel `{self.name}`: the types of its variables do not settle")

    def _count_changes(self, guards: list[Guard]) -> None:
        numbers = {g.name: g.value for g in guards if isinstance(g.value, int | float)}
        changed = [k for k, v in numbers.items() if not is_same(v, self.numbers.get(k, v))]
        self.numbers, self.changes = numbers, self.changes + bool(changed)
        if changed and self.changes == _RECORDS_BEFORE_WARNING:
            message = (
                f"kernel `{self.name}` is compiled again each time that `{changed[0]}` changes; "
                "make that a parameter or a field"
            )
            warnings.warn_explicit(message, RuntimeWarning, *self.place)


class Definition(_Recorded):
    """The function of a kernel."""

    def __init__(self, function: Any) -> None:
        self.bound_to = [function.__self__] if isinstance(function, MethodType) else []
        self.function = function.__func__ if self.bound_to else function
        if not isinstance(self.function, FunctionType):
            raise ArgumentError(f"a kernel is made of a function, and not of {function!r}")
        place = self.function.__code__.co_filename, syntax_of(self.function).lineno
        super().__init__(self.function.__name__, place)
        self.signature = inspect.signature(function, follow_wrapped=False)
        self.arity = len(self.signature.parameters)
        kinds = {parameter.kind.name for parameter in self.signature.parameters.values()}
        if kinds & {"VAR_POSITIONAL", "VAR_KEYWORD"}:
            raise KernelError(f"kernel `{self.name}` takes `*` or `**`; name each parameter")
        self.annotations = [self._kind(p.annotation) for p in self.signature.parameters.values()]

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
        hints: Hints = {}
        is_wide = False

        def walk(guards: Guards, stand_ins: list[Any]) -> list[Guard]:
            nonlocal is_wide
            trace = Trace(self.name, hints, guards)
            closure = Closure.of(trace, self.function)
            given = zip(closure.signature.parameters, self.bound_to + stand_ins, strict=True)
            try:
                closure.run({k: guards.watch(v, k) for k, v in given}, is_kernel=True)
            except KernelError as error:
                if not trace.has_new_hints and is_wide >= _native.is_wide():
                    raise error.with_traceback(None) from None
            if _native.is_wide() and not is_wide:
                is_wide = True
                hints.clear()
                raise _RecordAgain
            if trace.has_new_hints:
                raise _RecordAgain
            return list(guards.all.values())

        def attempt(guards: Guards) -> object:
            body = functools.partial(walk, guards)
            return kernel._record(list(arguments), self.annotations, is_wide, body)

        return self.settle(attempt)


class Terms(_Recorded):
    """Those of an assembly. The library calls each one's function several times."""

    def __init__(self, like: Field, terms: list[Term], name: str, place: tuple[str, int]) -> None:
        super().__init__(name, place)
        self.like, self.terms = like, terms

    def record(self) -> RecordedAssembly:
        hints: list[Hints] = [{} for _ in self.terms]

        def walk(guards: Guards, number: int, arguments: list[Any]) -> Any:
            trace = Trace(self.name, hints[number], guards)
            frame = Frame(trace, None, set(), self.place[0])
            try:
                with frame.blaming(ast.Pass(lineno=self.place[1])), trace.region():
                    result = frame.call(self.terms[number]._function, arguments, {})
            except KernelError as error:
                if not trace.has_new_hints:
                    raise error.with_traceback(None) from None
            if trace.has_new_hints:
                raise _RecordAgain
            return result

        def attempt(guards: Guards) -> RecordedAssembly:
            body = functools.partial(walk, guards)
            return RecordedAssembly(self.like, self.terms, self.name, body, guards.all.values())

        return self.settle(attempt)
