"""Arrays on a CUDA card come and go in the order of their streams. These tests need such a card."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads

import costate as cs
import costate.jax
import costate.torch

from . import rollouts

SIZE = 1 << 20
needs_torch = pytest.mark.skipif("not torch.cuda.is_available()", reason="PyTorch has no card")
needs_jax = pytest.mark.skipif("jax.default_backend() != 'gpu'", reason="JAX has no card")


@pytest.fixture
def rt() -> cs.Runtime:
    return cs.Runtime("cuda")


@pytest.fixture(params=["default stream", "side stream"])
def stream(request: pytest.FixtureRequest) -> Iterator[None]:
    is_default = request.param == "default stream"
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        yield


def late(value: float) -> Any:
    """A tensor of zeros that the current stream will fill in about 50 ms."""
    tensor = torch.zeros(SIZE, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    return tensor.fill_(value)


def squaring(rt: cs.Runtime, x: cs.Field) -> cs.Kernel:
    @rt.kernel
    def square() -> None:
        for i in x:
            x[i] *= x[i]

    return square


# In the first of the values, the time to compile may hide a wait that is missing.
VALUES = 2.0, 3.0, 4.0


@needs_torch
@pytest.mark.usefixtures("stream")
def test_dlpack_waits_for_the_stream(rt: cs.Runtime) -> None:
    x = rt.field("x", SIZE)
    square = squaring(rt, x)
    for value in VALUES:
        assert (rt.array("y", late(value)).read() == value).all()
        x.write(late(value))
        square()
        assert (torch.from_dlpack(x) == value**2).all()
        assert (x.read(out=late(-1)) == value**2).all()


@needs_torch
@pytest.mark.usefixtures("stream")
def test_an_exported_array_outlives_its_field_and_its_tensor(rt: cs.Runtime) -> None:
    x = rt.field("x", SIZE)
    x.fill(1)
    held = torch.from_dlpack(x)
    del x
    gc.collect()
    torch.cuda._sleep(100_000_000)
    total = held.sum()
    del held
    assert not torch.from_dlpack(rt.field("other", SIZE)).any()
    assert total == SIZE


@needs_torch
@pytest.mark.parametrize("dtype", [cs.vec3, cs.f64[3], cs.i64[3], cs.DType(bool)[3]])
@pytest.mark.parametrize(("offset", "skipped"), [(0, 0), (0, 1), (-2, 0)])
def test_any_field_and_any_alignment(
    rt: cs.Runtime, dtype: cs.DType, offset: int, skipped: int
) -> None:
    (x,) = rt.tree(cs.root.dense(4, offset=[offset]).place("x", dtype))
    whole = (torch.arange(14, device="cuda") % 5).to(getattr(torch, dtype.numpy))
    given, room = whole[skipped:][:12].view(4, 3), torch.ones_like(whole)
    x.write(given)
    np.testing.assert_array_equal(x.read(), given.cpu())
    assert torch.equal(torch.from_dlpack(x), given)
    assert torch.equal(x.read(out=room[skipped:][:12].view(4, 3)), given)
    assert (room[:skipped] == 1).all() and (room[skipped + 12 :] == 1).all()


@needs_torch
def test_a_rollout_that_changes_its_input_tensor_is_refused(rt: cs.Runtime) -> None:
    x, given = rt.field("x", 4), torch.ones(4, device="cuda")
    with pytest.raises(cs.ArgumentError, match="changes an input"):
        costate.torch.function(given.zero_, x, x)(given)


@needs_torch
def test_a_tensor_is_written_inside_any_recording(rt: cs.Runtime) -> None:
    x, data, loss = rt.array("x", 1.0), rt.field("data"), rt.field("loss")

    @rt.kernel
    def measure() -> None:
        loss[None] = x[None] * data[None]

    def rollout() -> None:
        data.write(torch.tensor(3.0, device="cuda"))
        measure()

    assert cs.optim.Objective(x, loss, rollout)([1])[1] == 3
    with rt.record(x) as tape:
        rollout()
    assert torch.from_dlpack(tape.gradient(loss).field(x)) == 3


@needs_torch
@pytest.mark.usefixtures("stream")
def test_a_loan_waits_for_the_stream(rt: cs.Runtime) -> None:
    x = rt.external_field("x", SIZE)
    square = squaring(rt, x)
    for value in VALUES:
        with rt.lend(x, memory := late(value)):
            square()
        assert (memory == value**2).all()
    with rt.lend(x, memory := late(3)), rt.record(x) as tape:
        square()
    assert (memory == 9).all()
    assert (tape.vjp({x: memory.fill_(1)})[x] == 6).all()


@needs_torch
@pytest.mark.usefixtures("stream")
def test_a_function_waits_for_the_stream_in_both_directions(rt: cs.Runtime) -> None:
    x = rt.field("x", SIZE)
    f = costate.torch.function(squaring(rt, x), x, x)
    for value in VALUES:
        given = late(value).requires_grad_()
        result = f(given)
        assert result.is_cuda and (result == value**2).all()
        given.detach().zero_()
        result.backward(late(5))
        assert (given.grad == 10 * value).all()


@needs_torch
def test_arrays_of_one_call_may_share_memory_and_differ_in_kind(rt: cs.Runtime) -> None:
    a, b = rt.field("a", 2, cs.vec3), rt.field("b", 2, cs.vec3)
    (shifted,) = rt.tree(cs.root.dense(2, offset=[-1]).place("shifted", cs.vec3))

    @rt.kernel
    def run() -> None:
        for i in a:
            a[i], shifted[i - 1] = a[i] * b[i], 2 * shifted[i - 1]

    given = torch.arange(7.0, device="cuda", requires_grad=True)
    f, unaligned = costate.torch.function(run, [a, b, shifted], [a, shifted]), given[1:].view(2, 3)
    torch.autograd.backward(f(unaligned, unaligned, unaligned), [unaligned.detach()] * 2)
    assert torch.equal(given.grad, 2 * given**2 + 2 * given)


@needs_torch
@pytest.mark.parametrize("make", rollouts.ALL)
def test_gradcheck(rt: cs.Runtime, make: Callable[[cs.Runtime], rollouts.Rollout]) -> None:
    rollout = make(rt)
    f = costate.torch.function(*rollout)
    point = [torch.tensor(x, device="cuda", requires_grad=True) for x in rollout.point()]
    assert torch.autograd.gradcheck(f, point, check_forward_ad=True, nondet_tol=1e-10)
    assert torch.autograd.gradgradcheck(f, point, check_fwd_over_rev=True, nondet_tol=1e-10)


@needs_torch
def test_a_wrong_device_or_order_is_named(rt: cs.Runtime) -> None:
    tensor = torch.zeros(2, 2, device="cuda")
    with pytest.raises(cs.DeviceError, match="`x` is on cpu, but the array is on cuda:0"):
        cs.Runtime("cpu").field("x", (2, 2)).write(tensor)
    with pytest.raises(cs.ArgumentError, match="contiguous"):
        rt.field("x", (2, 2)).write(tensor.T)
    with pytest.raises(cs.DTypeError, match="float16"):
        rt.field("x", (2, 2)).write(tensor.half())


@needs_jax
def test_arrays_of_jax_come_and_go_and_never_change(rt: cs.Runtime) -> None:
    x, given = rt.external_field("x", SIZE), jnp.full(SIZE, 3, jnp.float32)
    with rt.lend(x, given):
        squaring(rt, x)()
        held = jnp.from_dlpack(x)
    x.write(held + 1)
    with pytest.raises(ValueError, match="read-only"):
        x.read(out=given)
    assert (given == 3).all() and (held == 9).all() and (x.read() == 10).all()
    assert held.devices() == given.devices()


@needs_jax
def test_a_function_waits_for_the_stream_of_jax(rt: cs.Runtime) -> None:
    x = rt.field("x", SIZE)
    f = costate.jax.function(squaring(rt, x), x, x)

    def loss(value: Any) -> Any:
        slow = jax.lax.fori_loop(0, 1000, lambda _, y: y + 1, jnp.full(SIZE, value) - 1000)
        end, _ = jax.lax.scan(lambda y, _: (f(y), None), slow, length=2)
        return end.mean()

    both = jax.jit(jax.vmap(jax.value_and_grad(loss)))
    for value in VALUES:
        wanted = [[value**4, 1], [4 * value**3, 4]]
        np.testing.assert_allclose(both(jnp.float32([value, 1])), wanted, rtol=1e-4)


@needs_jax
@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize("make", rollouts.ALL)
def test_check_grads(rt: cs.Runtime, make: Callable[[cs.Runtime], rollouts.Rollout]) -> None:
    rollout = make(rt)
    check_grads(costate.jax.function(*rollout), rollout.point(), order=2, eps=1e-5)
