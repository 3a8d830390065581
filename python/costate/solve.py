"""Linear and non-linear solves, which a tape differentiates through their equations."""

from ._native import Solver, SparseMatrix

__all__ = ["Solver", "SparseMatrix"]
