import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import costate as cs
from costate.jax import function

from . import rollouts


@pytest.fixture(autouse=True)
def beside_the_runtime(rt: cs.Runtime, double_precision: None) -> Iterator[None]:
    with jax.default_device(jax.devices(None if rt.device == "cuda" else "cpu")[0]):
        yield


@pytest.mark.parametrize("make", rollouts.ALL)
def test_check_grads(rt: cs.Runtime, make: Callable[[cs.Runtime], rollouts.Rollout]) -> None:
    rollout = make(rt)
    check_grads(function(*rollout), rollout.point(), order=2, eps=1e-5)


def test_jit_grad_vmap_and_scan_agree_with_plain_jax(rt: cs.Runtime) -> None:
    rollout = rollouts.in_place(rt)
    f, (x, v, drag) = function(*rollout), rollout.point()

    def plain(x: Any, v: Any, drag: Any) -> Any:
        v = v - 0.1 * (jnp.sin(x) * jnp.linalg.norm(x, axis=1, keepdims=True) + drag * v)
        return x + 0.1 * v, v

    def slopes(step: Callable[..., Any]) -> Any:
        def loss(drag: Any, x: Any) -> Any:
            end, _ = jax.lax.scan(lambda state, _: (step(*state, drag), None), (x, v), length=4)
            return jnp.sum(end[0] ** 2)

        batched = jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, None))
        return jax.tree.leaves(jax.jit(batched)(drag * jnp.arange(3.0), x))

    for found, wanted in zip(slopes(lambda *a: f(*a, steps=1)), slopes(plain), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-10)


def test_a_gradient_belongs_to_the_fields_as_they_were_at_the_call(rt: cs.Runtime) -> None:
    x, scale = rt.field("x"), rt.array("scale", 2.0)

    @rt.kernel
    def run() -> None:
        x[None] *= scale[None] * (1 + cs.random())

    f = functools.partial(function(run, x, x), key=jax.random.key(0))
    first, pull_back = jax.vjp(f, jnp.float32(1))
    scale.fill(20)
    assert pull_back(jnp.float32(1))[0] == first
    assert f(1.0) == pytest.approx(10 * first)
    assert scale[None] == 20


def test_a_wrong_array_and_a_failed_launch_raise(rt: cs.Runtime) -> None:
    x = rt.field("x", 2)

    @rt.kernel
    def run() -> None:
        assert x[0] > 0, "it is negative"

    f = function(run, x, x)
    with pytest.raises(cs.DTypeError, match="float64"):
        f(np.zeros(2))
    with pytest.raises(cs.ShapeError, match="`x`"):
        f(jnp.zeros(3, jnp.float32))
    with pytest.raises(Exception, match="test_jax.py:.*it is negative"):
        f(-jnp.ones(2, jnp.float32)).block_until_ready()
    assert f(jnp.ones(2, jnp.float32)).sum() == 2


def test_a_call_closes_over_the_values_of_python(rt: cs.Runtime) -> None:
    x, factor = rt.field("x"), 0.0

    @rt.kernel
    def scale(by: float) -> None:
        x[None] *= by

    step = function(lambda: scale(factor), x, x)

    def run(x: Any) -> Any:
        nonlocal factor
        for factor in 2.0, 3.0, 5.0:
            x = step(x)
        return x

    assert jax.grad(run)(jnp.float32(1)) == jax.jit(run)(jnp.float32(1)) == 30


def test_a_rollout_may_use_the_rest_of_the_library(rt: cs.Runtime) -> None:
    x, load = rt.field("x", 2, cs.f64), rt.field("load", 2, cs.f64)
    order = rt.field("order", 2, int)
    energy = cs.solve.Assembly(x, [cs.solve.Term.nodal_energy(lambda i, x: x * (x - load[i]))])
    solver, sort = cs.solve.Solver(x), cs.primitives.Sort(x)

    def rollout() -> None:
        sort.sort(load, order)
        solver.minimise(energy, x)

    slopes = jax.jacobian(function(rollout, load, x))(jnp.array([4.0, 2.0]))
    np.testing.assert_allclose(slopes, [[0, 0.5], [0.5, 0]], atol=1e-9)


def test_random_numbers_follow_a_key(rt: cs.Runtime) -> None:
    x, keys = rt.field("x"), jax.random.split(jax.random.key(0), 3)

    @rt.kernel
    def shake() -> None:
        x[None] *= cs.random()

    f, one = function(shake, x, x), jnp.float32(1)
    values, slopes = jax.jit(jax.vmap(lambda key: jax.value_and_grad(f)(one, key=key)))(keys)
    assert len(set(values.tolist())) == 3 and values.tolist() == slopes.tolist()
    assert f(one, key=keys[1]) == values[1]
    with pytest.raises(cs.ArgumentError, match="`key`"):
        f(one)
