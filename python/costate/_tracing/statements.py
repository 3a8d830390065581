"""Runs the statements of a function."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from .. import _native
from .._native import DType, Expr, Field, apply
from ..errors import KernelError
from .builtins import truth
from .expressions import Expressions
from .flow import BREAK, NO_JUMP, RESULT, RETURN, SKIP, Trace
from .source import Definition, effects_of, syntax_of, unread_updates
from .spans import Axis, Span, Visit, index_of
from .values import Text, Unavailable, has_expr, usable

_MOST_UNROLLED_PASSES = 8
_MOST_COPIES = 64
"""A short inner range is unrolled, unless those around it then repeat its body more often."""
_MOST_CALLS = 16
_AXES = {"x": 0, "y": 1, "z": 2}


class Closure:
    """A function that is walked when it is called."""

    def __init__(
        self,
        trace: Trace,
        definition: Definition,
        signature: inspect.Signature,
        outer: "Frame | FunctionType",
    ) -> None:
        self.trace, self.definition, self.signature, self.outer = (
            trace,
            definition,
            signature,
            outer,
        )

    @staticmethod
    def of(trace: Trace, function: FunctionType) -> "Closure":
        signature = inspect.signature(function, follow_wrapped=False)
        for name, parameter in signature.parameters.items():
            trace.guards.watch(parameter.default, name)
        return Closure(trace, syntax_of(function), signature, function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        bound = self.signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        return self.run(bound.arguments, is_kernel=False)

    def run(self, parameters: dict[str, Any], is_kernel: bool) -> Any:
        if self.trace.calls >= _MOST_CALLS:
            raise KernelError(
                f"calls nest more than {_MOST_CALLS} deep; a recursion must end by what Python knows"
            )
        body = self.definition.body
        statements = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        file = self.outer.file if isinstance(self.outer, Frame) else self.outer.__code__.co_filename
        frame = Frame(self.trace, self.outer, effects_of(statements).assigned, file)
        frame.variables.update(parameters)
        frame.is_kernel, frame.unread = is_kernel, unread_updates(self.definition)
        self.trace.calls += 1
        frame.run(statements)
        self.trace.calls -= 1
        result = frame.variables.get(RESULT)
        with frame.blaming(self.definition):
            if isinstance(result, Unavailable):
                raise KernelError(f"the result {result.reason}")
            if result is not None and frame.variables[SKIP] is not True:
                raise KernelError("the function returns a value on only some of its paths")
        return result


class Frame(Expressions):
    """One call of a function."""

    is_kernel = False
    """It is the kernel's own function, whose outermost loops are parallel."""
    unread: dict[ast.stmt, str]
    """From `unread_updates`."""

    def closure(self, definition: Definition | FunctionType) -> Closure:
        if isinstance(definition, FunctionType):
            return Closure.of(self.trace, definition)
        given, kind = definition.args, inspect.Parameter
        plain = [*given.posonlyargs, *given.args]
        defaults = [None] * (len(plain) - len(given.defaults)) + [*given.defaults]
        groups: list[tuple[Any, Any]] = [
            (kind.POSITIONAL_OR_KEYWORD, zip(plain, defaults, strict=True)),
            (kind.VAR_POSITIONAL, [(given.vararg, None)]),
            (kind.KEYWORD_ONLY, zip(given.kwonlyargs, given.kw_defaults, strict=True)),
            (kind.VAR_KEYWORD, [(given.kwarg, None)]),
        ]
        parameters = [
            kind(name.arg, how, default=self.evaluate(default) if default else kind.empty)
            for how, names in groups
            for name, default in names
            if name
        ]
        return Closure(self.trace, definition, inspect.Signature(parameters), self)

    def run(self, statements: Sequence[ast.stmt]) -> None:
        for position, statement in enumerate(statements):
            with self.blaming(statement):
                self._execute(statement)
            if self.variables[SKIP] is not False:
                if rest := statements[position + 1 :]:
                    self.unless(SKIP, functools.partial(self.run, rest), statement.lineno)
                return

    def _execute(self, node: ast.stmt) -> None:
        updated = self.variables.get(name := self.unread.get(node, ""))
        if isinstance(updated, Expr | np.ndarray) and updated.shape:
            raise KernelError(
                f"a vector is a value, so this changes only `{name}`, which is not read again; "
                "return the new value, or store it"
            )
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign():
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AnnAssign(value=ast.expr() as assigned):
                value, dtype = self.evaluate(assigned), None
                # Python does not evaluate the annotations of variables, so they may be anything.
                with contextlib.suppress(KernelError):
                    dtype = self.evaluate(node.annotation)
                self.assign(node.target, dtype(value) if isinstance(dtype, DType) else value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                condition = truth(self.evaluate(node.test))
                arms = [functools.partial(self.run, arm) for arm in (node.body, node.orelse)]
                self.branch(condition, arms[0], arms[1], node.lineno)
            case ast.For():
                self._for(node)
            case ast.While():
                self._while(node)
            case ast.Continue():
                self.variables[SKIP] = True
            case ast.Break():
                self.variables.update({SKIP: True, BREAK: True})
            case ast.Return():
                result = node.value and self.evaluate(node.value)
                if self.is_kernel and result is not None:
                    raise KernelError("a kernel returns nothing; store the result in a field")
                self.variables.update({**dict.fromkeys(NO_JUMP, True), RESULT: result})
            case ast.Assert():
                condition = truth(self.evaluate(node.test))
                if condition is not True:
                    failed = f"`{ast.unparse(node.test)}` does not hold"
                    text = Text.of(self.evaluate(node.msg) if node.msg else failed)
                    self.locate(node)
                    _native.check(condition, text.pattern, list(text.values))
            case ast.FunctionDef(decorator_list=[]):
                self.variables[node.name] = self.closure(node)
            case ast.Global() | ast.Nonlocal():
                raise KernelError("a kernel cannot set Python's variables; use a field")
            case ast.Raise():
                raise KernelError("`raise` cannot be recorded; use `assert`")
            case _:
                raise KernelError(f"`{ast.unparse(node).splitlines()[0]}` cannot be recorded")

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name():
                self.variables[target.id] = value
            case ast.Tuple() | ast.List():
                items, parts = self.items_of(value), list(target.elts)
                for k, part in enumerate(parts):
                    if isinstance(part, ast.Starred) and len(items) >= len(parts) - 1:
                        end = k + len(items) - len(parts) + 1
                        items[k:end], parts[k] = [items[k:end]], part.value
                if len(items) != len(parts):
                    raise KernelError(f"{len(items)} values are unpacked into {len(parts)} names")
                for part, item in zip(parts, items, strict=True):
                    self.assign(part, item)
            case _:
                self._place(target).store(value)

    def _place(self, target: ast.expr) -> "_Place":
        """Evaluates each part of a target once."""
        if isinstance(target, ast.Name) and target.id in self.variables:
            return _Place(lambda: self.look_up(target.id), functools.partial(self.assign, target))
        if not isinstance(target, ast.Subscript | ast.Attribute):
            return _fixed(self.evaluate(target), target)
        whole = self._place(target.value)
        value = None if isinstance(whole, _Element) else whole.load()
        if isinstance(target, ast.Subscript):
            key = self.evaluate(target.slice)
        elif target.attr in _AXES and (isinstance(whole, _Element) or isinstance(value, Expr)):
            key = _AXES[target.attr]
        else:
            return _fixed(self.attribute(whole.load(), target.attr), target)
        if isinstance(whole, _Element):
            return whole.part(key)
        if isinstance(value, Field):
            return _Element(value, key)
        if isinstance(value, Expr | np.ndarray):
            vector = apply("value", usable(value))
            return _Place(lambda: vector[key], lambda new: whole.store(vector.replace(key, new)))
        if not isinstance(value, list):
            return _fixed(self.item(value, key), target)

        def store(new: Any) -> None:
            self.require_own(value)
            value[key] = new

        return _Place(lambda: self.item(value, key), store)

    def _update(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            old = self.evaluate(ast.copy_location(ast.Name(node.target.id, ast.Load()), node))
            if isinstance(old, list):
                raise KernelError("an operator cannot change a list; use `append`, or a vector")
            self.assign(node.target, self.operate(node, node.op, old, self.evaluate(node.value)))
            return
        place, value = self._place(node.target), self.evaluate(node.value)
        self.locate(node)
        if isinstance(place, _Element) and isinstance(node.op, ast.Add | ast.Sub):
            amount = apply("value", usable(value))
            if isinstance(amount, int):
                amount = place.field.dtype.scalar(amount)  # An unsigned integer wraps around.
            place.field.add(place.key, amount if isinstance(node.op, ast.Add) else -amount)
        else:
            place.store(self.operate(node, node.op, place.load(), value))

    def _for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        self.locate(node)
        if isinstance(items, range):
            items = Span([Axis.of(items)])
        is_at_top = len(self.trace.regions) == 1
        order = items.order if isinstance(items, Span | Visit) else None

        def run_pass(item: Any) -> None:
            self.assign(node.target, item)
            self.run(node.body)

        if isinstance(items, Field) or order == "parallel":
            if not is_at_top:
                raise KernelError(
                    "this loop is parallel, and so belongs at the top of its kernel, outside any "
                    "other loop or branch of the device; loop over a range here"
                )
            self._parallel(node, items, run_pass)
        elif isinstance(items, Span) and order is None and is_at_top and self.is_kernel:
            self._parallel(node, items, run_pass)
        elif isinstance(items, Visit):
            # The library's loop may be several, so a `break` only keeps later passes from running.
            def visit(*values: Any) -> None:
                self.unless(BREAK, lambda: run_pass(values), node.lineno)

            self.loop(self._carried(node, True), items.record, visit, node.lineno, can_break=False)
        elif isinstance(items, Span) and not self._is_short(items):
            if isinstance(node.target, ast.Name) and effects_of(node.body).breaks:
                self.variables.setdefault(node.target.id, index_of([a.start for a in items.axes]))
            self._nest(node, items.axes, [], run_pass)
        else:
            self._unroll(node, self.items_of(items), run_pass)
        self._end_loop(node)

    def _is_short(self, span: Span) -> bool:
        passes = span.known_length()
        is_few = passes is not None and passes <= _MOST_UNROLLED_PASSES ** len(span.axes)
        return is_few and span.order is None and (passes or 0) * self.trace.copies <= _MOST_COPIES

    def _carried(self, node: ast.For | ast.While, has_break_flag: bool) -> set[str]:
        effects = effects_of([node.target if isinstance(node, ast.For) else node.test, *node.body])
        flags = {RETURN, RESULT} if effects.returns else set()
        if has_break_flag and (effects.breaks or effects.returns):
            flags.add(BREAK)
        return self.names_set_by(effects) | flags

    def _parallel(
        self, node: ast.For, items: Field | Span | Visit, run_pass: Callable[[Any], None]
    ) -> None:
        effects = effects_of([node.target, *node.body])
        if effects.breaks or effects.returns:
            raise KernelError(
                "an outermost loop is parallel, so it has no `break` and no `return`; use "
                "`continue`, or loop with `costate.serial`"
            )
        names = self.names_set_by(effects)
        if isinstance(items, Visit):
            return self.parallel_loop(names, items.record, run_pass, node.lineno)
        if isinstance(items, Field):
            record, axes = functools.partial(_native.parallel_over, items), None
        else:
            axes = items.axes
            record = functools.partial(_native.parallel, [axis.counter() for axis in axes])

        def iteration(counters: list[Expr]) -> None:
            run_pass(index_of(list(map(Axis.index, axes, counters)) if axes else counters))

        self.parallel_loop(names, record, iteration, node.lineno)

    def _nest(
        self, node: ast.For, axes: list[Axis], indices: list[Any], run_pass: Callable[[Any], None]
    ) -> None:
        """A serial loop for each axis. A `break` leaves them all."""
        if not axes:
            return run_pass(index_of(indices))

        def one_pass(counter: Expr) -> None:
            self.variables.update(NO_JUMP)
            self._nest(node, axes[1:], [*indices, axes[0].index(counter)], run_pass)

        names = self._carried(node, bool(indices or node.orelse))
        self.loop(
            names, functools.partial(_native.repeat, axes[0].counter()), one_pass, node.lineno
        )

    def _unroll(self, node: ast.For, items: list[Any], run_pass: Callable[[Any], None]) -> None:
        copies, self.trace.copies = self.trace.copies, self.trace.copies * len(items)
        with self.in_loop(is_unrolled=True):
            for item in items:
                self.unless(BREAK, functools.partial(run_pass, item), node.lineno)
        self.trace.copies = copies

    def _while(self, node: ast.While) -> None:
        # With `else`, it matters whether the test or a `break` ended the loop.
        if node.orelse:
            raise KernelError("`else` after `while` cannot be recorded")

        def one_pass() -> None:
            self.variables.update(NO_JUMP)
            condition = truth(self.evaluate(node.test))
            stop = functools.partial(self._execute, ast.Break())
            self.branch(condition, lambda: self.run(node.body), stop, node.lineno)

        self.loop(self._carried(node, False), _native.repeat_while, one_pass, node.lineno)
        is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
        if is_endless and (effects := effects_of(node.body)).returns and not effects.breaks:
            self.variables[RETURN] = True
        self._end_loop(node)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        """Only a `return` goes on jumping."""
        broke, returned = self.variables[BREAK], self.variables[RETURN]
        self.variables.update(dict.fromkeys(NO_JUMP, returned))
        if node.orelse:

            def run_else() -> None:
                self.variables.update(NO_JUMP)
                self.run(node.orelse)

            self.branch(broke, lambda: None, run_else, node.lineno)


class _Place:
    """Where an assignment puts its value."""

    def __init__(self, load: Callable[[], Any], store: Callable[[Any], None]) -> None:
        self.load, self.store = load, store


def _fixed(value: Any, target: ast.expr) -> _Place:
    """Something of Python's, through which a field may still be reached."""

    def refuse(_: Any) -> None:
        raise KernelError(
            f"`{ast.unparse(target)}` is Python's, and a kernel cannot change it; use a field"
        )

    return _Place(lambda: value, refuse)


class _Element(_Place):
    """An element of a field."""

    def __init__(self, field: Field, key: Any) -> None:
        super().__init__(lambda: field[key], functools.partial(field.__setitem__, key))
        self.field, self.key = field, key

    def part(self, key: Any) -> _Place:
        shape = self.field.dtype.shape
        keys = key if isinstance(key, tuple) else (key,)
        if not has_expr(keys):
            chosen = np.arange(np.prod(shape, dtype=int)).reshape(shape)[key]
            if chosen.ndim == 0:
                return _Element(self.field.component(int(chosen)), self.key)
        return _Place(
            lambda: self.load()[key], lambda new: self.store(self.load().replace(key, new))
        )
