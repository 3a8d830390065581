"""Running sums and sorting, on the device."""

from ._native import Scan, Sort

__all__ = ["Scan", "Sort"]
