"""libcomm as a backend of torch.distributed: ``init_process_group("libcomm")``."""

import math
from collections.abc import Sequence

import torch
import torch.distributed as dist

from libcomm import _build

# Before the extension loads, which under another PyTorch would fail obscurely or crash later.
if torch.__version__.partition("+")[0] != _build.TORCH_VERSION.partition("+")[0]:
    raise ImportError(
        f"libcomm was built against torch {_build.TORCH_VERSION}, but this is torch {torch.__version__}. "
        "To build it against this one, run in libcomm's source: pip install --no-deps --force-reinstall ."
    )

from libcomm import _C, _groups

__all__ = ["empty", "get_transport", "register"]
__version__: str = _build.VERSION


def register() -> None:
    """Makes the name "libcomm" known to torch.distributed. Importing the package does so too."""
    dist.Backend.register_backend("libcomm", _groups.create, extended_api=True, devices=["cpu", "cuda"])


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Like ``torch.empty``, in memory that peers and network cards reach without a copy. It cannot be resized."""
    layout = torch.empty(*size, dtype=dtype, device="meta")
    place = torch.empty(0, device=device).device
    if place.type not in ("cpu", "cuda"):
        raise ValueError(f"libcomm.empty needs a cpu or cuda device, not {place}")
    storage = _C.pool_bytes(math.prod(layout.shape) * layout.element_size(), place).untyped_storage()
    tensor = torch.empty(0, dtype=layout.dtype, device=place).set_(storage, 0, layout.shape)
    return tensor.requires_grad_(requires_grad)


def get_transport(peer: int, group: dist.ProcessGroup | None = None) -> str:
    """What carries CPU tensors to a rank of the group: "shm", "rdma", "tcp", a plug-in's name or "self"."""
    backend = (group or dist.distributed_c10d._get_default_group())._get_backend(torch.device("cpu"))
    backend = getattr(backend, "wrapped_pg", backend)  # under TORCH_DISTRIBUTED_DEBUG=DETAIL
    if not isinstance(backend, _C.Backend):
        raise ValueError(f"the group's backend for CPU tensors is {backend.name()}, not libcomm")
    return backend.transport(peer)


register()
