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

    register = functools.partial(
        dist.Backend.register_backend, extended_api=True, devices=dist.Backend.backend_capability["gloo"]
    )
    # Only Gloo itself may have Gloo's type: DDP's logger casts such a backend to Gloo's class, unchecked.
    register("gloo", lambda group, options: create(group, None))  # torch ignores Gloo's options too
    register(ORIGINAL, connecting_lazily(create_gloo), _backend_type=dist.ProcessGroup.BackendType.GLOO)

    config = dist.distributed_c10d.BackendConfig
    parse = config.__init__

    @functools.wraps(parse)
    def parse_and_rename(self: Any, backend: str) -> None:
        parse(self, backend)
        leave_to_gloo(self.device_backend_map)

    config.__init__ = parse_and_rename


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


def leave_to_gloo(backends: dict[str, str]) -> None:
    """Renames those of a group's backends, by device, that libcomm must not serve."""
    # A group holds one backend of each type, and libcomm's is that of every added backend.
    added = dist.ProcessGroup.BackendType.CUSTOM
    rivals = [name for name in backends.values() if name != "gloo" and dist.Backend.backend_type_map.get(name) == added]
    if rivals and backends.get("cpu") == "gloo":
        warnings.warn(f"CPU tensors stay on Gloo in a group that also has the backend {rivals[0]}", stacklevel=2)
    for device, name in backends.items():
        if name == "gloo" and (rivals or (device == "cuda" and torch.cuda.is_available())):
            backends[device] = ORIGINAL
