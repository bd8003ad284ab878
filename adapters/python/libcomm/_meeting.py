"""The allgather by which a new group's ranks first meet."""

import contextlib
import secrets
import time
import zlib
from collections.abc import Callable, Iterator
from datetime import timedelta

import torch
import torch.distributed as dist

from libcomm import _C

MOST_RANKS_NAMED = 8
# A longer time between two polls is taken for a stop of the process, which must not use up the timeout.
LONGEST_GAP = 1.0


def allgather(store: dist.Store, group: _C.Group, mine: bytes, timeout: float) -> bytes:
    """Every rank's bytes, in rank order. A negative timeout is none.

    PyTorch reuses a store's keys after destroy_process_group, and torchrun after a restart. So a rank believes only
    keys that are named after a random word which it knows to be fresh: it greets rank 0 with its own word, is invited
    under that word to rank 0's, and leaves its card under that. A meeting that succeeds deletes its keys.
    """
    identity, rank, size = group.identity, group.rank, group.identity.size
    if size == 1:
        return mine
    waited, last = 0.0, time.monotonic()

    def attempts(absent: Callable[[], list[int]]) -> Iterator[None]:
        """Paces a poll. Unlike the store's own wait, Ctrl-C and an abort can end it."""
        nonlocal waited, last
        pause = 0.0005
        while True:
            yield
            if group.ended:
                raise dist.DistBackendError(
                    identity.translate(f"rank {rank} aborted the group while it was being made")
                )
            now = time.monotonic()
            waited, last = waited + min(now - last, LONGEST_GAP), now
            if 0 <= timeout < waited:
                raise timed_out(group, timeout, blame(absent()))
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
        cards = fetch(f"{host}/all", lambda: [peer for peer in range(1, size) if not store.check([f"{host}/{peer}"])])
        with tidying():
            store.delete_key(f"invitation/{word}")
            store.delete_key(f"{host}/{rank}")
            if store.add(f"{host}/readers", 1) == size - 1:
                store.delete_key(f"{host}/all")
                store.delete_key(f"{host}/readers")
        return cards

    awaited = list(range(1, size))
    for _ in attempts(awaited.copy):
        awaited[:] = [peer for peer in awaited if not store.check([f"{word}/{peer}"])]
        if not awaited:
            break
        for greeting in (f"greeting/{peer}" for peer in awaited):
            if store.check([greeting]):
                store.set(f"invitation/{store.get(greeting).decode()}", word)
    cards = mine + b"".join(store.get(f"{word}/{peer}") for peer in range(1, size))
    # Here, since a peer's own deletion could fall between the check and the get of this rank's next meeting.
    with tidying():
        for peer in range(1, size):
            store.delete_key(f"greeting/{peer}")
    store.set(f"{word}/all", cards)
    return cards


def allgather_by_messages(world: _C.Backend, name: str, group: _C.Group, mine: bytes, timeout: float) -> bytes:
    """The same through the group's rank 0, over the default group, whose failure thus ends the wait."""
    leader, *others = group.identity.global_ranks
    tag = zlib.crc32(name.encode()) >> 1  # so that what a failed meeting leaves in flight matches nothing later
    cards = bytearray(mine * group.identity.size)
    table = torch.frombuffer(cards, dtype=torch.uint8).view(-1, len(mine))

    def wait(works: list[dist.Work], cause: Callable[[], str]) -> None:
        try:
            for work in works:
                work.wait(timedelta(seconds=max(timeout, 0)))
        except dist.DistBackendError:
            if world.group.broken:
                raise
            raise timed_out(group, timeout, cause()) from None

    def blame_unfinished() -> str:
        return blame([rank for rank, work in enumerate(works, 1) if not work.is_completed()])

    if group.rank == 0:
        works = [world.recv([card], peer, tag) for card, peer in zip(table[1:], others, strict=True)]
        wait(works, blame_unfinished)
        works = [world.send([table], peer, tag) for peer in others]
        wait(works, blame_unfinished)
    else:
        for call, tensor in ((world.send, table[group.rank]), (world.recv, table)):
            wait([call([tensor], leader, tag)], lambda: f"{blame([0])}, or waits for another that did not")
    return bytes(cards)


def timed_out(group: _C.Group, timeout: float, cause: str) -> dist.DistBackendError:
    message = f"init timed out after {timeout:g} s on rank {group.rank}: {cause}"
    return dist.DistBackendError(group.identity.translate(message))


def tidying() -> contextlib.suppress:
    """Not every store can delete, and one that cannot serves all the same."""
    return contextlib.suppress(RuntimeError)


def blame(absent: list[int]) -> str:
    names = ", ".join(f"rank {rank}" for rank in absent[:MOST_RANKS_NAMED] or [0])
    if len(absent) > MOST_RANKS_NAMED:
        names += f" and {len(absent) - MOST_RANKS_NAMED} more"
    return f"{names} did not come to make the group"
