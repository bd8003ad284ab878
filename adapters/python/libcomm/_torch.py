"""The package's PyTorch functions. Under a torch that the backend does not fit, they say how to rebuild it."""

import math
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from libcomm import _build, _gloo
from libcomm._settings import c_int_of, text_of

# Under another PyTorch the extension would fail obscurely, or crash later.
FITS = torch.__version__.partition("+")[0] == _build.TORCH_VERSION.partition("+")[0]
if FITS:
    from libcomm import _C, _groups, _recovery


def require_backend() -> None:
    if not FITS:
        built = f"against torch {_build.TORCH_VERSION}" if _build.TORCH_VERSION else "without torch 2.12 or later"
        raise ImportError(
            f"libcomm was built {built}, but this is torch {torch.__version__}. To build its PyTorch backend against "
            "this one, run in libcomm's source: pip install --no-deps --force-reinstall --no-cache-dir ."
        )


def create(group: Any, options: object) -> Any:
    require_backend()
    return _groups.create(group, options)


def register() -> None:
    if not dist.is_available():
        return
    dist.Backend.register_backend("libcomm", create, extended_api=True, devices=["cpu", "cuda"])
    if FITS:
        _recovery.adapt_torch()
    if _gloo.replacement_is_asked_for():
        _gloo.replace(create)


def empty(
    *size: int | Sequence[int], dtype: torch.dtype | None, device: torch.device | str | int | None
) -> torch.Tensor:
    require_backend()
    layout = torch.empty(*size, dtype=dtype, device="meta")
    place = torch.empty(0, device=device).device
    if place.type not in ("cpu", "cuda"):
        raise ValueError(f"libcomm.empty needs a cpu or cuda device, not {place}")
    storage = _C.pool_bytes(math.prod(layout.shape) * layout.element_size(), place).untyped_storage()
    return torch.empty(0, dtype=layout.dtype, device=place).set_(storage, 0, layout.shape)


def get_transport(peer: int, group: "dist.ProcessGroup | None") -> str:
    require_backend()
    return _groups.required_group_of(group).transport(peer)


def is_broken(group: "dist.ProcessGroup | None") -> bool:
    require_backend()
    return _groups.required_group_of(group).broken


def get_parent_ranks(group: "dist.ProcessGroup | None") -> list[int | None]:
    require_backend()
    own = _groups.required_group_of(group)
    return [None if rank < 0 else rank for rank in own.parent_ranks or range(own.identity.size)]


def process_group_from_store(
    store: "dist.Store", rank: int, size: int, timeout: timedelta | None, name: str
) -> "dist.ProcessGroup":
    require_backend()
    return _groups.from_store(store, rank, size, dist.default_pg_timeout if timeout is None else timeout, name)


def shrink_process_group(group: "dist.ProcessGroup | None") -> "dist.ProcessGroup":
    require_backend()
    return _recovery.shrink(group)


def grow_process_group(newcomers: int) -> int:
    require_backend()
    return _recovery.grow(c_int_of("newcomers", newcomers))


def join_process_group(
    job_file: str | os.PathLike[str] | None, timeout: timedelta | None, device_id: torch.device | int | None
) -> None:
    require_backend()
    device = torch.device("cuda", device_id) if isinstance(device_id, int) else device_id
    if device is not None and device.index is None:
        raise ValueError(f"device_id is {device}, which has no index: give one such as cuda:0")
    register()
    _recovery.join(text_of("job_file", job_file or ""), dist.default_pg_timeout if timeout is None else timeout, device)
