"""The package's PyTorch functions. Under a torch that the backend does not fit, they say how to rebuild it."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from libcomm import _build, _gloo

# Under another PyTorch the extension would fail obscurely, or crash later.
FITS = torch.__version__.partition("+")[0] == _build.TORCH_VERSION.partition("+")[0]
if FITS:
    from libcomm import _C, _groups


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
    backend = (group or dist.distributed_c10d._get_default_group())._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    if not isinstance(backend, _C.Backend):
        raise ValueError(f"the group's backend for CPU tensors is {backend.name()}, not libcomm")
    return backend.transport(peer)
