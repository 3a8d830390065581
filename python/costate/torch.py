"""Turns launches into a differentiable function of PyTorch's tensors.

With `J` for the Jacobian, the derivatives are made of three products of one recording:

    jvp(d)    = J d
    vjp(w)    = Jᵀ w
    hvp(d, w) = the change of Jᵀ w as the inputs move along d

Each is an autograd function whose own derivatives are again among them.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from . import _native
from ._native import Field
from .errors import ArgumentError, DeviceError, DTypeError, NotDifferentiableError

__all__ = ["Function", "function"]

_Tensors = Sequence[Tensor | None]

# Only the transforms of `torch.func` need the form of autograd function that is slow to call.
_are_transforms_active = torch._C._are_functorch_transforms_active
# A backward pass frees a tape unless this holds, as it frees saved tensors.
_is_graph_kept = torch._C._autograd._get_current_graph_task_keep_graph


def _as_tensor(given: Any, array_type: tuple[torch.dtype, tuple[int, ...]]) -> Tensor:
    """Python's own numbers take the type of a field of floats."""
    adapts = array_type[0].is_floating_point and not hasattr(given, "dtype")
    return torch.as_tensor(given, dtype=array_type[0] if adapts else None)


def _exported(tensor: Tensor | None) -> Any:
    """An array that shares the tensor's memory."""
    if tensor is None:
        return None
    if tensor._is_zerotensor():  # Forward mode makes zeros that have no memory.
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_cuda:
        return to_dlpack((tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous())
    if not tensor.is_cpu:
        raise DeviceError(f"a tensor is on {tensor.device}, and not on the CPU or on CUDA")
    if tensor.dtype is torch.bfloat16:
        raise DTypeError("a tensor has the dtype bfloat16, which no field has")
    return tensor.numpy(force=True)


class Function:
    """A rollout as a pure function, from `function`."""

    def __init__(self, rollout: Callable[..., object], inputs: Any, outputs: Any) -> None:
        self._native, self._rollout = _native.Function(inputs, outputs), rollout
        self._gives_one = isinstance(outputs, Field)
        self._types = [
            [(getattr(torch, field._array_type[0]), field._array_type[1]) for field in fields]
            for fields in (self._native.inputs, self._native.outputs)
        ]

    def __call__(self, *inputs: Any, **keywords: Any) -> Any:
        """Keywords go to the rollout, and have no derivatives."""
        if len(inputs) != len(types := self._types[0]):
            raise ArgumentError(f"the function takes {len(types)} tensors, and not {len(inputs)}")
        if torch._C._is_tracing():
            raise ArgumentError("`torch.jit.trace` would keep the results as constants")
        tensors = [
            x if isinstance(x, Tensor) else _as_tensor(x, types[k]) for k, x in enumerate(inputs)
        ]
        rollout = functools.partial(self._rollout, **keywords) if keywords else self._rollout
        call = _Call(self, rollout)
        if _are_transforms_active():
            outputs = _TransformedValue.apply(call, *tensors)
        else:
            is_dual = forward_ad._current_level >= 0
            tracks = torch.is_grad_enabled()
            call.active = [
                x.is_floating_point() if is_dual else tracks and x.requires_grad for x in tensors
            ]
            is_needed = any(call.active)
            outputs = _Value.apply(call, *tensors) if is_needed else call.evaluate(tensors)
        return outputs[0] if self._gives_one else outputs

    def __deepcopy__(self, _: object) -> "Function":
        """It has no state, so the copies of a module share it."""
        return self

    def __repr__(self) -> str:
        return repr(self._native)


def function(rollout: Callable[..., object], inputs: Any, outputs: Any) -> Function:
    """A differentiable function of a tensor for each field of `inputs`.

    A call writes those fields, runs `rollout()`, and gives the `outputs`: one tensor for one field,
    and a tuple for a list. It then puts all fields back, so calls do not affect each other. The
    results lie on the card if an input does.
    """
    return Function(rollout, inputs, outputs)


class _Call:
    """One call of a function, and the recording that its derivatives come from."""

    linearisation: _native.Linearisation
    members: "list[_Call]"
    """Those that stand for it under `torch.vmap`."""
    has_moved_inputs = False
    """A change in place has given an input another node of the graph than it had at the call."""
    active: Sequence[bool] = ()
    card: torch.device | None = None

    def __init__(self, function: Function, rollout: Callable[[], object]) -> None:
        self.function, self.rollout = function, rollout

    def _on_card(self, types: Any) -> tuple[tuple[Tensor, ...], list[Any], int]:
        """Empty results, their capsules, and the stream that PyTorch is working on."""
        assert self.card is not None
        results = [torch.empty(shape, dtype=dtype, device=self.card) for dtype, shape in types]
        stream = torch._C._cuda_getCurrentRawStream(self.card.index)
        return tuple(results), list(map(to_dlpack, results)), stream

    # Each frame between the user's line and the extension costs time in the search for that line.
    def evaluate(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        for x in inputs:
            if x.is_cuda:
                self.card = x.device
                break
        self.active = self.active or [x.is_floating_point() for x in inputs]
        run, arrays = self.function._native.run, list(map(_exported, inputs))
        if self.card is None:
            made, self.linearisation = run(arrays, self.active, self.rollout, None, None)
            results = tuple(map(torch.from_numpy, made))
        else:
            results, out, stream = self._on_card(self.function._types[1])
            # The card copies the inputs only when the rollout's launches run.
            versions = [(x, x._version) for x in inputs if x.is_cuda and not x.is_inference()]
            _, self.linearisation = run(arrays, self.active, self.rollout, out, stream)
            for x, version in versions:
                if x._version != version:
                    raise ArgumentError("the rollout changes an input tensor; pass a `clone()`")
        if self.linearisation.is_random and torch._C._current_graph_task_id() >= 0:
            raise NotDifferentiableError(
                "a backward pass calls the function again, as after `checkpoint`, and its kernels "
                "would draw other random numbers; draw those in PyTorch, and pass them in"
            )
        return results

    def product(self, direction: _Tensors | None, weights: _Tensors | None) -> _Tensors:
        """A tensor for each float output, or with `weights` for each active input."""
        if direction is not None:
            direction = [
                d if is_active else None
                for d, is_active in zip(direction, self.active, strict=True)
            ]
        seeds = [None if s is None else list(map(_exported, s)) for s in (direction, weights)]
        types = self.function._types[weights is None]
        wanted = [dtype.is_floating_point for dtype, _ in types] if weights is None else self.active
        product = self.linearisation.product
        if self.card is None:
            made = tuple(map(torch.from_numpy, product(seeds[0], seeds[1], wanted, None, None)))
        else:
            made, out, stream = self._on_card(itertools.compress(types, wanted))
            product(seeds[0], seeds[1], wanted, out, stream)
        results = iter(made)
        return [next(results) if is_wanted else None for is_wanted in wanted]

    def tracked(self, inputs: _Tensors, direction: Any = None, weights: Any = None) -> _Tensors:
        """A product that autograd can differentiate."""
        if any(seed is not None and all(s is None for s in seed) for seed in (direction, weights)):
            return [None] * len(self.function._types[weights is None])
        if _are_transforms_active():
            kind: Any = _TransformedProduct
        elif torch.is_grad_enabled() or forward_ad._current_level >= 0:
            kind = _Product
        else:
            return self.product(direction, weights)
        layout = self, len(inputs), direction is not None, weights is not None
        return kind.apply(layout, *inputs, *(direction or ()), *(weights or ()))  # type: ignore[no-any-return]


def _sum(a: _Tensors, b: _Tensors) -> tuple[Tensor | None, ...]:
    return tuple(x if y is None else y if x is None else x + y for x, y in zip(a, b, strict=True))


def _remember(ctx: Any, head: Any, tensors: _Tensors) -> None:
    # The tensors only link derivatives to the graph. Their values are on the tape, so they are not
    # saved in PyTorch's way, which would refuse a later change to them.
    ctx.head, ctx.tensors = head, tensors
    ctx.set_materialize_grads(False)


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        _Value.remember(ctx, call, inputs)
        return call.evaluate(inputs)

    @staticmethod
    def remember(ctx: Any, call: _Call, inputs: Sequence[Tensor]) -> None:
        _remember(ctx, call, inputs)
        ctx.versions = [(x, x._version) for x in inputs if x.grad_fn is not None]

    @staticmethod
    def backward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        call, inputs = ctx.head, ctx.tensors
        if call is None:
            raise NotDifferentiableError("this graph has been freed; pass `retain_graph=True`")
        if any(x._version != version for x, version in ctx.versions):
            call.has_moved_inputs = True
        if not _is_graph_kept():
            ctx.head = ctx.tensors = ctx.versions = None
        return None, *call.tracked(inputs, weights=weights)

    @staticmethod
    def jvp(ctx: Any, _: None, *direction: Tensor | None) -> tuple[Tensor | None, ...]:
        return tuple(ctx.head.tracked(ctx.tensors, direction=direction))


def _split(layout: Any, tensors: _Tensors) -> tuple[_Call, _Tensors, Any, Any]:
    """The call, its inputs, the direction and the weights."""
    call, count, has_direction, has_weights = layout
    end = count * (1 + has_direction)
    direction = tensors[count:end] if has_direction else None
    return call, tensors[:count], direction, tensors[end:] if has_weights else None


_TOO_HIGH = "PyTorch asks for a third derivative, or for forward mode over forward mode"
_MOVED = (
    "an input has been changed in place since the call, so PyTorch cannot link a second derivative "
    "to it; pass a `clone()`, or write `x = x + y` for `x += y`"
)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layout: Any, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        _remember(ctx, layout, tensors)
        call, _, direction, weights = _split(layout, tensors)
        return tuple(call.product(direction, weights))

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        call, inputs, direction, weights = _split(ctx.head, ctx.tensors)
        nothing = [None] * len(inputs)
        needs_inputs = any(ctx.needs_input_grad[1 : 1 + len(inputs)])
        if direction is not None and weights is not None:
            raise NotDifferentiableError(_TOO_HIGH)
        if needs_inputs and call.has_moved_inputs:
            raise NotDifferentiableError(_MOVED)
        if weights is None:
            by_inputs = call.tracked(inputs, direction, given) if needs_inputs else nothing
            by_seed = call.tracked(inputs, weights=given)
        else:
            by_inputs = call.tracked(inputs, given, weights) if needs_inputs else nothing
            by_seed = call.tracked(inputs, direction=given)
        results = zip((*by_inputs, *by_seed), ctx.needs_input_grad[1:], strict=True)
        return None, *(result if is_needed else None for result, is_needed in results)

    @staticmethod
    def jvp(ctx: Any, _: None, *changes: Tensor | None) -> tuple[Tensor | None, ...]:
        call, inputs, direction, weights = _split(ctx.head, ctx.tensors)
        moved, new_direction, new_weights = _split(ctx.head, changes)[1:]
        if call.has_moved_inputs:
            raise NotDifferentiableError(_MOVED)
        if direction is None:
            curved = call.tracked(inputs, moved, weights)
            return _sum(curved, call.tracked(inputs, weights=new_weights))
        if weights is not None or any(change is not None for change in moved):
            raise NotDifferentiableError(_TOO_HIGH)
        return tuple(call.tracked(inputs, direction=new_direction))


def _mapped(apply: Callable[..., Any], size: int, axes: Any, tensors: _Tensors) -> tuple[Any, Any]:
    """Applies a function to each member of a batch in turn, for `torch.vmap`."""

    def member(k: int) -> list[Tensor | None]:
        pairs = zip(tensors, axes, strict=True)
        return [x if x is None or axis is None else x.select(axis, k) for x, axis in pairs]

    columns = zip(*(apply(*member(k)) for k in range(size)), strict=True)
    results = tuple(None if column[0] is None else torch.stack(column) for column in columns)
    return results, tuple(None if result is None else 0 for result in results)


class _TransformedValue(_Value):
    @staticmethod
    def forward(call: _Call, *inputs: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return call.evaluate(inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _Value.remember(ctx, inputs[0], inputs[1:])

    @staticmethod
    def vmap(info: Any, axes: Any, call: _Call, *inputs: Tensor) -> tuple[Any, Any]:
        # Each member has a recording of its own, which derivatives taken inside the map look up.
        members: list[_Call] = []

        def apply(*member: Tensor) -> Any:
            members.append(_Call(call.function, call.rollout))
            return _TransformedValue.apply(members[-1], *member)

        results = _mapped(apply, info.batch_size, axes[1:], inputs)
        call.members = members
        return results


class _TransformedProduct(_Product):
    @staticmethod
    def forward(layout: Any, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        call, _, direction, weights = _split(layout, tensors)
        return tuple(call.product(direction, weights))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1:])

    @staticmethod
    def vmap(info: Any, axes: Any, layout: Any, *tensors: Tensor | None) -> tuple[Any, Any]:
        call, count = layout[:2]
        is_mapped = any(axis is not None for axis in axes[1 : 1 + count])
        calls = iter(call.members if is_mapped else [call] * info.batch_size)

        def apply(*member: Tensor | None) -> Any:
            return _TransformedProduct.apply((next(calls), *layout[1:]), *member)

        return _mapped(apply, info.batch_size, axes[1:], tensors)
