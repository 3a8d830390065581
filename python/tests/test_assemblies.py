"""Sums of terms, and the finite elements that make such terms."""

from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose

import costate as cs
from costate.meshes import FunctionSpace, Mesh
from costate.solve import Assembly, Solver, Term

CHAIN = [[0, 1], [1, 2], [2, 3]]


def test_a_minimum_has_a_gradient_and_follows_python(rt: cs.Runtime) -> None:
    x, load, stiffness = rt.field("x", 4, cs.f64), rt.array("load", 2, cs.f64), 1.0

    def spring(cell: Any, ends: Any) -> Any:
        energy: Any = 0
        for _ in range(cell + 1):
            energy += stiffness * cs.cosh(ends[1] - ends[0]) / (cell + 1)
        return energy

    pull = Term.nodal_energy(lambda i, x: -load[None] * x if i == 3 else 0)
    chain, solver = Assembly(x, [Term.energy(CHAIN, spring), pull]), Solver(x)
    solver.set_fixed(rt.array("is held", [1, 0, 0, 0], cs.f64), x)
    for stiffness in 1.0, 4.0:
        with rt.record(load) as tape:
            solver.minimise(chain, x)
        assert x[3] == pytest.approx(3 * np.arcsinh(2 / stiffness))
        assert tape.vjp({x: [0, 0, 0, 1]})[load] == pytest.approx(3 / np.hypot(2, stiffness))
    chain(x, reactions := rt.field_like("reactions", x))
    assert_allclose(reactions, [-2, 0, 0, 0], atol=1e-8)


def test_residuals_of_cells_of_any_size(rt: cs.Runtime) -> None:
    x = rt.field("x", 5, cs.f64[2])
    wanted = np.arange(10.0).reshape(5, 2)
    coupling = np.eye(5, k=1) - np.eye(5, k=-4)
    b = rt.array("b", 4 * wanted + coupling @ wanted, x.dtype)
    terms = [
        Term.residual(np.arange(5)[:, None], lambda cell, x: [4 * x[0] - b[cell]]),
        Term.residual([range(5)], lambda _, x: [*x[1:], -x[0]]),
    ]
    Solver(x, "gmres").find_root(Assembly(x, terms), x)
    assert_allclose(x, wanted, atol=1e-8)


def test_a_wrong_term_is_named(rt: cs.Runtime) -> None:
    x = rt.field("x", 4, cs.vec2)
    wrong: list[tuple[type[cs.Error], str, Any]] = [
        (cs.ArgumentError, "term 0 must give a scalar", Term.energy(CHAIN, lambda _, x: x[0])),
        (cs.ArgumentError, r"2 values of f32\[2\]", Term.residual(CHAIN, lambda _, x: x[:1])),
        (cs.ArgumentError, "only 4 nodes", Term.energy([[0, 4]], lambda _, x: 0)),
        (cs.KernelError, "only once", Term.nodal_energy(lambda _, x: np.random.rand())),
        (cs.KernelError, "too many", Term.nodal_energy(lambda x: 0)),  # type: ignore[arg-type, misc]
        (cs.KernelError, "", Term.nodal_energy(lambda i, _: x.fetch_add(i, 1))),
    ]
    for error, words, term in wrong:
        with pytest.raises(error, match=f"test_assemblies.py:.*{words}"):
            Assembly(x, [term])


def test_a_weak_form_has_derivatives_by_the_load_and_the_shape(rt: cs.Runtime) -> None:
    mesh = Mesh.grid("triangle", [2, 1], [1, 1]).mapped(lambda x, y, z: (2 * x, y, z))
    space, flux = FunctionSpace(rt, mesh, 2, cs.f64), rt.array("flux", 3, cs.f64)
    left, right = (mesh.boundary().within(lambda x, y, z: x == end) for end in (0, 2))
    body, outlet = space.region(mesh), space.region(right, quadrature=2)
    u, is_held, masses = space.field("u"), space.field("is held"), space.field("masses")
    heat = rt.field("heat", dtype=cs.f64)
    terms = [
        body.weak_form(lambda at, u, v: u.gradient @ v.gradient - 2 * v.value),
        outlet.weak_form(lambda at, u, v: -flux[None] * at.normal.x * v.value),
    ]

    @rt.kernel
    def measure() -> None:
        for at in body.points():
            heat[None] += at.weight * at.sample(u).value
            for node, shape in at.shape_functions():
                masses[node] += at.weight * shape.value

    space.fill_on(left, is_held, 1)
    solver, equation = Solver(u), Assembly(u, terms)
    solver.set_fixed(is_held, u)
    with rt.record(flux, space.positions) as tape:
        solver.find_root(equation, u)
        measure()

    # In a bar of the length L, the heat is flux L² / 2 + 2 L³ / 3.
    along, gradient = mesh.vertices[:, 0], tape.gradient(heat)
    assert_allclose(space.read_at_vertices(u), along * (7 - along), atol=1e-8)
    assert (gradient[flux], masses.read().sum()) == pytest.approx((2, 2))
    assert gradient[space.positions][:, 0] @ space.positions.read()[:, 0] / 2 == pytest.approx(14)
    assert_allclose(space.positions.read()[space.nodes_on(right), 0], [2, 2, 2])


def test_a_solid_stretches_as_its_energy_says(rt: cs.Runtime) -> None:
    mesh = Mesh.grid("tetrahedron", [1, 1, 1], [1, 1, 1])
    space = FunctionSpace(rt, mesh)
    u, is_held, slope = space.field("u", cs.vec3), space.field("held", cs.vec3), rt.field("slope")
    body, top = space.region(mesh, quadrature=0), mesh.boundary().within(lambda x, y, z: z == 1)

    @rt.kernel
    def measure() -> None:
        for at in body.points():
            slope[None] += at.weight * at.sample(u).gradient[0, 2]

    terms = [
        body.energy(lambda at, u: 5 * u.gradient.norm_squared()),
        space.region(top).energy(lambda at, u: -u.value @ [1, 0, 2]),
    ]
    space.fill_on(mesh.boundary().within(lambda x, y, z: z == 0), is_held, 1)
    solver = Solver(u)
    solver.set_fixed(is_held, u)
    solver.set_rigid_modes(space.positions)
    solver.minimise(Assembly(u, terms), u)
    measure()
    assert_allclose(u, np.outer(mesh.vertices[:, 2], [0.1, 0, 0.2]), atol=1e-5)
    assert slope[None] == pytest.approx(0.1, rel=1e-4)
    with pytest.raises(cs.DTypeError, match="a space of f32"):
        Assembly(space.field("wide", cs.f64), terms)
