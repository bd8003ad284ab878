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
    global_ranks = group.global_ranks_in_group or list(range(group.group_size))  # the default group lists none
    identity = _C.Identity(group.group_id, getattr(group, "group_desc", ""), global_ranks)
    return meet(group.store, identity, group.group_rank, group.timeout)


def meet(store: dist.Store, identity: _C.Identity, rank: int, timeout: timedelta) -> Any:
    left_to_variable = timeout == dist.default_pg_timeout and os.environ.get("COMM_TIMEOUT", "").strip()
    allgather = functools.partial(_meeting.allgather, store, identity, rank)
    own = _exit.process(os.getpid())
    backend = _C.meet(identity, rank, allgather, None if left_to_variable else timeout)
    own.add(backend)
    return backend
