"""Puts libcomm in Gloo's place, under Gloo's name, since frameworks accept only the names that they know."""

import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

# The name that Gloo itself goes by from then on.
ORIGINAL = "gloo_original"

Creator = Callable[[Any, object], Any]


def replacement_is_asked_for() -> bool:
    """Reads the variable as the library reads its own booleans."""
    typed = os.environ.get("COMM_TORCH_DEFAULT", "")
    word = typed.strip().strip("'\"").strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off", ""):
        raise ValueError(f"COMM_TORCH_DEFAULT is {typed!r}: give 1, true, yes or on, or else 0, false, no or off")
    return word in ("1", "true", "yes", "on")


@functools.cache  # once
def replace(create: Creator) -> None:
    create_gloo = getattr(dist.distributed_c10d, "_create_gloo_process_group", None)
    if create_gloo is None:
        warnings.warn(
            f"COMM_TORCH_DEFAULT has no effect, since torch {torch.__version__} lets no backend take Gloo's place. "
            'Use torch 2.16 or later, or init_process_group("libcomm").',
            stacklevel=2,
        )
        return

    def create_either(group: Any, options: object) -> Any:
        # The options would be Gloo's, and torch ignores them too.
        return create_gloo(group, options) if group.enable_reconfigure else create(group, None)

    devices = dist.Backend.backend_capability["gloo"]
    gloo_type = dist.ProcessGroup.BackendType.GLOO
    dist.Backend.register_backend("gloo", create_either, extended_api=True, devices=devices, _backend_type=gloo_type)
    dist.Backend.register_backend(ORIGINAL, connecting_lazily(create_gloo), extended_api=True, devices=devices)
    leave_cuda_to_gloo()


def connecting_lazily(create_gloo: Creator) -> Creator:
    """A rank without a GPU makes no Gloo group, so the others must not wait for it there."""

    def create(group: Any, options: object) -> Any:
        was_set = "TORCH_GLOO_LAZY_INIT" in os.environ
        os.environ.setdefault("TORCH_GLOO_LAZY_INIT", "1")
        try:
            return create_gloo(group, options)
        finally:
            if not was_set:
                del os.environ["TORCH_GLOO_LAZY_INIT"]

    return create


def leave_cuda_to_gloo() -> None:
    """torch gives all the devices of one name the same backend, so CUDA tensors need another name."""
    config = dist.distributed_c10d.BackendConfig
    parse = config.__init__

    @functools.wraps(parse)
    def parse_and_rename(self: Any, backend: str) -> None:
        parse(self, backend)
        if self.device_backend_map.get("cuda") == "gloo" and torch.cuda.is_available():
            self.device_backend_map["cuda"] = ORIGINAL

    config.__init__ = parse_and_rename
