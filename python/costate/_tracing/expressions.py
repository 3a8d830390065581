"""Evaluates the expressions of a function."""

import abc
import ast
import builtins
import contextlib
import functools
import itertools
import operator
import sysconfig
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any, Self

import numpy as np

from .. import _native
from .._native import Expr, Field, Kernel, apply
from ..errors import KernelError
from .builtins import ALWAYS, LIST_METHODS, ON_DEVICE, TAKE_FUNCTIONS, is_pure, truth
from .flow import Flow, Trace
from .guards import Guard, is_fixed_module, is_ours
from .source import Definition
from .values import PLAIN, Text, Unavailable, has_expr, is_numeric, usable

MOST_UNROLLED = 4096

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {
    -1: lambda value: value,
    ord("a"): ascii,
    ord("r"): repr,
    ord("s"): str,
}
_CHOICE = "#choice"
_LIBRARIES = sysconfig.get_path("stdlib"), *np.__path__


def negation(condition: Any) -> Any:
    return ~condition if isinstance(condition, Expr) else not condition


def _checked(value: Any) -> Any:
    """Refuses a value for Python's own functions unless guards cover all that they can see of it."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, list | tuple | dict | np.ndarray):
                _checked(item)
    elif type(value).__module__ not in ("builtins", "itertools") and not is_ours(value):
        usable(value)
    return value


def _on_device(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return ON_DEVICE[function](*arguments, **keywords)
    except TypeError as error:
        if is_ours(error):
            raise
        raise KernelError(f"on the device, `{function.__name__}` takes other arguments") from None


class Expressions(Flow, abc.ABC):
    """A function's view of names: its own, then those of the functions around it, then globals."""

    def __init__(
        self, trace: Trace, outer: "Self | FunctionType | None", own_names: set[str], file: str
    ) -> None:
        super().__init__(trace)
        self.outer, self.own_names, self.file = outer, own_names, file

    @abc.abstractmethod
    def closure(self, definition: Definition | FunctionType) -> Callable[..., Any]:
        """A callable that walks a function, which is defined here or in Python."""

    @abc.abstractmethod
    def assign(self, target: ast.expr, value: Any) -> None: ...

    @contextlib.contextmanager
    def blaming(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Attributes the builder's calls, and any exception, to the line of a node."""
        self.locate(node)
        try:
            yield
        except Exception as cause:
            if isinstance(cause, KernelError) and cause.place:
                raise
            reason = str(cause) if is_ours(cause) else f"{type(cause).__name__}: {cause}"
            error = KernelError(
                f"kernel `{self.trace.name}` at {self.file}:{node.lineno}: {reason}"
            )
            error.place = self.file, node.lineno
            raise error from None

    def locate(self, node: ast.expr | ast.stmt) -> None:
        _native.locate(self.file, node.lineno)

    def look_up(self, name: str) -> Any:
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unavailable):
                raise KernelError(f"`{name}` {value.reason}")
            return value
        if name in self.own_names:
            raise KernelError(
                f"`{name}` is read before it is assigned; a kernel cannot set Python's variables, "
                "so keep what changes in a field"
            )
        if isinstance(self.outer, Expressions):
            return self.outer.look_up(name)
        assert self.outer, "a frame without a function evaluates no syntax"
        cells = dict(
            zip(self.outer.__code__.co_freevars, self.outer.__closure__ or (), strict=True)
        )
        if name in cells:
            return self.trace.guards.note(
                Guard("cell", cells[name], name, cells[name].cell_contents)
            )
        if name in (module := self.outer.__globals__):
            return self.trace.guards.note(Guard("global", module, name, module[name]))
        if hasattr(builtins, name):
            return self.trace.guards.note(Guard("builtin", module, name, getattr(builtins, name)))
        raise KernelError(f"`{name}` is not defined")

    def evaluate(self, node: ast.expr) -> Any:
        with self.blaming(node):
            return self._evaluate(node)

    def evaluate_all(self, nodes: Iterable[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            values.extend(self.items_of(value) if is_starred else [value])
        return values

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.look_up(node.id)
            case ast.Tuple():
                return tuple(self.evaluate_all(node.elts))
            case ast.Set():
                return _checked(set(self.evaluate_all(node.elts)))
            case ast.List():
                return self.trace.own(self.evaluate_all(node.elts))
            case ast.Dict() if None not in node.keys:
                keys = self.evaluate_all(key for key in node.keys if key)
                return dict(zip(keys, self.evaluate_all(node.values), strict=True))
            case ast.Slice():
                ends = node.lower, node.upper, node.step
                return slice(*(end and self.evaluate(end) for end in ends))
            case ast.UnaryOp(op=ast.Not()):
                return negation(truth(self.evaluate(node.operand)))
            case ast.UnaryOp():
                return self.operate(node, node.op, self.evaluate(node.operand))
            case ast.BinOp():
                return self.operate(node, node.op, *self.evaluate_all([node.left, node.right]))
            case ast.BoolOp():
                return self._short_circuit(node, node.values)
            case ast.Compare():
                return self._compare(node, self.evaluate(node.left), 0)
            case ast.IfExp():
                arms = [functools.partial(self.evaluate, arm) for arm in (node.body, node.orelse)]
                return self._choose(truth(self.evaluate(node.test)), arms[0], arms[1], node)
            case ast.Attribute():
                return self.attribute(self.evaluate(node.value), node.attr)
            case ast.Subscript():
                base, key = self.evaluate(node.value), self.evaluate(node.slice)
                self.locate(node)
                return self.item(base, key)
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp() | ast.GeneratorExp():
                if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
                    raise KernelError("`:=` in a comprehension cannot be recorded; use a loop")
                inner = type(self)(self.trace, self, set(), self.file)
                return self.trace.own(list(inner._comprehend(node.elt, node.generators)))
            case ast.NamedExpr():
                self.assign(node.target, value := self.evaluate(node.value))
                return value
            case ast.JoinedStr():
                parts = self.evaluate_all(node.values)
                return "".join(parts) if all(type(p) is str for p in parts) else Text.join(parts)
            case ast.FormattedValue():
                value = self.evaluate(node.value)
                if has_expr(value) or isinstance(value, Text):
                    return value
                value = _CONVERSIONS[node.conversion](_checked(value))
                return format(value, self.evaluate(node.format_spec) if node.format_spec else "")
        raise KernelError(f"`{ast.unparse(node)}` cannot be recorded")

    def operate(self, node: ast.expr | ast.stmt, op: ast.AST, *operands: Any) -> Any:
        self.locate(node)
        return self.trace.own(OPERATORS[type(op)](*map(usable, operands)))

    def attribute(self, owner: Any, name: str) -> Any:
        member = getattr(type(owner), name, None)
        if isinstance(owner, super) and not isinstance(getattr(owner, name), MethodType):
            raise KernelError("only methods can be reached through `super`")
        if isinstance(member, property) and member.fget and not is_ours(member.fget):
            self.trace.guards.note(Guard("attribute", type(owner), name, member))
            return self.call(member.fget, [owner], {})
        if isinstance(owner, np.ndarray) and name not in ("shape", "ndim", "size", "dtype"):
            return getattr(apply("value", owner), name)
        value = getattr(owner, name)
        if isinstance(owner, Expr) or is_fixed_module(owner):
            return value
        if is_ours(owner):
            can_change = isinstance(value, float) or name in getattr(owner, "__dict__", ())
            can_change &= not isinstance(owner, type | tuple)
        else:
            can_change = not isinstance(owner, PLAIN) or hasattr(owner, "__dict__")
        if not can_change:
            return value
        return self.trace.guards.note(Guard("attribute", owner, name, value))

    def item(self, base: Any, key: Any) -> Any:
        if isinstance(base, Field):
            return base[key]
        if has_expr(key) and isinstance(usable(base), tuple | list | np.ndarray):
            if not isinstance(base, np.ndarray) and not all(
                is_numeric(row) or isinstance(row, tuple | list) for row in base
            ):
                raise KernelError(
                    "only the device knows this index, so it cannot choose among Python's objects; "
                    "loop with `costate.static`"
                )
            base = apply("value", base)
        value = usable(base)[key if isinstance(base, dict) else _checked(key)]
        return self.trace.own(value) if isinstance(key, slice) else value

    def items_of(self, iterable: Any) -> list[Any]:
        """Those of something that Python can walk through now."""
        is_builtin = type(iterable).__module__ in ("builtins", "itertools")
        if hasattr(iterable, "gi_frame") or not is_builtin and not isinstance(iterable, Field):
            usable(iterable)
        items = list(itertools.islice(iterable, MOST_UNROLLED + 1))
        if len(items) > MOST_UNROLLED:
            raise KernelError(
                f"no more than {MOST_UNROLLED} passes are unrolled; loop over a range"
            )
        return items

    def require_own(self, items: list[Any]) -> None:
        if self.trace.lists.get(id(items), (None, None))[1] is not self.trace.regions[-1]:
            raise KernelError(
                "this list would change once, while the kernel is recorded, and not when the line "
                "runs; use a vector, a variable or a field"
            )

    def _comprehend(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self.evaluate(element)
            return
        for item in self.items_of(self.evaluate(loops[0].iter)):
            self.assign(loops[0].target, item)
            if all(truth(self.evaluate(condition)) for condition in loops[0].ifs):
                yield from self._comprehend(element, loops[1:])

    def _choose(
        self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], node: ast.expr
    ) -> Any:
        """The value of one of two functions, of which only that one runs."""
        if not isinstance(condition, Expr):
            return then() if condition else otherwise()

        def take(arm: Callable[[], Any]) -> None:
            self.variables[_CHOICE] = arm()

        self.branch(condition, lambda: take(then), lambda: take(otherwise), node.lineno)
        if isinstance(value := self.variables.pop(_CHOICE), Unavailable):
            raise KernelError(f"the value {value.reason}")
        return value

    def _is_harmless(self, node: ast.expr) -> bool:
        """Whether computing it where it is not needed costs little, and can cause no failure."""
        match node:
            case ast.Constant() | ast.Name():
                return True
            case ast.Attribute(value=ast.Name() as owner, attr="x" | "y" | "z"):
                return isinstance(self.variables.get(owner.id), Expr)
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
                return self._is_harmless(node.left) and self._is_harmless(node.right)
            case ast.UnaryOp():
                return self._is_harmless(node.operand)
            case ast.BoolOp():
                return all(map(self._is_harmless, node.values))
            case ast.Compare():
                return all(map(self._is_harmless, [node.left, *node.comparators]))
            case ast.Subscript(value=ast.Name() as base, slice=ast.Constant() | ast.Name() as key):
                is_vector = isinstance(self.variables.get(base.id), Expr)
                return is_vector and isinstance(self.evaluate(key), int)
        return False

    def _combine(
        self, first: Any, rest: Callable[[], Any], is_and: bool, nodes: Sequence[ast.expr]
    ) -> Any:
        """`first and rest()`, or `first or rest()`. `nodes` are those that `rest` evaluates."""
        condition = truth(first)
        is_flag = isinstance(first, Expr) and first.dtype.numpy == "bool"
        if is_flag and all(map(self._is_harmless, nodes)):
            second = rest()
            if apply("where", condition, second, second).dtype.numpy == "bool":
                return first & second if is_and else first | second
            return apply("where", condition, *((second, first) if is_and else (first, second)))
        decided = (lambda: not is_and) if is_flag else (lambda: first)
        then, otherwise = (rest, decided) if is_and else (decided, rest)
        return self._choose(condition, then, otherwise, nodes[0])

    def _short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> Any:
        first, others = self.evaluate(operands[0]), operands[1:]
        if not others:
            return first
        is_and = isinstance(node.op, ast.And)
        return self._combine(first, lambda: self._short_circuit(node, others), is_and, others)

    def _compare(self, node: ast.Compare, left: Any, position: int) -> Any:
        op, right = node.ops[position], self.evaluate(node.comparators[position])
        holds: Any
        if isinstance(op, ast.Is | ast.IsNot):
            if has_expr([left, right]) and left is not None and right is not None:
                raise KernelError("`is` cannot compare numbers on the device; use `==`")
            holds = (left is right) == isinstance(op, ast.Is)
        elif isinstance(op, ast.In | ast.NotIn):
            if isinstance(right, str):
                holds = usable(left) in right
            else:
                matches = [self.operate(node, ast.Eq(), left, x) for x in self.items_of(right)]
                holds = functools.reduce(operator.or_, map(truth, matches), False)
            holds = holds if isinstance(op, ast.In) else negation(holds)
        elif isinstance(left, tuple | list) and isinstance(right, tuple | list):
            if has_expr([left, right]):
                raise KernelError("tuples cannot be compared on the device; compare their items")
            holds = self.operate(node, op, left, right)
        else:
            holds = self.operate(node, op, left, right)
        if not (later := node.comparators[position + 1 :]):
            return holds
        return self._combine(holds, lambda: self._compare(node, right, position + 1), True, later)

    def _call(self, node: ast.Call) -> Any:
        function, arguments = self.evaluate(node.func), self.evaluate_all(node.args)
        if function is super and not arguments:
            receiver = next(value for name, value in self.variables.items() if name[0] != "#")
            return super(self.look_up("__class__"), receiver)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords.update({keyword.arg: value} if keyword.arg else value)
        self.locate(node)
        try:
            return self.call(function, arguments, keywords)
        except KernelError as error:
            if error.place and error.place != (self.file, node.lineno):
                error.add_note(f"called from {self.file}:{node.lineno}")
            raise
        finally:
            self.locate(node)

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if isinstance(getattr(function, "__func__", function), Kernel):
            raise KernelError("a kernel cannot launch another; make that a plain function")
        if isinstance(function, functools.partial):
            arguments, keywords = [*function.args, *arguments], function.keywords | keywords
            return self.call(function.func, arguments, keywords)
        if is_ours(function):
            return self._call_natively(function, arguments, keywords)
        if function is getattr and len(arguments) == 2:
            return self.attribute(*arguments)
        if (
            "out" in keywords
            and not isinstance(function, FunctionType | MethodType)
            or (isinstance(function, np.ufunc) and len(arguments) > function.nin)
        ):
            raise KernelError("`out` would be written once, as the kernel is recorded; assign it")
        if isinstance(function, Hashable) and not isinstance(function, MethodType):
            if function in ALWAYS:
                return ALWAYS[function](*arguments, **keywords)
            if function in ON_DEVICE and has_expr([arguments, *keywords.values()]):
                return _on_device(function, arguments, keywords)
            if is_pure(function):
                self._check_arguments(function, [*arguments, *keywords.values()])
                return self.trace.own(self._call_natively(function, arguments, keywords))
        owner = getattr(function, "__self__", None)
        if isinstance(owner, list) and function.__name__ in LIST_METHODS:
            self.require_own(owner)
            return function(*arguments, **keywords)
        if isinstance(function, MethodType):
            if isinstance(owner, tuple) and function.__name__ == "_replace":
                return function(**keywords)
            return self.call(function.__func__, [owner, *arguments], keywords)
        if isinstance(function, FunctionType):
            return self._inline(function, arguments, keywords)
        if isinstance(method := getattr(type(function), "__call__", None), FunctionType):  # noqa: B004
            return self.call(method, [function, *arguments], keywords)
        name = getattr(function, "__name__", type(function).__name__)
        raise KernelError(
            f"`{name}` cannot be recorded, and would run only once; call it outside the kernel, "
            "and pass its result in"
        )

    def _inline(
        self, function: FunctionType, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        # A notebook that reloads a module gives the old functions new code and new defaults.
        for name in "__code__", "__defaults__", "__kwdefaults__":
            if value := getattr(function, name):
                self.trace.guards.note(Guard("attribute", function, name, value))
        try:
            return self.closure(function)(*arguments, **keywords)
        except KernelError as error:
            if not function.__code__.co_filename.startswith(_LIBRARIES):
                raise
            # Without a place, it gets that of the call.
            raise KernelError(f"`{function.__name__}` cannot be recorded ({error})") from None

    def _check_arguments(self, function: Any, arguments: list[Any]) -> None:
        """A pure function is pure only on plain values: `len` calls any `__len__`."""
        if function is isinstance or hasattr(function, "_fields"):
            return
        for value in arguments:
            is_sized = function is len and isinstance(
                value, np.ndarray | Field | list | tuple | dict
            )
            if isinstance(value, Field) and not is_sized:
                usable(value)
            is_function = callable(value) and function in TAKE_FUNCTIONS
            if not is_sized and not is_function and not isinstance(value, type | np.dtype):
                _checked(value)

    def _call_natively(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """A function among the arguments is walked too, when it is called."""

        def guarded(value: Any) -> Any:
            is_type = isinstance(value, type) and function is not map
            if not callable(value) or is_type or is_ours(value) or isinstance(function, type):
                return value
            return lambda *given, **named: self.call(value, list(given), named)

        if function is map:
            rows = zip(*map(self.items_of, arguments[1:]), strict=False)
            return [self.call(arguments[0], list(row), {}) for row in rows]
        return function(*map(guarded, arguments), **{k: guarded(v) for k, v in keywords.items()})
