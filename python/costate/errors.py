"""The exceptions. The runtime stays usable after any of them, unless its device was lost."""

__all__ = [
    "ArgumentError",
    "AssertionFailedError",
    "DTypeError",
    "DeviceError",
    "DivisionByZeroError",
    "Error",
    "FieldError",
    "FileError",
    "KernelError",
    "NotDifferentiableError",
    "NotFiniteError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "RaceError",
    "RuntimeInUseError",
    "ShapeError",
    "SolverError",
]


class Error(Exception):
    """The base of all of costate's exceptions."""

    place: tuple[str, int] | None = None
    """The file and the line to blame, where that is not simply the call that raised."""

    def __reduce__(self) -> tuple[object, ...]:
        # The library's own error, which is kept beside these, cannot be pickled.
        return type(self), self.args, {"place": self.place}


class KernelError(Error):
    """A kernel has Python that cannot be recorded."""


class ArgumentError(Error, ValueError, TypeError):
    """A call was given something that it cannot take."""


class DTypeError(ArgumentError):
    """An array or a field has the wrong type."""


class ShapeError(ArgumentError):
    """An array has the wrong shape."""


class FieldError(Error, ValueError):
    """A field cannot be used in this way, or belongs to another runtime."""


class OutOfBoundsError(Error, IndexError):
    """A kernel used an index outside its field."""


class DivisionByZeroError(Error, ZeroDivisionError):
    """A kernel divided an integer by zero."""


class AssertionFailedError(Error, AssertionError):
    """An `assert` in a kernel failed."""


class RaceError(Error):
    """One iteration of a parallel loop reads or sets an element that another writes."""


class NotDifferentiableError(Error):
    """The derivative does not exist, or would be wrong."""


class NotFiniteError(Error, FloatingPointError):
    """A loss or a derivative is infinite or NaN."""


class SolverError(Error):
    """A solve does not converge, or its operator does not suit its method."""


class OutOfMemoryError(Error, MemoryError):
    """The device, the host or the budget of a tape has too little memory."""


class DeviceError(Error):
    """A device is missing or has failed, or an array is on another."""


class FileError(Error, OSError):
    """A file cannot be read or written, or does not hold what it should."""


class RuntimeInUseError(Error):
    """Another thread is inside a `with` block of the runtime, or a callback has called back in."""
