"""Makes the backend of each process group."""

import functools
import os
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from libcomm import _C, _exit, _meeting


def create(group: Any, options: object) -> Any:
    """What torch.distributed calls with a new group's store, ranks and timeout."""
    if options is not None:
        raise ValueError("libcomm takes no pg_options: its settings are the COMM_* environment variables")
    if getattr(group, "enable_reconfigure", False):
        raise ValueError("libcomm cannot reconfigure a group: destroy it and make another")
    return meet(group.store, group.group_rank, group.group_size, group.timeout)


def meet(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    left_to_variable = timeout == dist.default_pg_timeout and os.environ.get("COMM_TIMEOUT", "").strip()
    allgather = functools.partial(_meeting.allgather, store, rank, size)
    own = _exit.process(os.getpid())
    backend = _C.meet(rank, size, allgather, None if left_to_variable else timeout)
    own.add(backend)
    return backend
