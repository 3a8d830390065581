"""Programs whose gradients are easy to get wrong. `gradient_cases.json` has their right values."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import costate as cs
from costate import Field, Runtime

EXPECTED = json.loads(Path(__file__).with_name("gradient_cases.json").read_text())
Launches = Callable[[], None]
CASES: list[Callable[[Runtime, Field, Field], Launches]] = []
"""Each takes the inputs and the loss, and gives the launches of a rollout."""


def case(function: Callable[[Runtime, Field, Field], Launches]) -> Any:
    CASES.append(function)
    return function


def kernel_case(function: Callable[[Field, Field], None]) -> None:
    """A case that is one launch."""

    def make(rt: Runtime, x: Field, loss: Field) -> Launches:
        kernel = rt.kernel(function)
        return lambda: kernel(x, loss)

    make.__name__ = function.__name__
    CASES.append(make)


def in_turn(*launches: Launches) -> Launches:
    def rollout() -> None:
        for launch in launches:
            launch()

    return rollout


def summing(rt: Runtime, loss: Field, count: int, term: Callable[[Any], Any]) -> Launches:
    @rt.kernel
    def measure() -> None:
        for i in range(count):
            loss[None] += term(i)

    return measure


@case
def state_updated_in_place(rt: Runtime, p: Field, loss: Field) -> Launches:
    @rt.kernel
    def swing() -> None:
        for i in range(2):
            p[2 + i] -= 0.4 * cs.sin(p[i])
            p[i] += 0.1 * p[2 + i]

    return in_turn(*[swing] * 10, summing(rt, loss, 2, lambda i: p[i] ** 2))


@case
def scratch_grid_reused(rt: Runtime, p: Field, loss: Field) -> Launches:
    x, grid, cell = (
        rt.field("x", (4, 3), cs.f64),
        rt.field("grid", 2, cs.f64),
        rt.array("c", [0, 1, 0]),
    )

    @rt.kernel
    def step(t: int) -> None:
        for i in p:
            if t == 0:
                x[0, i] = p[i]
        for c in grid:
            grid[c] = 0
        for i in p:
            grid[cell[i]] += x[t, i] ** 2
        for i in p:
            x[t + 1, i] = x[t, i] + 0.5 * cs.sin(grid[cell[i]])

    def rollout() -> None:
        for t in range(3):
            step(t)

    return in_turn(rollout, summing(rt, loss, 3, lambda i: x[3, i] ** 2))


@case
def field_multiplied_in_place(rt: Runtime, p: Field, loss: Field) -> Launches:
    @rt.kernel
    def damp() -> None:
        for i in range(2):
            p[i] *= p[2]

    return in_turn(damp, damp, damp, summing(rt, loss, 2, lambda i: p[i]))


@case
def control_written_by_host(rt: Runtime, x: Field, loss: Field) -> Launches:
    u = rt.field("u", dtype=cs.f64)

    @rt.kernel
    def step() -> None:
        for i in x:
            x[i] += u[None] * cs.sin(x[i])

    def rollout() -> None:
        for control in 0.5, -1.0, 2.0:
            u[None] = control
            step()

    return in_turn(rollout, summing(rt, loss, 2, lambda i: x[i] ** 2))


def mapping(rt: Runtime, source: Field, target: Field, function: Any) -> Launches:
    @rt.kernel
    def apply(source: Field, target: Field) -> None:
        for i in source:
            target[i] = function(source[i])

    return lambda: apply(source, target)


@case
def intermediate_without_gradient(rt: Runtime, x: Field, loss: Field) -> Launches:
    force = rt.field_like("force", x)
    return in_turn(mapping(rt, x, force, cs.sin), summing(rt, loss, 2, lambda i: force[i] * x[i]))


@case
def second_backward_pass(rt: Runtime, x: Field, loss: Field) -> Launches:
    y = rt.field_like("y", x)
    square = mapping(rt, x, y, lambda a: a * a)
    rollout = in_turn(square, summing(rt, loss, 2, lambda i: cs.sin(y[i])))
    with rt.record(x) as tape:
        rollout()
    tape.gradient(loss)
    loss.fill(0)
    return rollout


@case
def same_field_in_and_out(rt: Runtime, x: Field, loss: Field) -> Launches:
    change = mapping(rt, x, x, lambda a: a * cs.sin(a))
    return in_turn(change, summing(rt, loss, 2, lambda i: x[i]))


@case
def serial_recurrence(rt: Runtime, x: Field, loss: Field) -> Launches:
    y = rt.array("y", [1, 0, 0, 0, 0], cs.f64)

    @rt.kernel
    def recur(n: int) -> None:
        for i in cs.serial(1, n):
            y[i] = x[i - 1] * cs.sin(y[i - 1])

    return in_turn(lambda: recur(5), summing(rt, loss, 5, lambda i: y[i] ** 2))


@kernel_case
def run_time_trip_count(x: Field, loss: Field) -> None:
    for i in x:
        a = x[i]
        for _ in range([3, 0, 5][i]):
            a = a * x[i] + 0.5
        loss[None] += a * a


@kernel_case
def long_loop(x: Field, loss: Field) -> None:
    for i in x:
        q, w = x[i], 0.0
        for _ in range(5000):
            w -= 0.001 * cs.sin(q)
            q += 0.001 * w
        loss[None] += q


@kernel_case
def newton_while_loop(x: Field, loss: Field) -> None:
    for i in x:
        r = 1.0
        while abs(r * r * r - x[i]) > 1e-12:
            r -= (r * r * r - x[i]) / (3 * r * r)
        loss[None] += r


@kernel_case
def loop_with_break(density: Field, loss: Field) -> None:
    for ray in range(2):
        light = 1.0
        for j in cs.serial(4):
            light *= cs.exp(-(ray + 1) * density[j])
            if light < 0.3:
                break
        loss[None] += light


@kernel_case
def loop_with_continue(x: Field, loss: Field) -> None:
    for i in range(3):
        for j in range(3):
            if j == i:
                continue
            loss[None] += 1 / (x[i] - x[j]) ** 2


@kernel_case
def triangular_loops(x: Field, loss: Field) -> None:
    for i in range(5):
        s = 0.0
        for j in range(i):
            for k in range(j):
                s += x[j] * x[k]
        loss[None] += x[i] * cs.sin(s)


@kernel_case
def tanh_iterated(x: Field, loss: Field) -> None:
    for i in x:
        a = x[i]
        for _ in cs.serial(6):
            a = cs.tanh(1.5 * a)
        loss[None] += a


@kernel_case
def statement_before_parallel_loop(p: Field, loss: Field) -> None:
    scale = cs.exp(p[2])
    for i in range(2):
        loss[None] += cs.sin(scale * p[i])


@kernel_case
def local_vector_run_time_index(x: Field, loss: Field) -> None:
    for i in range(2):
        v, k = cs.vector(x[0], x[1], x[2]), [2, 0][i]
        v[k] *= v[(k + 1) % 3]
        loss[None] += v.dot(v)


@case
def atomic_max_and_min(rt: Runtime, x: Field, loss: Field) -> Launches:
    high, low = rt.array("high", -1e9, cs.f64), rt.array("low", 1e9, cs.f64)

    @rt.kernel
    def extremes() -> None:
        for i in x:
            high.atomic_max(None, x[i] ** 2)
            low.atomic_min(None, cs.exp(-x[i]))
        loss[None] = high[None] * low[None]

    return extremes


@case
def slot_from_atomic_counter(rt: Runtime, x: Field, loss: Field) -> Launches:
    packed, count = rt.field("packed", 8, cs.f64), rt.field("count", dtype=int)

    @rt.kernel
    def pack() -> None:
        for i in x:
            if x[i] > 0:
                packed[count.fetch_add(None, 1)] = x[i] ** 2
        for slot in range(count[None]):
            loss[None] += cs.sin(packed[slot])

    return pack


@case
def sparse_grid(rt: Runtime, x: Field, loss: Field) -> Launches:
    (mass,) = rt.tree(cs.root.bitmasked(64).place("mass", cs.f64))

    @rt.kernel
    def spread() -> None:
        for i in x:
            c = int(x[i])
            mass[c] += c + 1 - x[i]
            mass[c + 1] += x[i] - c
        for c in mass:
            loss[None] += cs.cos(mass[c])

    return spread


@case
def negative_coordinates(rt: Runtime, p: Field, loss: Field) -> Launches:
    (height,) = rt.tree(cs.root.dense(4, offset=[-2]).place("height", cs.f64))

    @rt.kernel
    def interpolate() -> None:
        for c in height:
            height[c] = p[c + 4]
        for i in range(2):
            loss[None] += cs.sin(cs.physics.sample(height, p[i]))

    return interpolate


@kernel_case
def negative_division_and_modulo(x: Field, loss: Field) -> None:
    for i in range(4):
        cell = [-7, -3, -2, 5][i]
        loss[None] += cs.sin(x[cell % 3] * (cell // 3) + cell % 3)


@kernel_case
def squared_norm_at_zero(p: Field, loss: Field) -> None:
    for i in range(2):
        loss[None] += cs.vector([p[2 * i + 2 + a] - p[2 * i + a] for a in range(2)]).norm() ** 2


@kernel_case
def power_at_zero_base(p: Field, loss: Field) -> None:
    for i in range(3):
        loss[None] += max(p[i], 0.0) ** p[3]


@kernel_case
def select_with_nan_arm(x: Field, loss: Field) -> None:
    for i in x:
        loss[None] += cs.where(x[i] > 0, cs.sqrt(x[i]), 0.5 * x[i])


@kernel_case
def polar_at_identity(f: Field, loss: Field) -> None:
    rotation, _ = cs.physics.polar([[f[3 * i + j] for j in range(3)] for i in range(3)])
    loss[None] = rotation.dot([[0.3, 1.0, -0.5], [0.2, 0.7, 0.9], [0.4, -0.6, 0.1]])


@kernel_case
def eigen_at_repeated_values(p: Field, loss: Field) -> None:
    m = cs.physics.map_eigenvalues([[p[0], p[1], 0], [p[1], p[2], 0], [0, 0, 9]], cs.sqrt)
    loss[None] = m[0, 0] + 2 * m[0, 1] + 3 * m[1, 1]


def inputs_and_loss(rt: Runtime, name: str) -> tuple[Field, Field]:
    return rt.array("p", EXPECTED[name]["inputs"], cs.f64), rt.field("loss", dtype=cs.f64)


@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_both_modes_give_the_right_gradient(rt: Runtime, make: Any) -> None:
    (p, loss), expected = inputs_and_loss(rt, make.__name__), EXPECTED[make.__name__]
    rollout = make(rt, p, loss)
    with rt.record(p) as tape:
        rollout()
    assert loss[None] == pytest.approx(expected["value"], rel=1e-10)
    np.testing.assert_allclose(tape.gradient(loss)[p], expected["gradient"], rtol=1e-9, atol=1e-12)
    direction = np.arange(1.0, len(p) + 1)
    slope = tape.jvp({p: direction}, loss)[loss]
    assert slope == pytest.approx(direction @ expected["gradient"], rel=1e-9)


def test_hessian_vector_product(rt: Runtime) -> None:
    (x, loss), expected = (
        inputs_and_loss(rt, "hessian_vector_product"),
        EXPECTED["hessian_vector_product"],
    )
    with rt.record(x) as tape:
        summing(rt, loss, 2, lambda i: x[i] * cs.sin(x[i + 1] - x[i]))()
    np.testing.assert_allclose(
        tape.hvp(loss, {x: [1, -2, 0.5]})[x], expected["gradient"], rtol=1e-10
    )
    assert len(CASES) + 1 == len(EXPECTED)


def test_random_draws_are_replayed(rt: Runtime) -> None:
    x, drawn, loss = rt.array("x", [0.5, -1.5, 2]), rt.field("drawn", 3), rt.field("loss")

    @rt.kernel
    def draw() -> None:
        for i in x:
            drawn[i] = r = cs.random()
            loss[None] += r * x[i] ** 2

    with rt.record(x) as tape:
        draw()
    assert len(set(drawn.read())) == 3
    np.testing.assert_allclose(tape.gradient(loss)[x], 2 * drawn.read() * x.read(), rtol=1e-6)


def test_a_write_out_of_bounds_gives_no_tape(rt: Runtime) -> None:
    x, y = rt.field("x", 4), rt.field("y", 4)

    @rt.kernel
    def shifted(shift: int) -> None:
        for i in x:
            y[i + shift] = x[i] ** 2

    with pytest.raises(cs.OutOfBoundsError), rt.record(x):
        shifted(1)


def test_a_large_sum_in_f32(rt: Runtime) -> None:
    x, w, loss = rt.field("x", 1 << 24), rt.array("w", 1.0), rt.field("loss")
    x.fill(0.1)
    with rt.record(w) as tape:
        summing(rt, loss, len(x), lambda i: w[None] * x[i])()
    np.testing.assert_allclose([loss[None], tape.gradient(loss)[w]], 1677721.6, rtol=1e-4)


def test_repeated_runs_agree_on_the_cpu() -> None:
    rt = Runtime("cpu")
    w, grid, loss = rt.array("w", [1.0] * 16), rt.field("grid", 7), rt.field("loss")

    @rt.kernel
    def scatter() -> None:
        for i in range(1 << 20):
            grid[i % 7] += w[i % 16] * cs.sin(i)
        for c in grid:
            loss[None] += grid[c] ** 2

    runs = set()
    for _ in range(5):
        with rt.record(w) as tape:
            scatter()
        runs.add((loss[None], tape.gradient(loss)[w].tobytes()))
        tape.rewind()
    assert len(runs) == 1
