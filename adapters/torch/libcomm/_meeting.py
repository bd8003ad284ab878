"""The allgather by which ranks first meet, over a store that may hold what an earlier group or attempt left there.

PyTorch reuses a store's keys after destroy_process_group, and torchrun after a restart. So a rank believes only keys
that are named after a random word which it knows to be fresh: it greets rank 0 with its own word, is invited under that
word to rank 0's, and leaves its card under that.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator

import torch.distributed as dist

MOST_RANKS_NAMED = 8


def allgather(store: dist.Store, rank: int, size: int, mine: bytes, timeout: float) -> bytes:
    """Every rank's bytes, in rank order. A negative timeout is none."""
    deadline = time.monotonic() + timeout if timeout >= 0 else math.inf

    def attempts(absent: Callable[[], list[int]]) -> Iterator[None]:
        """Paces a poll. Unlike the store's own wait, Ctrl-C can end it."""
        pause = 0.0005
        while True:
            yield
            if time.monotonic() > deadline:
                raise dist.DistBackendError(f"init timed out after {timeout:g} s on rank {rank}: {blame(absent())}")
            time.sleep(pause)
            pause = min(pause * 1.5, 0.1)

    def fetch(key: str, absent: Callable[[], list[int]]) -> bytes:
        next(True for _ in attempts(absent) if store.check([key]))
        return store.get(key)

    word = secrets.token_hex(8)
    if rank != 0:
        store.set(f"greeting/{rank}", word)
        host = fetch(f"invitation/{word}", lambda: [0]).decode()
        store.set(f"{host}/{rank}", mine)
        return fetch(f"{host}/all", lambda: [peer for peer in range(1, size) if not store.check([f"{host}/{peer}"])])

    awaited = list(range(1, size))
    for _ in attempts(awaited.copy):
        awaited[:] = [peer for peer in awaited if not store.check([f"{word}/{peer}"])]
        if not awaited:
            break
        for greeting in (f"greeting/{peer}" for peer in awaited):
            if store.check([greeting]):
                store.set(f"invitation/{store.get(greeting).decode()}", word)
    cards = mine + b"".join(store.get(f"{word}/{peer}") for peer in range(1, size))
    store.set(f"{word}/all", cards)
    return cards


def blame(absent: list[int]) -> str:
    names = ", ".join(f"rank {rank}" for rank in absent[:MOST_RANKS_NAMED] or [0])
    if len(absent) > MOST_RANKS_NAMED:
        names += f" and {len(absent) - MOST_RANKS_NAMED} more"
    return f"{names} did not come to make the group"
