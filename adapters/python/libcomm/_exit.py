"""Ends the groups that are left when the process exits, once its threads and exit handlers have finished with them.

Python has no hook between its last atexit handler and the end of the interpreter, and multiprocessing's forked workers
leave by os._exit, with or without such handlers. So each way out is met here in a way of its own.
"""

import atexit
import contextlib
import functools
import multiprocessing.util
import os
import sys
import threading
import time
from datetime import timedelta
from typing import Any, NoReturn

# Not the group's timeout: the process may be failing unseen, as by sys.exit(1), while its peers wait for it elsewhere.
LONGEST_COLLECTIVES_AT_EXIT = timedelta(seconds=30)
LONGEST_CALLBACK_AT_EXIT = timedelta(seconds=10)


def exception_ends_process() -> bool:
    """In a multiprocessing worker the exception may be still on its way."""
    raised = sys.exc_info()[1]
    if isinstance(raised, SystemExit):
        return bool(raised.code)
    return raised is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))


class Process:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.groups: list[Any] = []
        self.open_when_pruned = 0
        self.failing = False
        self.lock = threading.Lock()
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self.worker_has_returned, exitpriority=0)
            if multiprocessing.util.is_exiting():
                self.worker_has_returned()

    def add(self, group: Any) -> None:
        with self.lock:
            # Only once the list has doubled, so that many groups cost no more each than a few.
            if len(self.groups) > 2 * self.open_when_pruned:
                self.groups = [known for known in self.groups if not known.destroyed]
                self.open_when_pruned = len(self.groups)
            self.groups.append(group)

    def worker_has_returned(self) -> None:
        """The worker has yet to join its threads. If it was forked, it then calls os._exit."""
        self.failing |= exception_ends_process()
        leave = os._exit

        def end_and_leave(status: int) -> NoReturn:
            try:
                # From any other thread it is a watchdog's, which must not wait.
                if os.getpid() == self.pid and threading.current_thread() is threading.main_thread():
                    self.failing |= status != 0
                    self.end()
                    for stream in (sys.stdout, sys.stderr):
                        with contextlib.suppress(AttributeError, ValueError):
                            stream.flush()  # what callbacks have printed
            finally:
                leave(status)

        os._exit = end_and_leave

    def end(self) -> None:
        """Says goodbye to the peers, and leaves no thread that could call into an interpreter that is gone."""
        groups, self.groups = self.groups, []
        failing = self.failing or exception_ends_process()
        deadline = time.monotonic() + (0 if failing else LONGEST_COLLECTIVES_AT_EXIT.total_seconds())
        for group in reversed(groups):
            group.close(timedelta(seconds=max(deadline - time.monotonic(), 0)))
        # A group is not destroyed until its callbacks have returned.
        deadline = time.monotonic() + LONGEST_CALLBACK_AT_EXIT.total_seconds()
        while not all(group.destroyed for group in groups) and time.monotonic() < deadline:
            time.sleep(0.005)


@functools.cache
def process(pid: int) -> Process:
    """By its id, since a forked child must leave its parent's groups alone."""
    return Process()


class AfterExitHandlers:
    """atexit drops its handlers when it has run them all, those that were registered before this one too."""

    called = False

    def __call__(self) -> None:
        self.called = True

    def __del__(self) -> None:
        # It is not called if another handler has imported libcomm, and is also dropped when the handlers are cleared.
        if self.called or not threading.main_thread().is_alive():
            process(os.getpid()).end()


atexit.register(AfterExitHandlers())
