"""Finds the syntax of a function, and what its statements assign and jump to."""

import ast
import functools
import linecache
import os
import time
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import NamedTuple

from ..errors import KernelError

Definition = ast.FunctionDef | ast.Lambda

_IMPORTED_AT = time.time()
_KNOWN: "weakref.WeakKeyDictionary[FunctionType, tuple[CodeType, Definition]]" = (
    weakref.WeakKeyDictionary()
)


def syntax_of(function: FunctionType) -> Definition:
    """The syntax as it was at the first call for this function."""
    code, known = function.__code__, _KNOWN.get(function)
    if known is None or known[0] is not code:
        known = _KNOWN[function] = code, _find(function)
    return known[1]


def _find(function: FunctionType) -> Definition:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    place = f"`{code.co_name}` at {code.co_filename}:{code.co_firstlineno}"
    try:
        found = [node for node in _definitions(text) if _starts(node, code)]
        if _is_stale(code, text):
            raise SyntaxError
    except SyntaxError:
        raise KernelError(f"the file of {place} has changed since it was run; reload it") from None
    if not found:
        raise KernelError(
            f"{place} has no source to read; define it with `def` in a file or a notebook"
        )
    return min(found, key=lambda node: len(ast.dump(node)))


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _starts(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = node.decorator_list[0] if node.decorator_list else node
        return (node.name, first.lineno) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # A line may hold several lambdas, so the columns of the instructions must lie in the body.
    body = node.body
    # Early releases of Python 3.12 give no columns to a lambda that only returns a constant.
    if not any(right for *_, right in code.co_positions()):
        return isinstance(body, ast.Constant) and repr(body.value) == repr(code.co_consts[-1])
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    return any(
        start <= (line or 0, left or 0) and (last or 0, right or 0) <= end
        for line, last, left, right in code.co_positions()
    ) and all(
        start <= (line or 0, left or 0) or (line, left) == (node.lineno, node.col_offset)
        for line, _, left, right in code.co_positions()
        if right
    )


def _is_stale(code: CodeType, text: str) -> bool:
    """Whether the file has been edited, and no longer gives this code."""
    file = code.co_filename
    if not os.path.isfile(file) or os.path.getmtime(file) < _IMPORTED_AT:
        return False
    return code not in _codes_in(compile(text, file, "exec", dont_inherit=True))


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


class Effects(NamedTuple):
    """What some statements may do."""

    assigned: set[str]
    """The variables that get another value."""
    changed: set[str]
    """The variables of which an item or an attribute is set."""
    breaks: bool
    """Whether they leave the loop whose body they are."""
    returns: bool


def effects_of(nodes: Sequence[ast.AST]) -> Effects:
    assigned: set[str] = set()
    changed: set[str] = set()
    jumps: set[type] = set()

    def visit(node: ast.AST, is_nested: bool) -> None:
        match node:
            case ast.FunctionDef(name=name):
                assigned.add(name)
                return
            case ast.Lambda():
                return
            case ast.comprehension():
                return visit(node.iter, is_nested)
            case ast.Name(id=name, ctx=ast.Store()):
                assigned.add(name)
            case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                base = node.value
                while isinstance(base, ast.Subscript | ast.Attribute):
                    base = base.value
                changed.update([base.id] if isinstance(base, ast.Name) else [])
            case ast.Return():
                jumps.add(ast.Return)
            case ast.Break() if not is_nested:
                jumps.add(ast.Break)
        inner = node.body if isinstance(node, ast.For | ast.While) else []
        for child in ast.iter_child_nodes(node):
            visit(child, is_nested or child in inner)

    for node in nodes:
        visit(node, False)
    return Effects(assigned, changed, ast.Break in jumps, ast.Return in jumps)


@functools.lru_cache(maxsize=256)
def unread_updates(definition: Definition) -> dict[ast.stmt, str]:
    """The statements that update a parameter or the item of a loop, which nothing then reads."""
    nodes = list(ast.walk(definition))
    loops = [node for node in nodes if isinstance(node, ast.For | ast.While)]
    shared = {node.arg for node in nodes if isinstance(node, ast.arg)}
    shared |= {
        name for x in loops if isinstance(x, ast.For) for name in effects_of([x.target]).assigned
    }
    inner = [node for node in nodes[1:] if isinstance(node, Definition)]

    def is_read(name: str, update: ast.stmt) -> bool:
        around = [loop for loop in loops if update in ast.walk(loop)]
        repeated = {node for part in around + inner for node in ast.walk(part)}
        repeated -= set(ast.walk(update))
        end = update.end_lineno or 0, update.end_col_offset or 0
        loads = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        return any(
            isinstance(node.ctx, ast.Load)
            and (node in repeated or (node.lineno, node.col_offset) > end)
            for node in loads
        )

    found: dict[ast.stmt, str] = {}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign):
            effects = effects_of([node])
            names = effects.changed | (effects.assigned if type(node) is ast.AugAssign else set())
            found.update((node, name) for name in names & shared if not is_read(name, node))
    return found
