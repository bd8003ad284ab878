"""Makes the backend of each process group."""

import contextvars
import functools
import os
import secrets
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from libcomm import _C, _exit, _meeting

# A backend that a shrink, grow or join has made, while torch makes a process group for it.
ready: contextvars.ContextVar[_C.Backend | None] = contextvars.ContextVar("ready", default=None)


def create(request: Any, options: object) -> _C.Backend:
    """What torch.distributed calls with a new group's store, ranks and timeout."""
    if (backend := ready.get()) is not None:
        return backend
    # Those of NCCL or Gloo tune what libcomm does not have, and a program should not need to drop them.
    if options is not None and not isinstance(options, torch._C._distributed_c10d.Backend.Options):
        raise ValueError("libcomm has no pg_options of its own: its settings are the COMM_* environment variables")
    name, description, rank = request.group_id, getattr(request, "group_desc", ""), request.group_rank
    if request.global_ranks_in_group:  # the default group lists none
        identity = _C.Identity(name, description, request.global_ranks_in_group)
        return make_subgroup(request.store, identity, rank, request.timeout)
    group = global_group(name, description, rank, request.group_size, request.timeout)
    if getattr(request, "enable_reconfigure", False):
        # A set of handles is sorted, which keeps the order of the first ranks.
        return _C.Backend(group, request.store, f"libcomm:{rank:05}:{secrets.token_hex(8)}")
    group.meet(functools.partial(_meeting.allgather, request.store, group))
    return backend_of(group)


def from_store(store: dist.Store, rank: int, size: int, timeout: timedelta, name: str) -> dist.ProcessGroup:
    if not 0 <= rank < size <= _C.MAX_RANKS:
        raise ValueError(f"there is no rank {rank} of {size}: a group has 1 to {_C.MAX_RANKS} ranks, counted from 0")
    group = global_group(name, "", rank, size, timeout)
    group.meet(functools.partial(_meeting.allgather, dist.PrefixStore("libcomm", store), group))
    backend = backend_of(group)
    made = dist.ProcessGroup(store, rank, size)
    made._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in ("cpu", "cuda"):
        made._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    made._set_group_name(dist.distributed_c10d.GroupName(name))
    return made


def make_subgroup(store: dist.Store, identity: _C.Identity, rank: int, timeout: timedelta) -> _C.Backend:
    group = _C.Group(identity, rank, own_timeout(timeout))
    world = group_of(dist.group.WORLD) if dist.group.WORLD is not None else None
    # The store may have died with a rank, and a rank that has joined has none.
    if world is not None and world.parent_ranks:
        group.meet(lambda mine, _: allgather_within(world, group, mine))
    else:
        group.meet(functools.partial(_meeting.allgather, store, group))
    return backend_of(group)


def allgather_within(world: _C.Group, group: _C.Group, mine: bytes) -> bytes:
    """Over a part of the default group, which the other ranks take no part in, and whose failure leaves that whole."""
    ranks = group.identity.global_ranks
    part = _C.Backend(world.shrink_excluding(list(set(range(world.identity.size)) - set(ranks)), group.timeout))
    cards = {rank: torch.empty(len(mine), dtype=torch.uint8, device="cpu") for rank in sorted(ranks)}
    try:
        part.allgather([list(cards.values())], [torch.frombuffer(bytearray(mine), dtype=torch.uint8)]).wait()
    finally:
        part.shutdown()
    return b"".join(bytes(cards[rank].tolist()) for rank in ranks)


def meet_again(store: dist.Store, group: _C.Group, timeout: timedelta | None) -> None:
    """For a reconfigure, whose own timeout replaces the group's."""
    group.meet(
        lambda mine, usual: _meeting.allgather(store, group, mine, timeout.total_seconds() if timeout else usual)
    )
    _exit.process(os.getpid()).add(group)


def global_group(name: str, description: str, rank: int, size: int, timeout: timedelta) -> _C.Group:
    return _C.Group(_C.Identity(name, description, list(range(size)), is_global=True), rank, own_timeout(timeout))


def own_timeout(timeout: timedelta) -> timedelta:
    """A negative one leaves it to the variable."""
    left_to_variable = timeout == dist.default_pg_timeout and os.environ.get("COMM_TIMEOUT", "").strip()
    return timedelta(milliseconds=-1) if left_to_variable else timeout


def backend_of(group: _C.Group) -> _C.Backend:
    _exit.process(os.getpid()).add(group)
    return _C.Backend(group)


def group_of(process_group: dist.ProcessGroup) -> _C.Group | None:
    """None if libcomm serves none of its devices."""
    for device in process_group._device_types:
        backend = process_group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(backend, _C.Backend):
            return backend.group
    return None


def required_group_of(process_group: dist.ProcessGroup | None) -> _C.Group:
    process_group = process_group or dist.distributed_c10d._get_default_group()
    if not isinstance(process_group, dist.ProcessGroup):
        raise ValueError(f"{process_group!r} is no process group that this rank is in")
    if (group := group_of(process_group)) is None:
        raise ValueError(f"the group's backend is {process_group.name()}, not libcomm")
    return group
