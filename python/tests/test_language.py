"""A function gives the same numbers inside a kernel as it does when Python runs it."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

import costate as cs

TABLE = [0.5, -1.5, 2.25, 4.0]
PROGRAMS: list[Callable[[Any, Any], Any]] = []


def program(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    PROGRAMS.append(function)
    return function


@program
def division(x: Any, n: Any) -> Any:
    return n // 3 + 10 * (n % 3) + 100 * (n // -2) + 1000 * (7 % (2 * n + 1)) + n / 4 + x % 0.7


@program
def quotients_that_round_to_a_whole_number(x: Any, n: Any) -> Any:
    return n // 0.1 + n % 0.1 + n // -0.1 + 3 * (n % -0.1)


@program
def strings(x: Any, n: Any) -> Any:
    weights = {"u00": 2, "u01": 3}
    return sum(weights.get(f"u{k:02}", 0) * x for k in range(3)) + ("01" in "u01")


class Base:
    def scaled(self, y: Any) -> Any:
        return 2 * y


class Derived(Base):
    shift = 3

    def scaled(self, y: Any) -> Any:
        return super().scaled(y) + getattr(self, "shift")


DERIVED = Derived()


@program
def objects(x: Any, n: Any) -> Any:
    kinds = isinstance(x, float) + 2 * isinstance(n, float) + 4 * np.isscalar(x) + (n in {1, 2})
    return DERIVED.scaled(x) + kinds + operator.mul(x, np.array([x, 2.5]).copy().astype(int).sum())


@program
def extrema_of_nan(x: Any, n: Any) -> Any:
    y = x if n else math.nan
    return np.maximum(y, 0) + np.clip(y, 0, 1) if n < 1 else np.minimum(n, 2)


@program
def powers(x: Any, n: Any) -> Any:
    return x**3 + n**2 + 2**x + abs(x) ** 0.5 + (x * x + 1) ** -2 + math.pow(1.5, n)


@program
def rounding(x: Any, n: Any) -> Any:
    return int(x) + 10 * math.floor(x) + 100 * math.ceil(x) + 1000 * round(x) + float(n) + (n > 0)


@program
def libraries(x: Any, n: Any) -> Any:
    lengths = math.hypot(x, n, 1) + np.linalg.norm(np.array([x, 2.0]))
    return lengths + np.sin(x) + math.atan2(x, 2) + min(x, n, 1) + max([x, 0.25]) + math.log(9, 3)


@program
def branches(x: Any, n: Any) -> Any:
    y: Any = 0
    if x > 1:
        y = n
    elif -1 < x <= 0.5 and n != 2:
        y = x
    elif not n or x < -2:
        y = 0.1
    return y + (1 if n in (1, 3) else 0.3)


@program
def short_circuits(x: Any, n: Any) -> Any:
    is_large = n != 0 and 12 // n > 3
    return is_large + (n or 7) + (n and x) + (0 <= n < 4 and TABLE[n] > 0)


@program
def early_returns(x: Any, n: Any) -> Any:
    if n < 0:
        return 0
    if x > 0:
        if n > 3:
            return -x
        y = 2 * x
    else:
        y = 3
    return y + 1


@program
def return_from_loops(x: Any, n: Any) -> Any:
    for i in range(n):
        for j in range(20):
            if i * j > 3 * x + 8:
                return i + 0.01 * j
    return -1


@program
def jumps(x: Any, n: Any) -> Any:
    total = 0
    for k in range(n + 12):
        if k % 3 == 1:
            continue
        if total > 9:
            break
        total += x * k
    return total + 100 * k


@program
def jumps_in_an_unrolled_loop(x: Any, n: Any) -> Any:
    total = 1.0
    for k, weight in enumerate(TABLE):
        if k == n:
            continue
        total *= weight + x
        if total < -1:
            break
    else:
        total += 1000
    return total + k


@program
def search_with_else(x: Any, n: Any) -> Any:
    found = 0
    for k in range(n):
        if k > x + 1:
            found = k
            break
    else:
        found = -5
    return found


@program
def steps(x: Any, n: Any) -> Any:
    total = 0
    for k in range(n, -9, -2):
        total = 2 * total + k
    for k in reversed(range(1, n, 3)):
        total = 3 * total + k
    for i, j in itertools.product(range(n), range(3)):
        if i + j > 4:
            break
        total += i * j
    return total


@program
def while_loops(x: Any, n: Any) -> Any:
    count, y = 0, abs(x) + 1
    while y < 100 and count < n + 6:
        y, count = y * 1.7, count + 1
    while True:
        y /= 2
        if y < 1:
            return y + count


class Pair(NamedTuple):
    low: Any
    high: Any

    def width(self) -> Any:
        return self.high - self.low


@program
def records(x: Any, n: Any) -> Any:
    pair = Pair(x, n) if x < n else Pair(n, x)
    for _ in range(n):
        pair = pair._replace(high=pair.high + 1)
    first, *others = [k * pair.width() for k in range(1, 4) if k != 2]
    return first + sum(others)


@program
def inner_functions(x: Any, n: Any) -> Any:
    def scaled(y: Any, by: Any = 2) -> Any:
        return by * y + n

    def power(k: int) -> Any:
        return 1 if k == 0 else x * power(k - 1)

    terms = []
    for function in scaled, lambda y: scaled(y, by=x), math.cos:
        terms.append(function(x))
    return sum(map(abs, terms)) + power(3)


@program
def arrays(x: Any, n: Any) -> Any:
    v = np.zeros(3)
    for k in range(n):
        v[k % 3] += x + k
    m = np.array([[x, 1.0, 0.0], [0.0, 2.0, n], [1.0, 0.0, 3.0]])
    m[n % 3, 1] = 0.5
    return (m @ v)[1:].sum() + np.linalg.det(m) + np.cross(v, m[:, 0])[2] + (m.T @ m)[0, 1]


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_kernel_computes_what_python_does(rt: cs.Runtime, function: Callable[..., Any]) -> None:
    cases = list(itertools.product([-2.6, -0.9, 0.0, 0.3, 1.2, 2.5], range(-4, 7)))
    xs, ns = rt.array("x", [x for x, _ in cases], cs.f64), rt.array("n", [n for _, n in cases])
    results = rt.field_like("results", xs)

    @rt.kernel
    def run() -> None:
        for i in xs:
            results[i] = function(xs[i], ns[i])

    run()
    np.testing.assert_allclose(results.read(), [function(*case) for case in cases], rtol=1e-12)


def test_parts_of_elements_can_be_set_and_added_to(rt: cs.Runtime) -> None:
    x, m = rt.field("x", 2, cs.vec3), rt.field("m", dtype=cs.mat2)
    count, parts = rt.field("count", dtype=int), {"all": [rt.field("part", 2, cs.mat2)]}

    @rt.kernel
    def run(shift: Any) -> None:
        for i in range(2):
            x[i] = shift
            x[i].y = 5
            x[i][i] *= 2
            parts["all"][0][count.fetch_add(None, 1)][1][0] = 1 + i
            m[None][0, 1] += 1

    run([1.0, 2.0, 3.0])
    assert x.read().tolist() == [[2, 5, 3], [1, 10, 3]]
    assert m[None].tolist() == [[0, 2], [0, 0]]
    assert parts["all"][0].read()[:, 1, 0].tolist() == [1, 2]


def test_arguments_choose_a_record(rt: cs.Runtime) -> None:
    narrow, wide, rate = rt.field("narrow", 3), rt.field("wide", 2, cs.f64), rt.array("rate", 0.5)

    @rt.kernel
    def ramp(x: cs.Field, slope: float = 0.1, shape: Any = abs, power: cs.Static = 1) -> None:
        for i in range(x.shape[0]):
            x[i] = shape(slope * i) ** power

    ramp(wide)
    assert wide[1] == 0.1
    ramp(narrow, 2, power=2)
    assert narrow.read().tolist() == [0, 4, 16]
    with rt.record(rate) as tape:
        ramp(narrow, rate, lambda y: 3 * y)
    assert tape.vjp({narrow: [1, 1, 1]})[rate] == 9


SCALE = 1.0


def test_a_kernel_follows_the_python_values_that_it_reads(
    rt: cs.Runtime, monkeypatch: pytest.MonkeyPatch
) -> None:
    class Settings:
        offset = 0.0

        @property
        def twice(self) -> float:
            return 2 * self.offset

    x, settings, weights, table, local = rt.field("x"), Settings(), np.ones(2), {"a": [1.0]}, 1.0

    def helper() -> Any:
        return SCALE * local * weights[1] * table["a"][0] + settings.twice

    @rt.kernel
    def run() -> None:
        x[None] = helper()

    def check() -> None:
        run()
        assert x[None] == helper()

    check()
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    check()
    local = 3.0
    check()
    weights[1] = 5
    check()
    table["a"][0] = 7
    check()
    settings.offset = 0.5
    check()
    x = rt.field("other")
    check()


def test_a_kernel_follows_attributes_of_any_class_and_reloaded_code(rt: cs.Runtime) -> None:
    class Settings(dict[str, float]):
        scale = 1.0

    def helper() -> float:
        return 1

    def reloaded() -> float:
        return 5

    x, settings = rt.field("x"), Settings()
    adam = cs.optim.Adam(x, 1)

    @rt.kernel
    def run() -> None:
        x[None] = settings.scale * adam.rate * helper()

    changes = [(settings, "scale", 2), (adam, "rate", 3), (helper, "__code__", reloaded.__code__)]
    for change, wanted in zip([(Settings, "scale", 1), *changes], [1, 2, 6, 30], strict=True):
        setattr(*change)
        run()
        assert x[None] == wanted


def test_a_kernel_follows_defaults_methods_and_new_globals(
    rt: cs.Runtime, monkeypatch: pytest.MonkeyPatch
) -> None:
    def helper(by: float = 1) -> float:
        return abs(by)

    x, table, record = rt.field("x"), {"k": 1.0}, np.ones(1, [("k", "f4")])[0]
    get = table.get

    @rt.kernel
    def run() -> None:
        x[None] = helper() * get("k", 0) * record["k"]

    def value() -> Any:
        run()
        return x[None]

    assert value() == 1
    helper.__defaults__ = (2,)
    assert value() == 2
    table["k"] = 3
    assert value() == 6
    record["k"] = 5
    assert value() == 30
    monkeypatch.setitem(globals(), "abs", lambda y: -y)
    assert value() == -30


def test_types_that_python_leaves_open(rt: cs.Runtime) -> None:
    x, count, out = rt.array("x", 1.0), rt.array("count", 5, cs.u32), rt.field("out", 2)

    @rt.kernel
    def run(pair: Any) -> None:
        total: cs.f64 = x[None]  # type: ignore[valid-type]
        out[pair.low] = (total + 1e-10 - x[None]) * pair.high
        count[None] -= 1

    run(Pair(1, 1e10))
    assert (out[1], count[None]) == pytest.approx((1, 4), rel=1e-5)


def test_a_value_that_keeps_changing_gets_a_warning() -> None:
    rt = cs.Runtime("interpreter")
    x, time = rt.field("x"), 0

    @rt.kernel
    def run() -> None:
        x[None] = time

    with pytest.warns(RuntimeWarning, match="`time` changes"):
        for time in range(10):
            run()
            assert x[None] == time


def test_a_method_can_be_a_kernel(rt: cs.Runtime) -> None:
    class Counter:
        def __init__(self, step: int) -> None:
            self.total, self.step = rt.field("total", dtype=int), step

        @rt.kernel
        def count(self, times: int) -> None:
            self.total[None] += self.step * times

    first, second = Counter(1), Counter(10)
    for counter in first, second, first:
        counter.count(2)
    assert (first.total[None], second.total[None]) == (4, 20)


def test_a_notebook_cell_can_hold_a_kernel(rt: cs.Runtime) -> None:
    import linecache

    # This is how IPython keeps the text of a cell.
    cell, name = "@rt.kernel\ndef run():\n    x[None] = 3\nrun()\n", "<cell-1>"
    linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
    x = rt.field("x")
    exec(compile(cell, name, "exec"), {"rt": rt, "x": x})
    assert x[None] == 3


def test_kernels_print_to_python(rt: cs.Runtime, capsys: pytest.CaptureFixture[str]) -> None:
    @rt.kernel
    def greet(n: int) -> None:
        print("n is", n, f"and {cs.vector(n, 2 * n)} {{}}")

    greet(3)
    rt.synchronise()
    assert capsys.readouterr().out == "n is 3 and [3, 6] { }\n"


def test_derivatives_inside_a_kernel(rt: cs.Runtime) -> None:
    x, loss = rt.array("x", [3.0, 4.0], cs.vec2), rt.field("loss")

    @rt.kernel
    def run() -> None:
        force = cs.gradient(lambda p: p.norm(), x[None])
        passed = cs.custom_rule(cs.floor, lambda x, y, dx: 10 * dx, x[None].x + 0.5)
        loss[None] = cs.call(lambda a, k: a * k, force.y, 5) + passed

    with rt.record(x) as tape:
        run()
    assert loss[None] == pytest.approx(7)
    np.testing.assert_allclose(tape.gradient(loss)[x], [10 - 0.48, 0.36], rtol=1e-6)
