import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

import costate as cs
from costate.torch import function

from . import rollouts


def place(rt: cs.Runtime) -> str:
    return "cuda" if rt.device == "cuda" else "cpu"


def tensors(rt: cs.Runtime, rollout: rollouts.Rollout) -> list[Any]:
    return [torch.tensor(x, device=place(rt), requires_grad=True) for x in rollout.point()]


@pytest.mark.parametrize("make", rollouts.ALL)
def test_gradcheck(rt: cs.Runtime, make: Callable[[cs.Runtime], rollouts.Rollout]) -> None:
    rollout = make(rt)
    f, point = function(*rollout), tensors(rt, rollout)
    assert torch.autograd.gradcheck(f, point, check_forward_ad=True, nondet_tol=1e-10)
    assert torch.autograd.gradgradcheck(f, point, check_fwd_over_rev=True, nondet_tol=1e-10)


def test_the_transforms_of_torch_func_agree_with_autograd(rt: cs.Runtime) -> None:
    rollout = rollouts.run_time_loops(rt)
    f, (x,) = function(rollout.launch, rollout.inputs, rollout.outputs[0]), tensors(rt, rollout)
    (slopes,) = torch.autograd.grad(f(x), x)
    torch.testing.assert_close(torch.func.grad(f)(x), slopes)
    torch.testing.assert_close(torch.func.jvp(f, (x,), (x,))[1], slopes @ x)
    torch.testing.assert_close(torch.func.hessian(f)(x), torch.autograd.functional.hessian(f, x))
    torch.testing.assert_close(torch.vmap(torch.func.grad(f))(torch.stack([2 * x, x]))[1], slopes)


def test_a_policy_between_steps_gets_the_gradient_of_plain_pytorch(rt: cs.Runtime) -> None:
    x, push = rt.field("x", (5, 3)), rt.field("push", (5, 3))

    @rt.kernel
    def advance() -> None:
        for cell in x:
            x[cell] += 0.1 * cs.sin(x[cell]) * push[cell]

    policy = torch.nn.Linear(3, 3).to(place(rt))

    def slopes(step: Callable[..., Any]) -> Any:
        state = torch.linspace(0, 2, 15, device=place(rt)).reshape(3, 5).T
        for _ in range(8):
            state = step(state, policy(state))
        return torch.autograd.grad(state.square().sum(), list(policy.parameters()))

    expected = slopes(lambda x, push: x + 0.1 * x.sin() * push)
    torch.testing.assert_close(slopes(function(advance, [x, push], x)), expected)
    assert not x.read().any()


def test_later_changes_reach_neither_gradients_nor_results(rt: cs.Runtime) -> None:
    x, scale = rt.field("x", 3), rt.array("scale", 2.0)

    @rt.kernel
    def square() -> None:
        for i in x:
            x[i] *= scale[None] * x[i]

    f = function(square, x, x)
    given = torch.tensor([0.0, 1.0, 2.0, 3.0], device=place(rt), requires_grad=True)
    first = f(given[1:])
    with torch.no_grad():
        given.fill_(7)
    scale.fill(100)
    second = f(given[1:])
    first.sum().backward()
    assert given.grad.tolist() == [0, 4, 8, 12]
    assert (first.tolist(), second.tolist()) == ([2, 8, 18], [4900] * 3)


def test_integers_pass_through(rt: cs.Runtime) -> None:
    x, n = rt.field("x"), rt.field("n", dtype=cs.i64)

    @rt.kernel
    def grow() -> None:
        for _ in cs.serial(n[None]):
            x[None] *= 2
        n[None] += 1

    start = torch.ones((), device=place(rt), requires_grad=True)
    end, count = function(grow, [x, n], [x, n])(start, torch.tensor(3, device=place(rt)))
    assert (torch.autograd.grad(end, start)[0], count) == (8, 4)


def test_a_wrong_tensor_is_named(rt: cs.Runtime) -> None:
    f = function(*rollouts.run_time_loops(rt))
    with pytest.raises(cs.DTypeError, match="`x` has the dtype float64, but the array has float32"):
        f(torch.zeros(3, device=place(rt)))
    with pytest.raises(cs.ShapeError, match=r"`x` has the shape \[3\]"):
        f(torch.zeros(4, dtype=torch.float64, device=place(rt)))
    with pytest.raises(cs.DeviceError, match="meta"):
        f(torch.zeros(3, device="meta"))


@pytest.mark.parametrize("dtype", [cs.vec3, cs.i64[3], cs.DType(bool)[3]])
@pytest.mark.parametrize("offset", [0, -2])
def test_dlpack_goes_in_and_out(rt: cs.Runtime, dtype: cs.DType, offset: int) -> None:
    (x,) = rt.tree(cs.root.dense(4, offset=[offset]).place("x", dtype))
    given = (torch.arange(13, device=place(rt)) % 5).to(getattr(torch, dtype.numpy))[1:].view(4, 3)
    x.write(given)
    held = torch.from_dlpack(x)
    assert torch.equal(x.read(out=torch.empty_like(given)), given)
    x.fill(False)
    del x
    assert held.device == given.device and torch.equal(held, given)


def test_a_field_can_live_in_a_tensor(rt: cs.Runtime) -> None:
    if rt.device == "vulkan":
        pytest.skip("PyTorch has no memory there")
    x, loss = rt.external_field("x", 4), rt.field("loss")

    @rt.kernel
    def double() -> None:
        for i in x:
            x[i] *= 2

    @rt.kernel
    def measure() -> None:
        for i in x:
            loss[None] += x[i] ** 2

    memory = torch.arange(4.0, device=place(rt))
    with rt.lend(x, memory):
        double()
        rt.synchronise()
        assert memory.tolist() == [0, 2, 4, 6]
        with rt.record(x) as tape:
            measure()
        memory.zero_()
        np.testing.assert_array_equal(tape.gradient(loss)[x], [0, 4, 8, 12])


def test_a_change_in_place_does_not_spoil_a_second_derivative(rt: cs.Runtime) -> None:
    x = rt.field("x", dtype=cs.f64)

    @rt.kernel
    def cube() -> None:
        x[None] = x[None] ** 3

    f, start = function(cube, x, x), torch.tensor(2, dtype=torch.float64, requires_grad=True)
    result = f(given := start * 1)
    given *= 10
    (slope,) = torch.autograd.grad(result, start, create_graph=True)
    assert slope == 12 and f(0.1) == pytest.approx(1e-3, rel=1e-14)
    with pytest.raises(cs.NotDifferentiableError, match="changed in place"):
        torch.autograd.grad(slope, start)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_what_would_give_a_wrong_result_is_refused(rt: cs.Runtime) -> None:
    x, given = rt.field("x", (), cs.vec2), torch.ones(2, device=place(rt), requires_grad=True)

    @rt.kernel
    def shake() -> None:
        x[None] *= cs.random()

    f = copy.deepcopy(function(shake, x, x))
    with pytest.raises(cs.NotDifferentiableError, match="random"):
        checkpoint(f, given, use_reentrant=True).sum().backward()
    with pytest.raises(cs.ArgumentError, match="constants"):
        torch.jit.trace(lambda y: f(y), given)
    with pytest.raises(cs.ArgumentError, match="overlap"):
        function(shake, x, [x, x.component(0)])
