"""Carries Python's variables through the branches and loops of the device.

A variable holds a Python object. After a branch, the numbers in which its arms differ become the
branch's results. Around a loop, the numbers that the body assigns live in variables of the IR.

`break`, `continue` and `return` set flags, which are variables like any other:

    if c: continue     becomes     skip = c
    rest()                         if not skip: rest()

The type of a variable may show only later, as in `s = 0` before `s += x[i]`. It is then noted as a
hint, and the kernel is recorded again.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._native import DType, Expr
from .guards import Guards, is_same
from .source import Effects
from .values import Unavailable, is_alike, is_numeric, leaves_of, rebuilt, zeroed

Action = Callable[[], object]
Variables = dict[str, Any]
Hints = dict[tuple[int, str], Any]

SKIP = "#skip"
"""The rest of this pass of a loop, or of this function, does not run."""
BREAK = "#break"
RETURN = "#return"
RESULT = "#result"
NO_JUMP = {SKIP: False, BREAK: False, RETURN: False}

_MISSING = Unavailable("is read before it is assigned", is_unset=True)


@dataclass
class Trace:
    """One walk through a kernel and its helpers."""

    name: str
    hints: Hints
    """By the number of a branch or a loop, and a variable: zeros of the types that it needs."""
    guards: Guards
    has_new_hints: bool = False
    constructs: int = 0
    """The number of branches and loops so far."""
    regions: list[object] = field(default_factory=lambda: [object()])
    """One for the kernel, and one for each branch and loop of the device that the walk is in."""
    lists: dict[int, tuple[object, object]] = field(default_factory=dict)
    """By its `id`: each list that the kernel has made, and the region that may change it."""
    copies: int = 1
    """How often the unrolled ranges around the walk repeat its code."""
    calls: int = 0

    def hint(self, number: int, name: str, value: Any) -> None:
        self.hints[number, name], self.has_new_hints = value, True

    def number(self) -> int:
        self.constructs += 1
        return self.constructs

    @contextlib.contextmanager
    def region(self) -> Iterator[None]:
        self.regions.append(object())
        yield
        self.regions.pop()

    def own(self, value: Any) -> Any:
        """Lets this region change a list that it has made."""
        if type(value) is list:
            self.lists.setdefault(id(value), (value, self.regions[-1]))
        return value


def _common_zeros(a: Any, b: Any) -> Any:
    """Zeros of types that hold both values, or `None`."""
    if not is_alike(a, b):
        return None
    types = list(map(_native.common_type, leaves_of(a), leaves_of(b)))
    return None if None in types else (rebuilt(a, [dtype() for dtype in types if dtype]),)


def _types_of(zeros: Any) -> list[DType]:
    return [leaf.dtype for leaf in leaves_of(zeros)]


def _converted(value: Any, zeros: Any) -> Any:
    """The value in the types of a hint, if it fits those."""
    common = _common_zeros(value, zeros)
    if common is None:
        return value
    pairs = zip(_types_of(common[0]), leaves_of(value), strict=True)
    return rebuilt(value, [dtype(leaf) for dtype, leaf in pairs])


class Flow:
    """The variables of one call of a function."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.variables: Variables = dict(NO_JUMP)
        self.is_unrolled = False
        """The innermost loop is unrolled, so what a jump leaves behind is still used."""

    def branch(self, condition: Any, then: Action, otherwise: Action, line: int) -> None:
        """Runs one action now if Python knows the condition, and otherwise records both."""
        if not isinstance(condition, Expr):
            (then if condition else otherwise)()
            return
        number, entry = self.trace.number(), self.variables
        arms: list[Variables] = []
        join = _Join(self, number, condition, line)

        def run(action: Action) -> None:
            self.variables = dict(entry)
            with self.trace.region():
                action()
            for name, value in self.variables.items():
                if (number, name) in self.trace.hints:
                    self.variables[name] = _converted(value, self.trace.hints[number, name])
            arms.append(self.variables)

        results = _native.branch(
            condition, lambda: run(then), lambda: run(otherwise), lambda: join.pairs(*arms)
        )
        self.variables = join.variables(results)

    def unless(self, flag: str, action: Action, line: int) -> None:
        """Runs an action if no jump has set the flag."""

        def jumped() -> None:
            self.variables.update({flag: True, SKIP: True})

        def proceed() -> None:
            self.variables.update(NO_JUMP)
            action()

        self.branch(self.variables[flag], jumped, proceed, line)

    def names_set_by(self, effects: Effects) -> set[str]:
        """A store into a vector replaces the value of its variable, and one into a field does not."""
        stored = {name for name in effects.changed if is_numeric(self.variables.get(name))}
        return effects.assigned | stored

    @contextlib.contextmanager
    def in_loop(self, is_unrolled: bool) -> Iterator[None]:
        outer, self.is_unrolled = self.is_unrolled, is_unrolled
        yield
        self.is_unrolled = outer

    def loop(
        self,
        names: set[str],
        record: Callable[[Callable[..., None]], None],
        run_pass: Callable[..., None],
        line: int,
        *,
        can_break: bool = True,
    ) -> None:
        """Records a serial loop whose passes may set `names`, among which may be flags."""
        trace, number, entry = self.trace, self.trace.number(), self.variables
        carried: dict[str, tuple[Any, list[_native.Variable]]] = {}
        lost: Variables = {}
        for name in sorted(names):
            value, hint = entry.get(name, _MISSING), trace.hints.get((number, name))
            if name == RESULT and value is _MISSING and (number, name) in trace.hints:
                value = hint
            if isinstance(hint, Unavailable):
                lost[name] = hint
            elif value is _MISSING:
                reason = f"is assigned only in the loop at line {line}; give it a value before that"
                lost[name] = Unavailable(reason, is_unset=True)
            elif isinstance(value, Unavailable):
                lost[name] = value
            else:
                value = _converted(value, hint)
                carried[name] = value, [_native.Variable(leaf) for leaf in leaves_of(value)]
        is_without_result = (
            lost.pop(RESULT, None) is not None and (number, RESULT) not in trace.hints
        )

        def current() -> Variables:
            values = {
                name: rebuilt(like, [variable.get() for variable in variables])
                for name, (like, variables) in carried.items()
            }
            return entry | lost | values

        def body(*arguments: Any) -> None:
            self.variables = current()
            with trace.region(), self.in_loop(is_unrolled=False):
                run_pass(*arguments)
            for name, (like, variables) in carried.items():
                self._carry(number, name, like, variables, line)
            if is_without_result and RESULT in self.variables:
                trace.hint(number, RESULT, zeroed(self.variables[RESULT]))
            if can_break and self.variables[BREAK] is not False:
                _native.break_when(self.variables[BREAK])

        record(body)
        self.variables = current()
        for name in names if trace.has_new_hints else ():
            if (number, name) in trace.hints:
                self.variables[name] = trace.hints[number, name]
        if isinstance(trace.hints.get((number, RESULT)), Unavailable):
            self.variables[RESULT] = trace.hints[number, RESULT]

    def _carry(
        self, number: int, name: str, like: Any, variables: list[_native.Variable], line: int
    ) -> None:
        value = self.variables[name]
        before = rebuilt(like, [variable.get() for variable in variables])
        common = _common_zeros(before, value)
        if common is None:
            reason = (
                f"changes in the loop at line {line} by more than its numbers, which the device "
                "cannot follow; use `costate.static` to unroll the loop"
            )
            self.trace.hint(number, name, Unavailable(reason))
        elif _types_of(common[0]) != _types_of(before):
            self.trace.hint(number, name, common[0])
        else:
            for variable, leaf in zip(variables, leaves_of(value), strict=True):
                variable.set(leaf)

    def parallel_loop(
        self,
        names: set[str],
        record: Callable[[Callable[..., None]], None],
        run_pass: Callable[..., None],
        line: int,
    ) -> None:
        reason = (
            f"is assigned in the parallel loop at line {line}, whose iterations share no variables; "
            "add into a field, or loop with `costate.serial`"
        )
        entry = self.variables | dict.fromkeys(names, Unavailable(reason, is_unset=True))

        def body(*arguments: Any) -> None:
            self.variables = dict(entry)
            with self.trace.region(), self.in_loop(is_unrolled=False):
                run_pass(*arguments)

        record(body)
        self.variables = entry


class _Join:
    """The variables after a branch, from those at the ends of its arms."""

    def __init__(self, flow: Flow, number: int, condition: Expr, line: int) -> None:
        self.flow, self.number, self.condition, self.line = flow, number, condition, line
        self.settled: Variables = {}
        self.pending: dict[str, tuple[Any, list[Any]]] = {}
        """A value like the variable's, and its leaves, with `None` for each result of the branch."""
        self.leaving: tuple[list[Expr], list[Expr]] = ([], [])

    def pairs(self, then: Variables, otherwise: Variables) -> tuple[list[Expr], list[Expr]]:
        for name in {**then, **otherwise}:
            a, b = then.get(name, _MISSING), otherwise.get(name, _MISSING)
            if a is b:
                self.settled[name] = a
            elif self._is_unused(name, a, then) and not isinstance(b, Unavailable):
                self._merge(name, zeroed(b), b)
            elif self._is_unused(name, b, otherwise) and not isinstance(a, Unavailable):
                self._merge(name, a, zeroed(a))
            elif a is _MISSING or b is _MISSING:
                reason = f"is assigned in only one arm of the branch at line {self.line}"
                self.settled[name] = Unavailable(reason + "; give it a value before that", True)
            elif isinstance(a, Unavailable) or isinstance(b, Unavailable):
                reasons = [value for value in (a, b) if isinstance(value, Unavailable)]
                is_unset = len(reasons) == 2 and all(each.is_unset for each in reasons)
                self.settled[name] = Unavailable(reasons[0].reason, is_unset)
            else:
                self._merge(name, a, b)
        return self.leaving

    def _is_unused(self, name: str, value: Any, arm: Variables) -> bool:
        """Whether nothing reads the value that a variable has at the end of this arm."""
        if name in NO_JUMP or name == RESULT:
            return value is _MISSING
        is_unset = isinstance(value, Unavailable) and value.is_unset and not self.flow.is_unrolled
        return arm[RETURN] is True or arm[SKIP] is True and (value is _MISSING or is_unset)

    def _merge(self, name: str, a: Any, b: Any) -> None:
        common = _common_zeros(a, b)
        if common is None:
            self.settled[name] = Unavailable(
                f"differs between the arms of the branch at line {self.line} by more than its "
                "numbers, and only the device knows which arm runs"
            )
            return
        leaves = []
        for x, y, dtype in zip(leaves_of(a), leaves_of(b), _types_of(common[0]), strict=True):
            if is_same(x, y):
                leaves.append(x)
            elif isinstance(x, bool) and isinstance(y, bool):
                leaves.append(self.condition if x else ~self.condition)
            elif any(isinstance(z, Expr) and z.dtype.scalar != dtype.scalar for z in (x, y)):
                # The arms are closed, so it is too late for a cast in them.
                self.flow.trace.hint(self.number, name, common[0])
                leaves.append(dtype())
            else:
                leaves.append(None)
                self.leaving[0].append(dtype(x))
                self.leaving[1].append(dtype(y))
        self.pending[name] = a, leaves

    def variables(self, results: list[Expr]) -> Variables:
        rest = iter(results)
        return self.settled | {
            name: rebuilt(like, [next(rest) if leaf is None else leaf for leaf in leaves])
            for name, (like, leaves) in self.pending.items()
        }
