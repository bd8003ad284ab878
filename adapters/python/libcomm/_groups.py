"""Makes the backend of each process group."""

import functools
import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from libcomm import _C, _exit, _meeting


def create(group: Any, options: object) -> Any:
    """What torch.distributed calls with a new group's store, ranks and timeout."""
    # Those of NCCL or Gloo tune what libcomm does not have, and a program should not need to drop them.
    if options is not None and not isinstance(options, torch._C._distributed_c10d.Backend.Options):
        raise ValueError("libcomm has no pg_options of its own: its settings are the COMM_* environment variables")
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
