"""Times rollouts of robots beside C MuJoCo and MJX, and prints steps a second.

A rollout is 64 Euler steps under random controls, from the state in which the model first touches the
ground. Its gradient is that of the sum of the squares of the last `qvel`, by all controls. costate
and MJX compute in f32. MJX has no reverse mode through more than one iteration of its solver, so it
takes only one. MJX is timed if it is installed.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import mujoco
import mujoco.rollout
import numpy as np
from numpy.typing import NDArray

STEPS = 64
Run = Callable[[], object]


def load(path: Path) -> tuple[Any, Any, int]:
    """The model, its state at the first contact, and the steps until then."""
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
    data, fall = mujoco.MjData(model), 0
    while data.ncon == 0 and data.time < 2:
        mujoco.mj_step(model, data)
        fall += 1
    return model, data, fall


def controls(model: Any, worlds: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).uniform(-0.3, 0.3, (worlds, STEPS, model.nu))


def rate(run: Run, worlds: int) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    run()
    return worlds * STEPS / statistics.median(seconds() for _ in range(5))


def c_mujoco(path: Path, worlds: int) -> float:
    model, data, _ = load(path)
    whole = mujoco.mjtState.mjSTATE_FULLPHYSICS
    start = np.empty(mujoco.mj_stateSize(model, whole))
    mujoco.mj_getState(model, data, start, whole)
    threads, inputs = len(os.sched_getaffinity(0)), controls(model, worlds)
    datas = [mujoco.MjData(model) for _ in range(threads)]
    with mujoco.rollout.Rollout(nthread=threads) as pool:
        return rate(lambda: pool.rollout(model, datas, start, inputs), worlds)


def trace_mjx(path: Path, worlds: int) -> Callable[[], tuple[Run, float]]:
    """Gives a function that compiles the gradient, and says how long tracing and compiling took."""
    import jax
    from mujoco import mjx

    began = time.perf_counter()
    model, data, _ = load(path)
    model.opt.iterations, model.opt.ls_iterations = 1, 4
    on_device, blank = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
    start = (jax.numpy.float32(data.qpos), jax.numpy.float32(data.qvel), blank.qacc_warmstart)

    def step(state: Any, ctrl: Any) -> tuple[Any, None]:
        before = blank.replace(qpos=state[0], qvel=state[1], qacc_warmstart=state[2], ctrl=ctrl)
        after = mjx.step(on_device, before)
        return (after.qpos, after.qvel, after.qacc_warmstart), None

    def loss(of_world: Any) -> Any:
        return (jax.lax.scan(jax.checkpoint(step), start, of_world)[0][1] ** 2).sum()

    inputs = jax.numpy.float32(controls(model, worlds))
    lowered = jax.jit(jax.vmap(jax.grad(loss))).lower(inputs)
    tracing = time.perf_counter() - began

    def compile_it() -> tuple[Run, float]:
        began = time.perf_counter()
        program = lowered.compile()
        return lambda: program(inputs).block_until_ready(), tracing + time.perf_counter() - began

    return compile_it


def costate(binary: str, path: Path, worlds: int, device: str) -> dict[str, Any]:
    """The benchmark's lines by their mode. It starts with no compiled kernel."""
    options = [f"--worlds={worlds}", f"--fall={load(path)[2]}", f"--device={device}"]
    cold = os.environ | {"COSTATE_CACHE": "", "CUDA_CACHE_DISABLE": "1"}
    lines = subprocess.check_output([binary, path, *options], env=cold).splitlines()
    return {row.get("mode"): row for row in map(json.loads, lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the benchmark `steps`, from `cargo bench --no-run`")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--worlds", type=int, nargs="+", default=[64])
    parser.add_argument("--device", default="cpu", help="JAX_PLATFORMS chooses that of MJX")
    options = parser.parse_args()
    cases = [(path, worlds) for path in options.models for worlds in options.worlds]

    programs = {}
    if importlib.util.find_spec("jax"):
        with ThreadPoolExecutor() as pool:
            programs = {case: pool.submit(trace_mjx(*case)) for case in cases}
    for case in cases:
        path, worlds = case
        ours = costate(options.binary, path, worlds, options.device)
        gradient, forward = (ours[mode]["steps_per_second"] for mode in ("gradient", "forward"))
        line = f"{path.stem}, {worlds} worlds: forward {forward:,.0f}, gradient {gradient:,.0f}"
        line += f" (first in {ours['gradient']['first_seconds']} s)"
        if options.device == "cpu":
            line += f"; C MuJoCo forward {c_mujoco(path, worlds):,.0f}"
        if case in programs:
            run, seconds = programs[case].result()
            line += f"; MJX gradient {rate(run, worlds):,.0f} (first in {seconds:.0f} s)"
        print(line, flush=True)


if __name__ == "__main__":
    main()
