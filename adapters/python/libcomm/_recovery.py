"""Puts a group of other ranks in a process group's place, in torch.distributed's own tables."""

import functools
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from libcomm import _C, _groups

DEFAULT = "default_pg"  # how torch describes the default group


def shrink(process_group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    group = _groups.required_group_of(process_group)
    prepare_shrink(group, abort=True)
    return replace(process_group or c10d._get_default_group(), _groups.backend_of(group.shrink()))


def prepare_shrink(group: _C.Group, abort: bool) -> None:
    """With `abort`, it frees the ranks that wait for this one in other groups, and so could not come to the shrink."""
    ending = ending_with(group)
    if not ending:
        raise ValueError("the group has been destroyed, or was made from a store: make another from a store instead")
    for other in ending:
        if abort and other is not group:
            other.revoke()


def ending_with(group: _C.Group) -> list[_C.Group]:
    """The default group takes all others with it, since their ranks change. None, if torch does not know the group."""
    known = {
        process_group: backend.group
        for process_group in c10d._world.pg_map
        if (backend := _groups.backend_in(process_group)) is not None
    }
    is_default = known.get(dist.group.WORLD) is group
    return [other for other in known.values() if is_default or other is group]


def grow(newcomers: int) -> int:
    group, world = _groups.required_group_of(None), c10d._get_default_group()
    if len(_groups.own_backends(world)) < len(world._device_types):
        raise ValueError(
            "the default group cannot grow, since it has a backend that a newcomer could not join "
            f'({dist.get_backend_config()}): use init_process_group("libcomm")'
        )
    grown = group.grow(newcomers)
    if grown is None:
        return 0
    replace(world, _groups.backend_of(grown))
    return grown.parent_ranks.count(-1)


def join(job_file: str, timeout: timedelta, device: torch.device | None) -> None:
    if dist.is_initialized():
        raise ValueError("this process has a default group already: join in place of init_process_group")
    group = _C.join(_C.Identity("0", DEFAULT, [], is_global=True), job_file, _groups.own_timeout(timeout))
    register_default(_groups.backend_of(group), dist.Backend("libcomm"), dist.HashStore(), device)


@functools.cache  # once
def adapt_torch() -> None:
    finish_shrink_group_here()
    spare_replaced_groups_the_debug_wrapper()


def finish_shrink_group_here() -> None:
    """torch's own last step of shrink_group fits only NCCL.

    It registers the new backend for one device and as Gloo's, which DDP's logger then casts to Gloo's class. It
    connects to the store, which may have died with rank 0. And it takes the excluded ranks for global ones.
    """
    finish = getattr(c10d, "_finalize_shrunk_group", None)
    if finish is None:
        return

    @functools.wraps(finish)
    def finish_either(facts: Any, excluded: set[int], backend: Any, *rest: Any) -> dist.ProcessGroup:
        if isinstance(backend, _C.Backend):
            return replace(facts["process_group"], backend)
        return finish(facts, excluded, backend, *rest)

    c10d._finalize_shrunk_group = finish_either


def spare_replaced_groups_the_debug_wrapper() -> None:
    """That of TORCH_DISTRIBUTED_DEBUG=DETAIL makes a Gloo group, which would need the store."""
    wrap = c10d._create_process_group_wrapper

    @functools.wraps(wrap)
    def wrap_unless_replaced(wrapped_pg: Any, *rest: Any, **named: Any) -> Any:
        if isinstance(wrapped_pg, _C.Backend) and (wrapped_pg.group.parent_ranks or _groups.replaced_world()):
            return wrapped_pg
        return wrap(wrapped_pg, *rest, **named)

    c10d._create_process_group_wrapper = wrap_unless_replaced


def replace(old: dist.ProcessGroup, backend: _C.Backend) -> dist.ProcessGroup:
    """Ends `old`, and waits for no rank unless a collective is still in flight."""
    is_default = old is dist.group.WORLD
    backend_name, store = c10d._world.pg_map[old]
    name, description, device = old.group_name, old.group_desc, old.bound_device_id
    # Revoked first, since an abort would fail the calls that slower ranks are still in.
    for group in ending_with(_groups.required_group_of(old)):
        group.finish_collectives()
        group.revoke()
        group.close()
    c10d._abort_process_group(old)
    if is_default:
        return register_default(backend, backend_name, store, device)
    return register(backend, backend_name, store, device, name, description, backend.group.identity.global_ranks)


def register_default(
    backend: _C.Backend, backend_name: str, store: dist.Store, device: torch.device | None
) -> dist.ProcessGroup:
    name = c10d._process_group_name([], use_hashed_name=False)
    made = register(backend, backend_name, store, device, name, DEFAULT, [])
    c10d._update_default_pg(made)
    return made


def register(
    backend: _C.Backend,
    backend_name: str,
    store: dist.Store,
    device: torch.device | None,
    name: c10d.GroupName,
    description: str,
    subgroup_ranks: list[int],
) -> dist.ProcessGroup:
    timeout = backend.group.timeout  # for the group's other backends, if it has any
    token = _groups.ready.set(backend)
    try:
        made, _ = c10d._new_process_group_helper(
            backend.size(),
            backend.rank(),
            subgroup_ranks,
            backend_name,
            _C.never_redialling(store),
            name,
            timeout=timeout if timeout >= timedelta(0) else dist.default_pg_timeout,
            device_id=device,
            group_desc=description,
        )
    finally:
        _groups.ready.reset(token)
    assert isinstance(made, dist.ProcessGroup)
    c10d._world.pg_group_ranks[made] = {rank: index for index, rank in enumerate(backend.group.identity.global_ranks)}
    return made
