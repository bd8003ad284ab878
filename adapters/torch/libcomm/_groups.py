"""Makes the backend of each process group, and ends those that are left when the process exits."""

import functools
import multiprocessing.util
import os
import sys
import time
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from libcomm import _C, _meeting

# Not the group's timeout: the process may be failing unseen, as by sys.exit(1), while its peers wait for it elsewhere.
LONGEST_COLLECTIVES_AT_EXIT = timedelta(seconds=30)
LONGEST_CALLBACK_AT_EXIT = timedelta(seconds=10)


def failing() -> bool:
    """Whether an exception ends this process. In a multiprocessing worker it may be still on its way."""
    raised = sys.exc_info()[1]
    if isinstance(raised, SystemExit):
        return bool(raised.code)
    return raised is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


class Process:
    def __init__(self) -> None:
        self.backends: list[Any] = []
        # Unlike atexit, this also runs in multiprocessing's workers, and never in a child that was forked later.
        multiprocessing.util.Finalize(None, self.end, exitpriority=0)

    def add(self, backend: Any) -> None:
        self.backends = [known for known in self.backends if not known.destroyed] + [backend]

    def end(self) -> None:
        """Says goodbye to the peers, and leaves no thread that could call into an interpreter that is gone."""
        deadline = time.monotonic() + (0 if failing() else LONGEST_COLLECTIVES_AT_EXIT.total_seconds())
        for backend in reversed(self.backends):
            backend.close(timedelta(seconds=max(deadline - time.monotonic(), 0)))
        # A group is not destroyed until its callbacks have returned.
        deadline = time.monotonic() + LONGEST_CALLBACK_AT_EXIT.total_seconds()
        while not all(backend.destroyed for backend in self.backends) and time.monotonic() < deadline:
            time.sleep(0.005)


@functools.cache
def process(pid: int) -> Process:
    return Process()


def create(group: Any, options: object) -> Any:
    """What torch.distributed calls with a new group's store, ranks and timeout."""
    if options is not None:
        raise ValueError("libcomm takes no pg_options: its settings are the COMM_* environment variables")
    if getattr(group, "enable_reconfigure", False):
        raise ValueError("libcomm cannot reconfigure a group: destroy it and make another")
    return meet(group.store, group.group_rank, group.group_size, group.timeout)


def meet(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
    left_to_variable = timeout == dist.default_pg_timeout and os.environ.get("COMM_TIMEOUT", "").strip()
    allgather = functools.partial(_meeting.allgather, store, rank, size)
    own = process(os.getpid())
    backend = _C.meet(rank, size, allgather, None if left_to_variable else timeout)
    own.add(backend)
    return backend
