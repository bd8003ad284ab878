"""Pool memory, for any array library."""

import operator
from collections.abc import Iterable
from typing import SupportsIndex

from libcomm import _core
from libcomm._errors import ArgumentError
from libcomm._settings import ordinal_of
from libcomm._types import Device, PoolArray


def allocate(shape: int | Iterable[SupportsIndex], dtype: object = "uint8", *, device: Device = "cpu") -> PoolArray:
    """Memory that peers and network cards reach without a copy. Wrap it with ``numpy.asarray`` or any ``from_dlpack``.

    ``dtype`` is a name such as "float32", or NumPy's or PyTorch's object of that name.
    """
    lengths = [operator.index(length) for length in (shape if isinstance(shape, Iterable) else [shape])]
    if not all(0 <= length < 2**63 for length in lengths):
        raise ArgumentError(f"shape is {shape!r}, which no array can have")
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return _core.allocate(lengths, {"int": "int64", "float": "float64"}.get(name, name), ordinal_of(device))
