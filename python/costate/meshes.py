"""Meshes from OBJ, STL, PLY and Gmsh files, queries of their surfaces, and finite elements."""

import math
from typing import Any, NamedTuple

from . import _native
from ._native import FunctionSpace, Mesh, QuadraturePoint, Region
from .physics import SignedDistance

__all__ = ["Bvh", "FunctionSpace", "Mesh", "QuadraturePoint", "Region", "Sample", "SurfacePoint"]


class Sample(NamedTuple):
    """A field of the nodes, as the shape functions interpolate it at a point."""

    value: Any
    gradient: Any
    """A vector for a field of scalars, and otherwise a matrix with a row for each component."""


class SurfacePoint(NamedTuple):
    """The result of a query. If nothing is `found`, the distance is the query's reach."""

    found: Any
    distance: Any
    position: Any
    triangle: Any
    """Its number among the cells of `Mesh.triangles`."""
    vertices: Any
    """Those of that triangle."""
    weights: Any
    """The barycentric weight of each of those vertices."""
    normal: Any


class Bvh(_native.Bvh):
    """Queries, for kernels, of the surface of a mesh whose vertices lie at the field `positions`.

    All results are differentiable by the query and by the vertices.
    """

    def closest_point(self, point: Any, reach: Any = math.inf) -> SurfacePoint:
        """The closest point within reach. A short reach makes the search much faster."""
        return SurfacePoint(*self._search(point, None, reach))

    def cast_ray(self, origin: Any, direction: Any, reach: Any = math.inf) -> SurfacePoint:
        """The first point within reach at which a ray meets the surface, from either side."""
        return SurfacePoint(*self._search(origin, direction, reach))

    def signed_distance(self, point: Any) -> SignedDistance:
        """The distance from the surface, which is negative inside."""
        return SignedDistance(*self._signed_distance(point))
