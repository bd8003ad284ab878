"""Collective communication for arrays: ``Communicator().allreduce(array)``.

It is also a backend of torch.distributed, ``init_process_group("libcomm")``, and imports torch only when that is used.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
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
    "get_transport",
    "group",
    "probe_device_tier",
    "record",
    "register",
    "set_torch_default",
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


# A torch that is imported later calls _libcomm_autoload.
if sys.modules.get("torch") is not None:
    register()
