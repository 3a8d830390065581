"""Linear and non-linear solves, which a tape differentiates through their equations."""

from ._native import Assembly, Solver, SparseMatrix, Term

__all__ = ["Assembly", "Solver", "SparseMatrix", "Term"]
