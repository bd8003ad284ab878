"""The types of arguments and results."""

import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Protocol, SupportsIndex, TypeAlias


class SupportsBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


class SupportsCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class PoolArray(SupportsBuffer, SupportsDLPack, Protocol):
    """Memory for an array library to wrap."""


class Counters(NamedTuple):
    """What has crossed the links to one peer."""

    bytes_sent: int
    bytes_received: int
    bytes_copied: int  # into or out of the library's buffers, on this rank
    messages_sent: int  # frames, writes or system calls that carried anything
    nanoseconds_stalled: int  # asleep waiting for this peer


OpName: TypeAlias = Literal[
    "sum", "prod", "min", "max", "avg", "band", "bor", "bxor", "land", "lor", "lxor", "minloc", "maxloc"
]
Op: TypeAlias = OpName | Callable[[Any, Any], Any]
Array: TypeAlias = SupportsBuffer | SupportsDLPack
ArrayOnRoot: TypeAlias = Array | None
Root: TypeAlias = SupportsIndex
Sizes: TypeAlias = Iterable[SupportsIndex]
Weight: TypeAlias = float | Array
Stream: TypeAlias = int | SupportsCudaStream
Device: TypeAlias = int | Literal["cpu"]
Setting: TypeAlias = str | float | timedelta | os.PathLike[str] | Sequence[str] | None
