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
        return make_subgroup(request.store, name, description, request.global_ranks_in_group, rank, request.timeout)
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


def make_subgroup(
    store: dist.Store, name: str, description: str, global_ranks: list[int], rank: int, timeout: timedelta
) -> _C.Backend:
    group = _C.Group(_C.Identity(name, description, global_ranks), rank, own_timeout(timeout))
    if (world := replaced_world()) is not None:
        group.meet(functools.partial(_meeting.allgather_by_messages, world, name, group))
    else:
        group.meet(functools.partial(_meeting.allgather, store, group))
    return backend_of(group)


def replaced_world() -> _C.Backend | None:
    """The default group's backend, if a shrink, grow or join has made it.

    Groups then do without the store, which may have died with a rank, and in which a newcomer has no share.
    """
    world = backend_in(dist.group.WORLD) if dist.group.WORLD is not None else None
    return world if world is not None and world.group.parent_ranks else None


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


def own_backends(process_group: dist.ProcessGroup) -> dict[str, _C.Backend]:
    """By the kinds of device that libcomm serves in it."""
    backends = {device.type: process_group._get_backend(device) for device in process_group._device_types}
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps them.
    bare = {device: getattr(backend, "wrapped_pg", backend) for device, backend in backends.items()}
    return {device: backend for device, backend in bare.items() if isinstance(backend, _C.Backend)}


def backend_in(process_group: dist.ProcessGroup) -> _C.Backend | None:
    return next(iter(own_backends(process_group).values()), None)


def required_group_of(process_group: dist.ProcessGroup | None) -> _C.Group:
    process_group = process_group or dist.distributed_c10d._get_default_group()
    if not isinstance(process_group, dist.ProcessGroup):
        raise ValueError(f"{process_group!r} is no process group that this rank is in")
    if (backend := backend_in(process_group)) is None:
        raise ValueError(f"the group's backend is {process_group.name()}, not libcomm")
    return backend.group
