"""Parts that many simulations need, for use inside kernels. Derivatives reach every argument."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from . import _native
from ._native import Field, Network, apply, load_weights, save_weights
from ._tracing.spans import Visit

__all__ = [
    "HashGrid",
    "Impact",
    "Material",
    "Network",
    "Quaternion",
    "SignedDistance",
    "SoftContact",
    "StencilNode",
    "cholesky",
    "cholesky_solve",
    "collide",
    "convolve",
    "is_definite",
    "is_singular",
    "lame_from_young",
    "load_weights",
    "lu_solve",
    "map_eigenvalues",
    "map_singular_values",
    "matmul",
    "polar",
    "sample",
    "save_weights",
    "stencil",
    "svd",
    "symmetric_eigen",
]

Edge = Literal["clamp", "wrap", "mirror", "zero", "refuse"]
Padding = Literal["none", "zero", "periodic"]


def _block(name: str, *values: Any, option: Any = None) -> tuple[Any, ...]:
    return tuple(_native.block(name, list(values), option))


def lame_from_young(modulus: Any, poisson_ratio: Any) -> tuple[Any, ...]:
    """Lamé's constants mu and lambda."""
    return _block("from_young", modulus, poisson_ratio)


class Material(NamedTuple):
    """A hyperelastic material. Its methods take a 2×2 or 3×3 deformation gradient."""

    kind: str
    constants: tuple[Any, ...]

    @staticmethod
    def neo_hookean(mu: Any, la: Any) -> "Material":
        """With a logarithm of the volume, so it is not finite where it is inverted."""
        return Material("NeoHookean", (mu, la))

    @staticmethod
    def stable_neo_hookean(mu: Any, la: Any) -> "Material":
        """It is smooth where it is inverted too."""
        return Material("StableNeoHookean", (mu, la))

    @staticmethod
    def corotated(mu: Any, la: Any) -> "Material":
        """It resists the distance from the nearest rotation."""
        return Material("Corotated", (mu, la))

    @staticmethod
    def fluid(bulk_modulus: Any) -> "Material":
        """It resists only a change of volume."""
        return Material("Fluid", (bulk_modulus,))

    def energy(self, f: Any) -> Any:
        """For each unit of the volume at rest."""
        return _block("matrix.energy", f, *self.constants, option=self.kind)[0]

    def piola_stress(self, f: Any) -> Any:
        """The gradient of the energy."""
        return _block("matrix.piola_stress", f, *self.constants, option=self.kind)[0]

    def kirchhoff_stress(self, f: Any) -> Any:
        """The Piola stress times the transpose of `f`."""
        return _block("matrix.kirchhoff_stress", f, *self.constants, option=self.kind)[0]


def polar(matrix: Any) -> tuple[Any, ...]:
    """The rotation and the stretch of a 2×2 or 3×3 matrix."""
    return _block("matrix.polar", matrix)


def svd(matrix: Any) -> tuple[Any, ...]:
    """`u`, the singular values and `v` of a 2×2 or 3×3 matrix. `u` and `v` are rotations."""
    return _block("matrix.svd", matrix)


def symmetric_eigen(matrix: Any) -> tuple[Any, ...]:
    """The eigenvalues of a 2×2 or 3×3 matrix, and its eigenvectors as columns."""
    return _block("matrix.symmetric_eigen", matrix)


def map_eigenvalues(matrix: Any, function: Callable[[Any], Any]) -> Any:
    """The matrix with a function applied to each eigenvalue. Repeated ones have derivatives too."""
    return _block("matrix.map_eigenvalues", matrix, option=function)[0]


def map_singular_values(matrix: Any, function: Callable[[Any], Any]) -> Any:
    """As `map_eigenvalues`, for the singular values."""
    return _block("matrix.map_singular_values", matrix, option=function)[0]


def lu_solve(matrix: Any, b: Any) -> Any:
    """Solves a system of 1 to 6, 8, 9 or 12 rows. A singular matrix fails the launch."""
    return _block("system.lu_solve", matrix, b)[0]


def is_singular(matrix: Any) -> Any:
    """Whether `lu_solve` would fail."""
    return _block("system.is_singular", matrix)[0]


def cholesky_solve(matrix: Any, b: Any) -> Any:
    """As `lu_solve`, for a matrix whose symmetric part is positive definite."""
    return _block("system.cholesky_solve", matrix, b)[0]


def is_definite(matrix: Any) -> Any:
    """Whether `cholesky_solve` would succeed."""
    return _block("system.is_definite", matrix)[0]


def cholesky(matrix: Any) -> Any:
    """The lower triangular factor."""
    return _block("system.lower", matrix)[0]


class StencilNode(NamedTuple):
    """One node of a grid near a point."""

    node: Any
    """Its coordinates."""
    weight: Any
    """Its share of the point."""
    arm: Any
    """The way from the point to it."""
    weight_gradient: Any


def stencil(
    point: Any, spacing: float, spline: Literal["linear", "quadratic", "cubic"] = "quadratic"
) -> list[StencilNode]:
    """The nodes that a B-spline around `point` reaches. Node `i` lies at `spacing * i`."""
    parts = _block("stencil", point, option=(spline, spacing))
    return [StencilNode(*parts[k : k + 4]) for k in range(0, len(parts), 4)]


def sample(field: Field, position: Any, edges: Edge | Sequence[Edge] = "clamp") -> Any:
    """Interpolates a field linearly. At whole numbers it gives `field[position]`."""
    each = [edges] * len(field.shape) if isinstance(edges, str) else list(edges)
    return _block("sample", position, option=(field, each))[0]


class Quaternion(NamedTuple):
    """A rotation in 3D. `a * b` is first `b`, then `a`."""

    wxyz: Any
    """The vector that a field holds."""

    @staticmethod
    def identity() -> "Quaternion":
        """No rotation."""
        return Quaternion(apply("value", [1.0, 0.0, 0.0, 0.0]))

    @staticmethod
    def from_rotation_vector(turn: Any) -> "Quaternion":
        """From the axis times the angle."""
        return Quaternion(*_block("quaternion.from_rotation_vector", turn))

    @staticmethod
    def from_matrix(matrix: Any) -> "Quaternion":
        """From a rotation matrix."""
        return Quaternion(*_block("quaternion.from_matrix", matrix))

    def rotation_vector(self) -> Any:
        """The axis times the angle."""
        return _block("quaternion.rotation_vector", *self)[0]

    def matrix(self) -> Any:
        """The rotation matrix."""
        return _block("quaternion.matrix", *self)[0]

    def rotate(self, vector: Any) -> Any:
        """The vector after the rotation."""
        return _block("quaternion.rotate", *self, vector)[0]

    def inverse(self) -> "Quaternion":
        """The rotation that undoes this one."""
        return Quaternion(*_block("quaternion.inverse", *self))

    def normalized(self) -> "Quaternion":
        """With the length one again, after rounding has changed that."""
        return Quaternion(*_block("quaternion.normalized", *self))

    def slerp(self, other: "Quaternion", part: Any) -> "Quaternion":
        """The rotation that lies `part` of the way to another."""
        return Quaternion(*_block("quaternion.slerp", *self, *other, part))

    def __mul__(self, other: "Quaternion") -> "Quaternion":  # type: ignore[override]
        return Quaternion(*_block("quaternion.product", *self, *other))


class SignedDistance(NamedTuple):
    """The distance of a point from a shape at the origin, negative inside, and the way out."""

    distance: Any
    normal: Any

    @staticmethod
    def half_space(point: Any, normal: Any) -> "SignedDistance":
        """All that lies behind a plane."""
        return SignedDistance(*_block("half_space", point, normal))

    @staticmethod
    def sphere(point: Any, radius: Any) -> "SignedDistance":
        """A ball."""
        return SignedDistance(*_block("sphere", point, radius))

    @staticmethod
    def capsule(point: Any, ends: Sequence[Any], radius: Any) -> "SignedDistance":
        """All that is within a radius of the segment between two ends."""
        return SignedDistance(*_block("capsule", point, *ends, radius))

    @staticmethod
    def cuboid(point: Any, half_sides: Any) -> "SignedDistance":
        """A box along the axes."""
        return SignedDistance(*_block("cuboid", point, half_sides))

    @staticmethod
    def of(point: Any, distance: Callable[[Any], Any]) -> "SignedDistance":
        """Any function, whose gradient gives the normal."""
        return SignedDistance(*_block("of", point, option=distance))

    def union(self, other: "SignedDistance") -> "SignedDistance":
        """What is in either shape."""
        return SignedDistance(*_block("union", *self[::-1], *other[::-1]))

    def intersection(self, other: "SignedDistance") -> "SignedDistance":
        """What is in both shapes."""
        return SignedDistance(*_block("intersection", *self[::-1], *other[::-1]))

    def complement(self) -> "SignedDistance":
        """What is outside the shape."""
        return SignedDistance(*_block("complement", *self[::-1]))

    def grown(self, thickness: Any) -> "SignedDistance":
        """The shape with a layer around it."""
        return SignedDistance(*_block("grown", *self[::-1], thickness))


def collide(velocity: Any, normal: Any, friction: Any, restitution: Any) -> Any:
    """The velocity after a hard contact with Coulomb friction."""
    return _block("collide", velocity, normal, friction, restitution)[0]


class SoftContact(NamedTuple):
    """Contact by a damped spring with a smooth friction, so that gradients see a touch begin."""

    stiffness: Any
    damping: Any
    friction: Any
    slip_speed: Any

    def force(self, surface: SignedDistance, velocity: Any) -> Any:
        """The force on a point with this velocity relative to the surface. It never pulls."""
        return _block("soft_contact", *surface[::-1], velocity, *self)[0]


class Impact(NamedTuple):
    """Whether and when, within one step, two things that move steadily come to touch."""

    happens: Any
    time: Any

    @staticmethod
    def with_plane(gap: Any, parting: Any, step: Any) -> "Impact":
        """Of a point that is `gap` in front of a plane, and parts from it at the speed `parting`."""
        return Impact(*_block("with_plane", gap, parting, step))

    @staticmethod
    def with_sphere(offset: Any, velocity: Any, radius: Any, step: Any) -> "Impact":
        """Of a point at `offset` from the centre of a sphere."""
        return Impact(*_block("with_sphere", offset, velocity, radius, step))


class HashGrid(_native.HashGrid):
    """Finds the points near a place, among `positions` in one to three dimensions.

    A spacing near the radius of the queries is the fastest. With `periods`, space repeats along each
    axis whose period is finite.
    """

    def neighbours(self, centre: Any, radius: Any) -> Iterable[Any]:
        """`for j, offset in grid.neighbours(centre, radius):` visits each point that is nearer."""
        visit: Any = Visit(functools.partial(self._visit, centre, radius))
        return visit  # type: ignore[no-any-return]


def matmul(
    left: Field,
    right: Field,
    output: Field,
    activation: Callable[..., Any] = lambda total, *indices: total,
    *,
    transpose: tuple[bool, bool] = (False, False),
) -> None:
    """At the top of a kernel: sets `output` to a matrix product, or with three axes to a batch.

    `activation(total, *indices)` gives what is stored.
    """
    _native.matmul((left, transpose[0]), (right, transpose[1]), output, activation)


def convolve(
    input: Field,
    weights: Field,
    output: Field,
    activation: Callable[[Any], Any] = lambda total: total,
    *,
    bias: Field | None = None,
    stride: int | Sequence[int] = 1,
    padding: Padding | Sequence[Padding] = "none",
) -> None:
    """At the top of a kernel: a convolution of batch × space × channels.

    The weights are one to three axes of taps × input channels × output channels.
    """
    axes = len(weights.shape) - 2
    strides = [stride] * axes if isinstance(stride, int) else stride
    paddings = [padding] * axes if isinstance(padding, str) else padding
    pairs: list[tuple[int, str]] = list(zip(strides, paddings, strict=True))
    _native.convolve(input, weights, bias, output, pairs, activation)
