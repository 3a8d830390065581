"""Each part of the library, through its Python class."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costate as cs
from costate import physics


def test_arrays_of_any_strides_go_in(rt: cs.Runtime) -> None:
    x, values = rt.field("x", 4, cs.vec3), np.arange(24, dtype=np.float32)
    unaligned = np.frombuffer(b"." + values.tobytes(), np.float32, 12, offset=1).reshape(4, 3)
    for array in values[::-2].reshape(4, 3), values[:12].reshape(3, 4).T, unaligned:
        x.write(array)
        assert_array_equal(x, array)
    assert repr(x) == f"<Field x: (4,) of f32[3] on {rt.device}>"


def test_sparse_fields_lists_and_formats(rt: cs.Runtime) -> None:
    blocks = cs.root.pointer((8, 8)).dense((2, 2), offset=(-8, -8))
    mass, flow = rt.tree(blocks.place("mass", format="f16"), blocks.place("flow", cs.vec2))
    (found,) = rt.tree(cs.root.dynamic(16, 4).place("found", cs.i32[2]))

    @rt.kernel
    def collect() -> None:
        for cell in mass:
            if mass[cell] > 0 and flow.is_active(cell):
                found.append(None, cell)

    mass.write_active([[-3, 5]], [0.1])
    collect()
    assert (found.length(None), found[0].tolist(), mass[-3, 5]) == (1, [-3, 5], np.float16(0.1))
    assert len(flow.read_active()[0]) == 4
    mass.deactivate((-3, 5))
    assert not flow.is_active((-4, 4))


def test_derivatives_of_a_tape(rt: cs.Runtime) -> None:
    x, y = rt.array("x", [[1.0, 2.0], [3.0, 4.0]], cs.vec2), rt.field("y", 2)

    @rt.kernel
    def multiply() -> None:
        for i in x:
            y[i] = x[i].prod()

    start = rt.save(x)
    with rt.record(x) as tape:
        multiply()
        with rt.detached():
            assert y[0] == 2
    x.fill(0)
    assert_array_equal(tape.jacobian(y, x), [[2, 1, 0, 0], [0, 0, 4, 3]])
    assert_array_equal(tape.batch_jacobian(y, x), [[[2, 1]], [[4, 3]]])
    first, second = tape.vjp_many([{y: [1, 0]}, {y: y}])
    assert_array_equal((2 * first + second).field(x).read(), [[8, 4], [48, 36]])
    assert_array_equal(tape.jvp_many([first], y)[0][y], [5, 0])
    assert_array_equal(tape.weighted_hvp({y: [1, 2]}, first)[x], [[1, 2], [0, 0]])
    rt.restore(start)
    assert x[1].tolist() == [3, 4] and tape.stats()["launches"] == 1
    assert "multiply" in rt.profile(multiply)


def test_a_rule_for_launches(rt: cs.Runtime) -> None:
    x, y = rt.array("x", 1.3), rt.field("y")

    @rt.kernel
    def rounded() -> None:
        y[None] = cs.floor(x[None])

    with rt.record(x) as tape:
        rt.custom_rule(x, y, rounded, lambda dx, dy: dy[0].copy_from(dx[0]))
    assert y[None] == tape.gradient(y)[x] == 1


def test_a_sparse_matrix_and_a_root(rt: cs.Runtime) -> None:
    x, b = rt.field("x", 2, cs.f64[2]), rt.array("b", [[1, 2], [3, 4]], cs.f64[2])
    matrix = cs.solve.SparseMatrix(rt, "matrix", 2, [(0, 1)], cs.f64[2])

    @rt.kernel
    def assemble() -> None:
        matrix.add(0, 1, [[0, 1], [0, 0]])
        for i in range(2):
            matrix.add(i, i, 2 * cs.identity(2))

    @rt.kernel
    def cubic(u: cs.Field, residual: cs.Field) -> None:
        for i in u:
            residual[i] = u[i] ** 3 + u[i] - b[i]

    assemble()
    assert (matrix.position(1, 1), matrix.position(1, 0)) == (2, None)
    solver = cs.solve.Solver(x, "bicgstab")
    solver.solve(matrix, b, x)
    assert_allclose(x.read(), [[-0.5, 1], [1.5, 2]])
    solver.find_root(cubic, x)
    assert_allclose(x.read() ** 3 + x.read(), b.read())
    fixing = cs.solve.Solver(x, "gmres")
    fixing.set_fixed(rt.array("is fixed", [[0, 0], [0, 1]], x.dtype), rt.field_like("zeros", x))
    fixing.solve(matrix, b, x)
    assert_allclose(x.read(), [[0.5, 1], [1.5, 0]])
    with pytest.raises(cs.SolverError, match="test_library.py"):
        cs.solve.Solver(x).solve(matrix, b, x)


def test_the_optimisers_find_a_bounded_minimum(rt: cs.Runtime) -> None:
    x, loss = rt.field("x", 1, cs.vec2), rt.field("loss")

    @rt.kernel
    def measure() -> None:
        assert x[0].x < 2.5
        loss[None] += (x[0] - [2, -3]).norm_squared()

    objective = cs.optim.Objective(x, loss, measure)
    assert objective([1, 1])[0] == 17 and objective.hvp([0, 0], [1, 0]).tolist() == [2, 0]
    assert objective.check_gradient()["error"] < 1e-2
    for method in "lbfgs", "newton_cg":
        minimiser = cs.optim.Minimiser(objective, method, first_step=50)
        minimiser.bound(x.component(1), least=-1)
        minimiser.run(1)
        assert minimiser.run(30) == pytest.approx(4, abs=1e-4)
        x.fill(0)
    adam = cs.optim.Adam(x, 0.1)
    objective.descend(adam, 300, schedule=cs.optim.Schedule.cosine(0.05, 0.01, 300))
    assert_allclose(objective.point(), [2, -3], atol=0.01)
    x.fill(0)
    with rt.record(x) as tape:
        measure()
    cs.optim.GradientDescent([x], 0.5).step(tape.gradient(loss))
    assert x[0].tolist() == [2, -3]


def test_moving_asymptotes_meet_a_constraint(rt: cs.Runtime) -> None:
    areas, loss, excess = rt.array("areas", [0.5, 0.5]), rt.field("loss"), rt.field("excess")

    @rt.kernel
    def measure() -> None:
        loss[None], excess[None] = 1 / areas[0] + 4 / areas[1], areas[0] + areas[1] - 3

    def run(*counts: int) -> Any:
        areas.fill(0.5)
        optimiser = cs.optim.MovingAsymptotes(cs.optim.Objective(areas, loss, measure), excess)
        optimiser.bound(areas, 0.1, 5)
        assert optimiser.run(9, lambda done, loss, constraints: constraints[0] == -2)[0] == 10
        return [optimiser.run(count) for count in counts][-1]

    assert run(2, 3) == run(5)
    assert run(30)[0] == pytest.approx(3, abs=0.01)
    assert_allclose(areas, [1, 2], atol=0.01)


def test_a_graph_keeps_its_fields_and_runs_from_a_file(rt: cs.Runtime, tmp_path: Path) -> None:
    def make() -> cs.Graph:
        x, rate = rt.array("x", 8.0), rt.array("rate", 1.0)

        @rt.kernel
        def decay(dt: float) -> None:
            x[None] -= dt * rate[None] * x[None]

        def build(dt: Any) -> None:
            rate.fill(2)
            decay(dt)

        return cs.Graph(rt, build, scalars={"dt": 0.1}, fields={"x": x}, gradient=("x", ["x"]))

    graph = make()
    graph(dt=0.25)
    graph.save(tmp_path / "decay.graph", graph["x"])
    opened = cs.Graph.open(cs.Runtime("interpreter"), tmp_path / "decay.graph")
    assert opened.gradient(dt=0.125)[opened["x"]] == 0.75
    assert opened["x"][None] == 3


def test_scan_sort_and_neighbours(rt: cs.Runtime) -> None:
    points = np.random.default_rng(0).uniform(size=(50, 2))
    x, counts, order = (
        rt.array("x", points, cs.vec2),
        rt.field("n", 50, int),
        rt.field("o", 50, int),
    )
    grid = physics.HashGrid(x, 0.2)

    @rt.kernel
    def count() -> None:
        for i in x:
            near = 0
            for j, _ in grid.neighbours(x[i], 0.2):
                if j == i:
                    continue
                near += 1
                if near == 6:
                    break
            counts[i] = near

    grid.build()
    count()
    expected = np.minimum((np.linalg.norm(points[:, None] - points, axis=2) < 0.2).sum(1) - 1, 6)
    cs.primitives.Sort(counts).sort(counts, order)
    cs.primitives.Scan(counts)(counts, counts)
    assert_array_equal(order.read(), expected.argsort(kind="stable"))
    assert_array_equal(counts.read(), np.sort(expected).cumsum())


def test_building_blocks(rt: cs.Runtime) -> None:
    m, out = rt.array("m", [[2.0, 1.0], [1.0, 3.0]], cs.f64[2, 2]), rt.field("out", 8, cs.f64[2])

    @rt.kernel
    def run() -> None:
        quarter = physics.Quaternion.from_rotation_vector([0, 0, np.pi / 4])
        ball = physics.SignedDistance.sphere([3, 4], 1)
        shape = ball.union(physics.SignedDistance.of([3, 4], lambda p: p.y + 10)).grown(1)
        u, values, v = physics.svd(m[None])
        out[0] = (quarter * quarter).rotate([1, 0, 0])[:2]
        out[1] = shape.distance * shape.normal
        out[2] = physics.lu_solve(m[None], [3, 4]) + physics.cholesky_solve(m[None], [3, 4])
        out[3] = u @ (values * (v.T @ [1, 0]))
        out[4] = physics.collide([3, -2], [0, 1], 0.5, 0)
        out[5] = physics.Impact.with_plane(1, -4, 1).time, physics.lame_from_young(2.5, 0.25)[0]
        out[6] = physics.SoftContact(10, 0, 0, 1).force(ball.complement(), [0, 0])
        out[7] = physics.Material.fluid(2).energy(m[None]), m[None].inverse().trace()

    run()
    expected: Any = [[0, 1], [1.8, 2.4], [2, 2], [2, 1], [2, 0], [0.25, 1], [-24, -32], [16, 1]]
    assert_allclose(out.read(), expected, atol=1e-12)


def test_networks_products_and_convolutions(rt: cs.Runtime, tmp_path: Path) -> None:
    network, product = physics.Network(rt, "net", 2, [3, 4, 1]), rt.field("product", (3, 3))
    signal, taps = (
        rt.array("signal", [[[1.0], [2.0], [4.0]]]),
        rt.array("taps", [[[-1.0]], [[1.0]]]),
    )
    slopes, given = rt.field("slopes", (1, 2, 1)), np.arange(6, dtype=np.float32).reshape(2, 3)

    @rt.kernel
    def run() -> None:
        network.apply()
        physics.matmul(network.input, network.input, product, transpose=(True, False))
        physics.convolve(signal, taps, slopes, lambda total: 10 * total)

    network.input.write(given)
    run()
    network.save(tmp_path / "net.npz")
    saved = np.load(tmp_path / "net.npz")
    assert_allclose(network.output, np.tanh(given @ saved["weights_0"]) @ saved["weights_1"], 1e-5)
    assert_array_equal(product, given.T @ given)
    assert slopes.read().ravel().tolist() == [10, 20]


def test_meshes(tmp_path: Path) -> None:
    (tmp_path / "square.obj").write_text("v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nf 1 2 3 4\n")
    square = cs.meshes.Mesh.read(tmp_path / "square.obj")
    assert (square.kind, square.cells.shape, len(square.boundary().cells)) == (
        "triangle",
        (2, 3),
        4,
    )
    assert_array_equal(square.parse((tmp_path / "square.obj").read_bytes()).cells, square.cells)
    assert sorted(np.diff(square.neighbours()[0])) == [2, 2, 3, 3]
    cube = cs.meshes.Mesh.grid("tetrahedron", [1, 1, 1], [1, 1, 1])
    assert len(cs.meshes.Mesh(cube.kind, cube.vertices, cube.cells).triangles().cells) == 12
    with pytest.raises(cs.ArgumentError):
        cs.meshes.Mesh("line", [[0.0], [1.0]], [[0, 2]])
    with pytest.raises(cs.FileError, match="missing.obj"):
        cs.meshes.Mesh.read(tmp_path / "missing.obj")


def test_queries_of_a_surface(rt: cs.Runtime) -> None:
    cube = cs.meshes.Mesh.grid("hexahedron", [1, 1, 1], [1, 1, 1])
    x, point = rt.array("x", cube.vertices, cs.vec3), rt.array("point", [0.3, 0.4, 3], cs.vec3)
    bvh, out = cs.meshes.Bvh(cube, x), rt.field("out", dtype=cs.vec3)

    @rt.kernel
    def query() -> None:
        hit, inside = bvh.cast_ray(point[None], [0, 0, -1]), bvh.signed_distance([0.5, 0.5, 0.25])
        out[None] = hit.distance, bvh.closest_point(point[None]).position.x, inside.distance

    with rt.record(point) as tape:
        bvh.refit()
        query()
    assert_allclose(out[None], [2, 0.3, -0.25], rtol=1e-6)
    assert_allclose(tape.gradient(out.component(0))[point], [0, 0, 1], atol=1e-6)
