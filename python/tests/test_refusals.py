"""What cannot be recorded, or fails on the device, raises an error that names its line."""

import collections
import copy
import gc
import linecache
import os
import pickle
import random
import signal
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import costate as cs

COUNT = 0
HOST_LIST: list[Any] = []
SMALL, LARGE, ITERATOR = np.zeros(2), np.zeros(5000), iter([1, 2])
QUEUE, VIEW, HALVES = collections.deque([1]), {"a": 1}.values(), [LARGE, LARGE]
Case = Callable[[cs.Field], None]
CASES: list[tuple[Case, type[cs.Error], str]] = []


class Counter:
    def __index__(self) -> int:
        return COUNT


COUNTER = Counter()


def refused(words: str, error: type[cs.Error] = cs.KernelError) -> Callable[[Case], None]:
    return lambda function: CASES.append((function, error, words))


@refused("would run only once")
def host_random(x: cs.Field) -> None:
    x[0] = random.random()  # here


@refused("would run only once")
def numpy_random(x: cs.Field) -> None:
    x[0] = np.random.rand()  # here


@refused("cannot set Python's variables")
def set_global(x: cs.Field) -> None:
    global COUNT  # here
    COUNT += 1


@refused("would change once")
def host_list(x: cs.Field) -> None:
    HOST_LIST.append(x[0])  # here


@refused("would change once")
def list_in_a_branch(x: cs.Field) -> None:
    items = [1.0]
    if x[0] > 0:
        items[0] = 2.0  # here


@refused("iterations share no variables")
def sum_into_a_variable(x: cs.Field) -> None:
    total = 0.0
    for i in x:
        total += x[i]  # here


@refused("no `break`")
def break_in_a_parallel_loop(x: cs.Field) -> None:
    for i in range(4):  # here
        if x[i] > 0:
            break


@refused("only one arm")
def one_arm(x: cs.Field) -> None:
    if x[0] > 0:
        y = 1.0
    x[1] = y  # here


@refused("more than its numbers")
def choice_of_objects(x: cs.Field) -> None:
    function = cs.sin
    if x[0] > 0:
        function = cs.cos
    x[1] = function(x[2])  # here


@refused("only some of its paths")
def missing_return(x: cs.Field) -> None:
    def positive(y: Any) -> Any:  # here
        if y > 0:
            return y

    x[0] = positive(x[1])


@refused("known only on the device")
def sorting(x: cs.Field) -> None:
    x[0] = sorted([x[1], x[2]])[0]  # here


@refused("calls nest")
def endless_recursion(x: cs.Field) -> None:
    def halve(y: Any) -> Any:
        return y if y < 1 else halve(y / 2)  # here

    x[0] = halve(x[1])


@refused("cannot change it")
def host_array(x: cs.Field) -> None:
    SMALL[0] = x[0]  # here


@refused("only once")
def iterator(x: cs.Field) -> None:
    x[0] = sum(ITERATOR)  # here


@refused("no value of a kernel")
def length_of_any_object(x: cs.Field) -> None:
    x[0] = len(os.environ)  # here


@refused("no value of a kernel")
def truth_of_any_object(x: cs.Field) -> None:
    x[0] = 1 if QUEUE else 2  # here


@refused("a range takes integers")
def range_of_any_object(x: cs.Field) -> None:
    x[0] = len(range(COUNTER))  # here


@refused("no value of a kernel")
def index_of_any_object(x: cs.Field) -> None:
    x[0] = SMALL[COUNTER]  # here


@refused("make it a list")
def view_of_a_dictionary(x: cs.Field) -> None:
    x[0] = sum(VIEW)  # here


@refused("belongs in a field")
def large_array_in_a_list(x: cs.Field) -> None:
    x[0] = np.sum(a=HALVES)  # here


@refused("in a comprehension")
def assignment_in_a_comprehension(x: cs.Field) -> None:
    total = 0
    x[0] = [total := total + k for k in range(3)][0] + total  # here


@refused("a vector is a value")
def change_for_the_caller(x: cs.Field) -> None:
    def push(force: Any) -> None:
        force[0] += x[0]  # here

    push(np.zeros(2))


@refused("a vector is a value")
def change_to_the_items_of_a_list(x: cs.Field) -> None:
    for v in [cs.vector(x[0], 1)]:
        v *= 2  # here


@refused("would be written once")
def out_of_numpy(x: cs.Field) -> None:
    np.add(SMALL, 1, out=SMALL)  # here


@refused("`max` takes other arguments")
def key_on_the_device(x: cs.Field) -> None:
    x[0] = max(x[1], x[2], key=abs)  # here


@refused("`copy` cannot be recorded")
def standard_library(x: cs.Field) -> None:
    copy.copy(COUNTER)  # here


@refused("cannot be recorded")
def catching(x: cs.Field) -> None:
    try:  # here
        x[0] = 1
    finally:
        pass


@refused("belongs in a field")
def large_array(x: cs.Field) -> None:
    x[0] = LARGE[7]  # here


@refused("does not belong inside a kernel")
def host_read(x: cs.Field) -> None:
    x[0] = x.read()[1]  # here


@refused("must be an integer")
def float_index(x: cs.Field) -> None:
    for i in x:
        x[i / 2] = 1  # here


@refused("has 1 axes")
def too_many_indices(x: cs.Field) -> None:
    x[0, 1] = 1  # here


@refused("is outside 0..4", cs.OutOfBoundsError)
def out_of_bounds(x: cs.Field) -> None:
    for i in x:
        x[i + 1] = 1  # here


@refused("is outside 0..4", cs.OutOfBoundsError)
def index_that_would_wrap_around(x: cs.Field) -> None:
    x[cs.i64(x[0]) + 2**32] = 1  # here


@refused("race", cs.RaceError)
def race(x: cs.Field) -> None:
    for i in range(3):
        x[i] = x[i + 1] + 1  # here


@refused("x is 0.0", cs.AssertionFailedError)
def assertion(x: cs.Field) -> None:
    assert x[0] > 1, f"x is {x[0]}"  # here


@refused("divided by zero", cs.DivisionByZeroError)
def division(x: cs.Field) -> None:
    x[0] = 1 // int(x[1])  # here


@pytest.mark.parametrize(("function", "error", "words"), CASES, ids=[c[0].__name__ for c in CASES])
def test_an_error_names_its_line(
    rt: cs.Runtime, function: Case, error: type[cs.Error], words: str
) -> None:
    x = rt.field("x", 4)
    with pytest.raises(error, match=words) as raised:
        rt.kernel(function)(x)
        rt.synchronise()
    assert raised.value.place is not None
    file, line = raised.value.place
    assert f"{__file__}:{line}" in str(raised.value)
    assert function.__code__.co_firstlineno < line < function.__code__.co_firstlineno + 8
    assert linecache.getline(file, line).endswith("# here\n")
    assert pickle.loads(pickle.dumps(raised.value)).place == (file, line)
    x.fill(2)
    assert x.read().sum() == 8


def test_a_function_without_source_is_refused(rt: cs.Runtime) -> None:
    with pytest.raises(cs.KernelError, match="no source"):
        rt.kernel(eval("lambda: None"))


def test_a_helper_whose_file_was_edited_is_refused(rt: cs.Runtime, tmp_path: Path) -> None:
    file, x, module = tmp_path / "helper.py", rt.field("x"), dict[str, Any]()
    file.write_text("def helper():\n    return 1\n")
    exec(compile(file.read_text(), file, "exec"), module)
    file.write_text("def helper():\n    return 2\n")

    def run() -> None:
        x[None] = module["helper"]()

    with pytest.raises(cs.KernelError, match="has changed"):
        rt.kernel(run)()


def test_a_wrong_array_is_named(rt: cs.Runtime) -> None:
    x = rt.field("x", (2, 3))
    with pytest.raises(cs.DTypeError, match="`x` has the dtype float32, but the array has float64"):
        x.write(np.zeros((2, 3)))
    with pytest.raises(cs.ShapeError, match="transposed, with `.T`"):
        x.write(np.zeros((3, 2), np.float32))
    with pytest.raises(cs.ArgumentError, match="cannot hold"):
        rt.array("n", [0.5], int)
    with pytest.raises(cs.FieldError, match="another runtime"):
        x.copy_from(cs.Runtime("interpreter").field("y", (2, 3)))
    with pytest.raises(ValueError, match="read-only"):
        rt.field("v", 1, cs.vec2)[0][1] = 1
    with pytest.raises(cs.DeviceError, match="tpu"):
        cs.Runtime("tpu")


def test_calls_for_kernels_are_refused_outside_them(rt: cs.Runtime) -> None:
    x = rt.field("x", 2)

    @rt.kernel
    def run(y: float) -> None:
        assert y > 0

    calls: list[Callable[[], Any]] = [cs.random, lambda: x.add(0, 1), lambda: list(x)]
    calls += [lambda: cs.gradient(abs, 1.0), lambda: cs.physics.polar(np.eye(2))]
    for call in calls:
        with pytest.raises(cs.KernelError):
            call()
    with pytest.raises(cs.ArgumentError, match="missing a required argument"):
        run()
    with pytest.raises(cs.ArgumentError):
        run("one")


def test_a_recording_that_raises_puts_the_fields_back(rt: cs.Runtime) -> None:
    x = rt.field("x")
    with pytest.raises(LookupError), rt.record(x) as tape:
        x.fill(1)
        raise LookupError
    assert x[None] == 0
    with pytest.raises(cs.ArgumentError, match="not finished"):
        tape.gradient(x)
    with pytest.raises(cs.NotDifferentiableError, match="would cut") as raised, rt.record(x):
        x.read()
    assert raised.value.place is not None and raised.value.place[0] == __file__


def test_seeds_that_overlap_are_refused(rt: cs.Runtime) -> None:
    x = rt.field("x", (), cs.vec2)
    with rt.record(x) as tape:
        pass
    assert tape.vjp({x.component(0): 1, x.component(1): 2})[x].tolist() == [1, 2]
    with pytest.raises(cs.ArgumentError, match="`x` and `x.1` overlap"):
        tape.vjp({x: [1, 1], x.component(1): 1})


def test_blocks_end_in_order(rt: cs.Runtime) -> None:
    outer, inner = rt.record(), rt.detached()
    outer.__enter__()
    inner.__enter__()
    with pytest.raises(cs.ArgumentError, match="must end"):
        outer.__exit__(None, None, None)
    inner.__exit__(None, None, None)
    outer.__exit__(None, None, None)
    rt.synchronise()


def test_ctrl_c_ends_a_long_recording_while_other_threads_run() -> None:
    rt = cs.Runtime("cpu")  # A GPU has all these launches in its queue before the signal comes.
    x = rt.field("x", 1 << 24)

    @rt.kernel
    def churn() -> None:
        for i in x:
            x[i] = cs.sin(x[i] + 1)

    # It would take minutes. Only a thread that gets the GIL meanwhile can send the signal.
    with pytest.raises(KeyboardInterrupt), rt.record():
        for _ in range(50_000):
            churn()
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt), rt.record():
        for _ in range(50_000):
            churn()
        raise KeyboardInterrupt
    assert not x.read().any()
    churn()
    assert x[5] == pytest.approx(np.sin(1))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_and_does_not_hang(rt: cs.Runtime) -> None:
    x = rt.field("x", 1 << 20)
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(20)
            with pytest.raises(cs.DeviceError, match="forked"):
                x.read()
            (own := cs.Runtime("cpu").field("own", 1 << 20)).fill(2)
            status = int(own[5])
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_a_field_goes_with_its_last_use(rt: cs.Runtime) -> None:
    class Simulation:
        def __init__(self) -> None:
            self.x = rt.field("x", 10)
            self.step = rt.kernel(self._step)

        def _step(self) -> None:
            self.x[0] += 1

        method = rt.kernel(_step)

    simulation = Simulation()
    simulation.step()
    simulation.method()
    twin = copy.copy(simulation)
    twin.x = rt.field("other", 10)
    twin.method()
    assert (simulation.x[0], twin.x[0]) == (2, 1)
    del twin
    field = weakref.ref(simulation.x)
    del simulation
    gc.collect()
    assert field() is None
    rt.synchronise()
