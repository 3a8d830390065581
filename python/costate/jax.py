"""Turns launches into a differentiable function of JAX's arrays.

One primitive stands for the function and for the products that its derivatives are made of. With
`J` for the Jacobian at the inputs:

    value        = the outputs
    jvp(d)       = J d
    vjp(w)       = Jᵀ w
    hvp(d, w)    = the change of Jᵀ w as the inputs move along d
    second(d, e) = the change of J d as the inputs move along e

XLA may drop, repeat or reorder any of them, so none leaves a tape behind: each records the launches.
Python may have moved on by then, so those are noted as a graph when the function is called.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad, batching, mlir

from . import _native
from ._native import Field, Graph
from .errors import ArgumentError, DeviceError, DTypeError, NotDifferentiableError, ShapeError

__all__ = ["Function", "function"]

_Kind = Literal["value", "jvp", "vjp", "hvp", "second"]
_Arrays = Sequence[Any]


class _Call:
    """The launches of one call of a function, and the state of the runtime that they start from."""

    graph: Graph
    origin: _native.Origin


class Function:
    """A rollout as a pure function, from `function`."""

    def __init__(self, rollout: Callable[..., object], inputs: Any, outputs: Any) -> None:
        self._native, self._rollout = _native.Function(inputs, outputs), rollout
        self._gives_one = isinstance(outputs, Field)
        self._eager, self._eager_lock = _Call(), threading.Lock()
        seed = self._native.runtime.field("key", dtype="uint32")
        self._seeded = _native.Function([*self._native.inputs, seed], outputs)
        """The same with one more input, from which the random numbers start."""

    def __call__(self, *inputs: Any, key: Any = None, **keywords: Any) -> Any:
        """A rollout that draws random numbers needs a `key` of `jax.random`.

        Other keywords go to the rollout. They are Python values, and have no derivatives.
        """
        fields = self._native.inputs
        if len(inputs) != len(fields):
            raise ArgumentError(f"the function takes {len(fields)} arrays, and not {len(inputs)}")
        for field in fields + self._native.outputs:
            if jax.dtypes.canonicalize_dtype(dtype := field.dtype.numpy) != dtype:
                raise DTypeError(f"field `{field.name}` has {dtype}, which needs `jax_enable_x64`")
        arrays, call = list(map(_accepted, fields, inputs)), _Call()
        call.graph = Graph(self._native.runtime, functools.partial(self._rollout, **keywords))
        call.origin, is_random = self._native.origin(), call.graph._is_random
        if is_random:
            if key is None:
                raise ArgumentError(
                    "the rollout draws random numbers; pass a `key` of `jax.random`"
                )
            arrays.append(jax.random.bits(key, (), "uint32"))
        outputs = _Operation(self, call, is_random).bind(arrays)
        return outputs[0] if self._gives_one else tuple(outputs)

    def __repr__(self) -> str:
        return repr(self._native)


def function(rollout: Callable[..., object], inputs: Any, outputs: Any) -> Function:
    """A differentiable function of an array for each field of `inputs`.

    A call writes those fields, runs `rollout()`, and gives the `outputs`: one array for one field,
    and a tuple for a list. It changes no field. The other fields and Python's
    values are closed over as JAX closes over any value: under `jit`, as they were when the call was
    traced. The rollout may do what that of a `Graph` may.
    """
    return Function(rollout, inputs, outputs)


def _accepted(field: Field, given: Any) -> jax.Array:
    (dtype, shape), array = field._array_type, jnp.asarray(given)
    if array.weak_type and jnp.result_type(array, dtype) == dtype:
        array = array.astype(dtype)
    if array.dtype != dtype:
        raise DTypeError(
            f"field `{field.name}` has the dtype {dtype}, but the array has {array.dtype}"
        )
    if array.shape != shape:
        raise ShapeError(
            f"field `{field.name}` has the shape {shape}, but the array has {array.shape}"
        )
    return array


def _chosen(items: _Arrays, is_chosen: Sequence[bool]) -> list[Any]:
    return [item for item, is_so in zip(items, is_chosen, strict=True) if is_so]


def _spread(items: _Arrays, is_chosen: Sequence[bool]) -> list[Any]:
    """The reverse of `_chosen`, with `None` for the others."""
    rest = iter(items)
    return [next(rest) if is_so else None for is_so in is_chosen]


@dataclasses.dataclass(frozen=True)
class _Operation:
    """The parameter of the primitive. Its operands are the inputs, and then its seeds."""

    owner: Function
    call: _Call
    is_random: bool
    kind: _Kind = "value"
    active: tuple[bool, ...] = ()
    """The inputs that a direction has arrays for. Weights have one for each output of floats."""

    def __repr__(self) -> str:
        return self.kind

    @property
    def function(self) -> _native.Function:
        return self.owner._seeded if self.is_random else self.owner._native

    @property
    def floats(self) -> list[bool]:
        return ["float" in field.dtype.numpy for field in self.function.outputs]

    def bind(self, *groups: _Arrays, **changes: Any) -> list[Any]:
        operands = [array for group in groups for array in group]
        return list(_primitive.bind(*operands, operation=dataclasses.replace(self, **changes)))

    def split(self, operands: _Arrays) -> list[_Arrays]:
        """The inputs, and each seed."""
        inputs, direction = len(self.function.inputs), sum(self.active)
        first = inputs + (direction if self.kind in ("hvp", "second") else len(operands))
        groups = [operands[:inputs], operands[inputs:first], operands[first:]]
        return groups[: {"value": 1, "jvp": 2, "vjp": 2}.get(self.kind, 3)]

    def result_types(self) -> list[jax.ShapeDtypeStruct]:
        fields = self.function.outputs
        if self.kind in ("vjp", "hvp"):
            fields = _chosen(self.function.inputs, self.active)
        elif self.kind != "value":
            fields = _chosen(fields, self.floats)
        return [jax.ShapeDtypeStruct(f._array_type[1], f._array_type[0]) for f in fields]

    def lower(self, *operands: Any) -> Any:
        if self.kind != "second":
            return buffer_callback(self.compute, self.result_types())(*operands)
        # A sweep gives the second derivatives of one weighted sum, so each output scalar takes one.
        inputs, first, second = self.split(operands)
        zeros, unravel = ravel_pytree([jnp.zeros(t.shape, t.dtype) for t in self.result_types()])

        def scalar(number: jax.Array) -> Any:
            slopes = self.bind(inputs, first, unravel(zeros.at[number].set(1)), kind="hvp")
            return sum(map(jnp.vdot, slopes, second))

        return unravel(jax.lax.map(scalar, jnp.arange(zeros.size)).astype(zeros.dtype))

    def launch(self) -> None:
        if self.is_random:
            self.function.runtime.seed(self.function.inputs[-1][None])
        self.call.graph()

    def compute(self, context: Any, results: _Arrays, *operands: Any) -> None:
        is_on_card = results[0].__dlpack_device__()[0] != 1
        if is_on_card and self.function.outputs[0].__dlpack_device__()[0] == 1:
            raise DeviceError("JAX runs this on a GPU, and the runtime is not on CUDA")
        share = (lambda buffer: buffer.__dlpack__()) if is_on_card else np.asarray
        stream = context.stream if is_on_card else None
        out, (inputs, *seeds) = list(map(share, results)), self.split(list(map(share, operands)))
        active = list(self.active)

        def work() -> None:
            is_value = self.kind == "value"
            run = self.function.run(
                list(inputs), active, self.launch, out if is_value else [], stream
            )
            if not is_value:
                direction = None if self.kind == "vjp" else _spread(seeds[0], active)
                weights = None if self.kind == "jvp" else _spread(seeds[-1], self.floats)
                wanted = self.floats if weights is None else active
                run[1].product(direction, weights, wanted, out, stream)

        self.call.origin.visit(work)


_primitive = Primitive("costate")
_primitive.multiple_results = True


@functools.partial(jax.jit, static_argnames="operation")
def _compiled(*operands: Any, operation: _Operation) -> Any:
    return operation.lower(*operands)


def _evaluate(*operands: Any, operation: _Operation) -> Any:
    """Outside `jit`, the calls of a function take turns in one `_Call`, so XLA compiles only once."""
    shared, call = operation.owner._eager, operation.call
    if call is shared:
        return _compiled(*operands, operation=operation)
    with operation.owner._eager_lock:
        shared.graph, shared.origin = call.graph, call.origin
        try:
            taking_turns = dataclasses.replace(operation, call=shared)
            return jax.block_until_ready(_compiled(*operands, operation=taking_turns))
        finally:
            del shared.graph, shared.origin


def _types(*_: Any, operation: _Operation) -> Any:
    return [jax.core.ShapedArray(t.shape, t.dtype) for t in operation.result_types()]


def _is_zero(tangent: Any) -> bool:
    return tangent is None or isinstance(tangent, ad.Zero)


def _jvp(operands: _Arrays, tangents: _Arrays, *, operation: _Operation) -> tuple[Any, Any]:
    results = operation.bind(operands)
    (inputs, *seeds), (moved, *changes) = operation.split(operands), operation.split(tangents)
    moves = tuple(not _is_zero(tangent) for tangent in moved)
    if operation.kind == "value":
        found = operation.bind(inputs, _chosen(moved, moves), kind="jvp", active=moves)
        pairs = zip(_spread(found, operation.floats), results, strict=True)
        return results, [
            ad.Zero(jax.typeof(y).to_tangent_aval()) if d is None else d for d, y in pairs
        ]

    # Each product is linear in each of its seeds.
    terms = [
        operation.bind(inputs, *seeds[:k], list(map(ad.instantiate_zeros, change)), *seeds[k + 1 :])
        for k, change in enumerate(changes)
        if not all(map(_is_zero, change))
    ]
    if any(moves):
        if operation.kind not in ("jvp", "vjp"):
            raise NotDifferentiableError("JAX asks for a third derivative of a rollout")
        active = tuple(a or b for a, b in zip(operation.active, moves, strict=True))
        direction = list(map(ad.instantiate_zeros, _chosen(moved, active)))
        if operation.kind == "vjp":
            slopes = operation.bind(inputs, direction, seeds[0], kind="hvp", active=active)
            terms.append(_chosen(_spread(slopes, active), operation.active))
        else:
            own = zip(_spread(seeds[0], operation.active), inputs, strict=True)
            padded = _chosen([jnp.zeros_like(x) if d is None else d for d, x in own], active)
            terms.append(operation.bind(inputs, padded, direction, kind="second", active=active))
    return results, [functools.reduce(jnp.add, column) for column in zip(*terms, strict=True)]


def _transpose(given: _Arrays, *operands: Any, operation: _Operation) -> list[Any]:
    given = list(map(ad.instantiate_zeros, given))
    inputs, *seeds = operation.split(operands)
    linear = next(k for k, seed in enumerate(seeds) if any(map(ad.is_undefined_primal, seed)))
    match operation.kind, linear:
        case "jvp", _:
            found = operation.bind(inputs, given, kind="vjp")
        case "vjp", _:
            found = operation.bind(inputs, given, kind="jvp")
        case "hvp", 0:
            found = operation.bind(inputs, given, seeds[1])
        case "hvp", _:
            found = operation.bind(inputs, seeds[0], given, kind="second")
        case _:
            found = operation.bind(inputs, seeds[1 - linear], given, kind="hvp")
    groups = [inputs, *seeds[:linear], found, *seeds[linear + 1 :]]
    candidates = [array for group in groups for array in group]
    return [
        c if ad.is_undefined_primal(x) else None for c, x in zip(candidates, operands, strict=True)
    ]


def _batch(operands: _Arrays, axes: Sequence[int | None], *, operation: _Operation) -> Any:
    """Runs the members in turn."""
    is_mapped = [axis is not None for axis in axes]
    mapped = [
        jnp.moveaxis(x, axis, 0) for x, axis in zip(operands, axes, strict=True) if axis is not None
    ]

    def member(own: _Arrays) -> list[Any]:
        pairs = zip(_spread(own, is_mapped), operands, strict=True)
        return operation.bind([shared if x is None else x for x, shared in pairs])

    results = jax.lax.map(member, mapped)
    return results, [0] * len(results)


_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(
    _primitive,
    mlir.lower_fun(lambda *operands, operation: operation.lower(*operands), multiple_results=True),
)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
