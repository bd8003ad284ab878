"""Reductions by the caller's function."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Commutative:
    """Marks a reduction's function as one whose operands may be swapped, which allows faster algorithms."""

    function: Callable[[Any, Any], Any]

    def __call__(self, left: Any, right: Any) -> Any:
        return self.function(left, right)


def bind(function: Callable[[Any, Any], Any], array: Any) -> tuple[Callable[[bytes, bytes], bytes], bool]:
    """The function as one of bytes, for elements like those of the array, and whether it is commutative."""
    numpy = sys.modules.get("numpy")
    dtype = array.dtype if numpy and isinstance(array, numpy.ndarray) else None

    def combine(left: bytes, right: bytes) -> bytes:
        if numpy is None or dtype is None:
            return memoryview(function(left, right)).tobytes()
        result = function(numpy.frombuffer(left, dtype), numpy.frombuffer(right, dtype))
        if result is None:
            raise TypeError("op returned None, and must return the combined array")
        return numpy.asarray(result, dtype).tobytes()

    return combine, isinstance(function, Commutative)
