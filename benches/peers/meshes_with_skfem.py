"""Compares the example `heated_bracket` with scikit-fem, on meshes that Gmsh makes.

cargo build --release --example heated_bracket
python meshes_with_skfem.py target/release/examples/heated_bracket    # needs gmsh, meshio, scikit-fem
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gmsh
import meshio
import numpy as np
import skfem
from skfem.models.elasticity import linear_elasticity
from skfem.models.poisson import laplace, unit_load

MU, LAMBDA = 1.0, 1.5
# By the kind of cell: its dimension, whether Gmsh subdivides simplices to make it, and its elements.
KINDS = {
    "triangle": (2, False, skfem.MeshTri, [skfem.ElementTriP1, skfem.ElementTriP2]),
    "quad": (2, True, skfem.MeshQuad, [skfem.ElementQuad1, skfem.ElementQuad2]),
    "tetra": (3, False, skfem.MeshTet, [skfem.ElementTetP1, skfem.ElementTetP2]),
    "hexahedron": (3, True, skfem.MeshHex, [skfem.ElementHex1, skfem.ElementHex2]),
}


def make_mesh(path: Path, dimension: int, is_subdivided: bool) -> None:
    """A plate or a bar, 2 long, with a hole."""
    gmsh.clear()
    model, cad = gmsh.model, gmsh.model.occ
    if dimension == 2:
        whole, hole = cad.addRectangle(0, 0, 0, 2, 1), cad.addDisk(1, 0.5, 0, 0.25, 0.25)
    else:
        whole, hole = cad.addBox(0, 0, 0, 2, 1, 0.5), cad.addBox(0.8, 0.3, -1, 0.4, 0.4, 3)
    [(_, body)], _ = cad.cut([(dimension, whole)], [(dimension, hole)])
    cad.synchronize()
    model.addPhysicalGroup(dimension, [body], name="body")
    for name, x in [("left", 0), ("right", 2)]:
        sides = model.getEntitiesInBoundingBox(x - 0.1, -1, -1, x + 0.1, 2, 2, dimension - 1)
        model.addPhysicalGroup(dimension - 1, [tag for _, tag in sides], name=name)
    gmsh.option.setNumber("Mesh.MeshSizeMin", size := 0.1 * dimension * (1 + 2 * is_subdivided))
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    gmsh.option.setNumber("Mesh.SubdivisionAlgorithm", (dimension - 1) * is_subdivided)
    model.mesh.generate(dimension)
    gmsh.write(str(path))


def solve(mesh: Any, element: Any, form: Any, loads: list[Any], order: int) -> Any:
    """The values at the vertices. `loads` are the forms inside and on the right side."""
    inside = skfem.Basis(mesh, element, intorder=order)
    right = skfem.FacetBasis(mesh, element, facets=mesh.boundaries["right"], intorder=order)
    load = loads[0].assemble(inside) + loads[1].assemble(right)
    u = skfem.solve(*skfem.condense(form.assemble(inside), load, D=inside.get_dofs("left")))
    return u[inside.nodal_dofs].T


def main() -> None:
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    weights = [skfem.LinearForm(lambda v, _, size=size: size * v[1]) for size in (0.0, -0.01)]
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "bracket.msh"), Path(folder, "bracket.vtk")
        for kind, (dimension, is_subdivided, mesh_type, elements) in KINDS.items():
            make_mesh(source, dimension, is_subdivided)
            mesh = mesh_type.load(source)
            for degree, element in enumerate(elements, 1):
                subprocess.run([sys.argv[1], source, str(degree), result], check=True)
                ours, vector = meshio.read(result).point_data, skfem.ElementVector(element())
                theirs = {
                    "temperature": solve(mesh, element(), laplace, [unit_load] * 2, 2 * degree),
                    "displacement": solve(
                        mesh, vector, linear_elasticity(LAMBDA, MU), weights, 2 * degree
                    ),
                }
                for name, values in theirs.items():
                    found = ours[name].reshape(len(values), -1)[:, : values.shape[1]]
                    error = np.abs(found - values).max() / np.abs(values).max()
                    print(f"{mesh.nelements} of {kind}, degree {degree}, {name}: {error:.1e}")


if __name__ == "__main__":
    main()
