"""Collective communication for arrays: ``Communicator().allreduce(array)``.

It is also a backend of torch.distributed, ``init_process_group("libcomm")``, and imports torch only when that is used.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING

from libcomm import _build
from libcomm._communicator import Communicator, probe_device_tier, unique_id
from libcomm._core import Persistent, Received, Registration, Request
from libcomm._errors import (
    AbortedError,
    ArgumentError,
    DeviceError,
    Error,
    MismatchError,
    PeerLostError,
    UnsupportedError,
)
from libcomm._errors import SystemError as SystemError
from libcomm._errors import TimeoutError as TimeoutError
from libcomm._memory import allocate
from libcomm._reduction import Commutative
from libcomm._requests import group, record
from libcomm._types import Counters

if TYPE_CHECKING:
    import torch

# Without SystemError and TimeoutError, with which `import *` would hide Python's own.
__all__ = [
    "AbortedError",
    "ArgumentError",
    "Communicator",
    "Commutative",
    "Counters",
    "DeviceError",
    "Error",
    "MismatchError",
    "PeerLostError",
    "Persistent",
    "Received",
    "Registration",
    "Request",
    "UnsupportedError",
    "allocate",
    "empty",
    "get_parent_ranks",
    "get_transport",
    "group",
    "grow_process_group",
    "is_broken",
    "join_process_group",
    "probe_device_tier",
    "process_group_from_store",
    "record",
    "register",
    "set_torch_default",
    "shrink_process_group",
    "unique_id",
]
__version__: str = _build.VERSION


def _torch_part() -> ModuleType:
    importlib.import_module("torch")  # first, since that calls register, which must not find _torch half imported
    return importlib.import_module("libcomm._torch")


def register() -> None:
    """Makes the name "libcomm" known to torch.distributed. Importing both packages, in either order, does so too."""
    _torch_part().register()


def set_torch_default() -> None:
    """Sets COMM_TORCH_DEFAULT=1, for this process and those that it starts.

    libcomm then serves the CPU tensors of new process groups that name "gloo", or no backend.
    """
    os.environ["COMM_TORCH_DEFAULT"] = "1"
    register()


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Like ``torch.empty``, in memory that peers and network cards reach without a copy. It cannot be resized."""
    return _torch_part().empty(*size, dtype=dtype, device=device).requires_grad_(requires_grad)


def get_transport(peer: int, group: torch.distributed.ProcessGroup | None = None) -> str:
    """What carries CPU tensors to a rank of the group: "shm", "rdma", "tcp", a plug-in's name or "self"."""
    return _torch_part().get_transport(peer, group)


def process_group_from_store(
    store: torch.distributed.Store,
    rank: int,
    size: int,
    *,
    timeout: timedelta | None = None,
    name: str = "from a store",
) -> torch.distributed.ProcessGroup:
    """A group that needs no ``init_process_group``. It ends by its ``shutdown`` or ``abort``, or when it is dropped."""
    return _torch_part().process_group_from_store(store, rank, size, timeout, name)


def is_broken(group: torch.distributed.ProcessGroup | None = None) -> bool:
    """Whether a failure or an abort has ended the group's calls. DDP and FSDP raise those as plain RuntimeErrors."""
    return _torch_part().is_broken(group)


def shrink_process_group(group: torch.distributed.ProcessGroup | None = None) -> torch.distributed.ProcessGroup:
    """As ``torch.distributed.shrink_group``, but the ranks that call it agree among themselves on who is gone."""
    return _torch_part().shrink_process_group(group)


def grow_process_group(newcomers: int = 0) -> int:
    """Takes that many processes into the default group, or with 0 those that wait now, and returns their number.

    Every rank calls it. If any have joined, the default group is a new one, and all other groups are destroyed.
    """
    return _torch_part().grow_process_group(newcomers)


def join_process_group(
    job_file: str | os.PathLike[str] | None = None,
    *,
    timeout: timedelta | None = None,
    device_id: torch.device | int | None = None,
) -> None:
    """In place of ``init_process_group``, enters the running job of that file, or of COMM_JOB_FILE, once it grows."""
    _torch_part().join_process_group(job_file, timeout, device_id)


def get_parent_ranks(group: torch.distributed.ProcessGroup | None = None) -> list[int | None]:
    """For each rank of the group, its rank before the latest shrink or grow, or None if it joined then."""
    return _torch_part().get_parent_ranks(group)


# A torch that is imported later calls _libcomm_autoload.
if sys.modules.get("torch") is not None:
    register()
