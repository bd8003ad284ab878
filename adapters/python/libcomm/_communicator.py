"""A communicator's life. Its calls and queries are those of its base, in the extension."""

from __future__ import annotations

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, TypeVar

from libcomm import _core, _exit
from libcomm._errors import ArgumentError, Error
from libcomm._settings import c_int_of, config_of
from libcomm._types import Device, Setting

Result = TypeVar("Result")


def interruptibly(function: Callable[[], Result], on_interrupt: Callable[[], object] = lambda: None) -> Result:
    """Makes a blocking call of the library on another thread, if this is the one that gets Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((function(), None))
        except BaseException as error:
            outcome.put((None, error))

    try:
        threading.Thread(target=run, name="libcomm", daemon=True).start()
    except RuntimeError:  # as from Python 3.12 on, in an exit handler
        return function()
    try:
        result, error = outcome.get()
    except BaseException:
        on_interrupt()
        raise
    if error is not None:
        raise error
    return result


def end(handle: _core.Handle) -> None:
    """For a handle that is closed."""
    if handle.has_abandoned_calls:
        handle.abort()
    handle.flush()
    handle.destroy()


class AtExit:
    """A communicator as _exit ends it."""

    def __init__(self, handle: _core.Handle) -> None:
        self.handle = handle

    @property
    def destroyed(self) -> bool:
        return self.handle.destroyed

    def close(self, patience: timedelta) -> None:
        if not patience:
            self.handle.abort()
        try:
            if self.handle.close(max(patience.total_seconds(), 1)):
                end(self.handle)
        except Exception as error:
            print(f"libcomm, ending a communicator at exit: {error}", file=sys.stderr)


def made(make: Callable[[], _core.Handle], on_interrupt: Callable[[], object] = lambda: None) -> _core.Handle:
    """Waits for a new communicator. One that comes after the wait was interrupted is aborted, to free its peers."""
    own = _exit.process(os.getpid())
    handles: list[_core.Handle] = []
    interrupted = False

    def make_and_keep() -> _core.Handle:
        handle = make()
        if handle is not None:
            own.add(AtExit(handle))
            handles.append(handle)
            if interrupted:
                handle.abort()
        return handle

    def give_up() -> None:
        nonlocal interrupted
        interrupted = True
        on_interrupt()
        for handle in handles:
            handle.abort()

    return interruptibly(make_and_keep, give_up)


def config_for_init(device: Device | None, settings: dict[str, Setting]) -> _core.Config:
    """The current GPU is the caller's thread's, and init may run on another."""
    if device is None:
        device = ordinal if (ordinal := _core.current_device()) != _core.HOST else "cpu"
    return config_of(device, settings)


class Communicator(_core.Member):
    """Ranks that make collective calls together.

    The constructor meets the other ranks through the launcher's variables; without a launcher it is one rank. Settings
    have the names of the COMM_* variables, in lower case and without the prefix: ``Communicator(timeout="30s")``.
    ``device`` is a GPU's ordinal or "cpu", and by default the thread's current GPU, if it has one.
    """

    def __init__(self, *, device: Device | None = None, **settings: Setting) -> None:
        config = config_for_init(device, settings)
        self._adopt(made(lambda: _core.init(config)))

    def _adopt(self, handle: _core.Handle) -> None:
        super().__init__(handle)
        self._handle = handle

    def _require_may_wait(self, function: str) -> None:
        self._handle.require_outside_reduction()
        if _core.open_request() is not None:
            raise ArgumentError(f"{function} cannot be part of a group")

    @classmethod
    def _of(cls, handle: _core.Handle) -> Communicator:
        communicator = cls.__new__(cls)
        communicator._adopt(handle)
        return communicator

    @classmethod
    def from_unique_id(
        cls, id: bytes, rank: int, size: int, *, device: Device | None = None, **settings: Setting
    ) -> Communicator:
        """Meets the ranks that were handed the same result of ``unique_id``."""
        config = config_for_init(device, settings)
        cancellation = _core.Cancellation()
        return cls._of(made(lambda: _core.init_rank(id, rank, size, config, cancellation), cancellation.cancel))

    @classmethod
    def from_allgather(
        cls,
        allgather: Callable[[bytes], Iterable[bytes]],
        rank: int,
        size: int,
        *,
        device: Device | None = None,
        **settings: Setting,
    ) -> Communicator:
        """Meets through a function from this rank's bytes to every rank's, which is called once, on this thread."""
        handle = _core.init_custom(lambda mine: b"".join(allgather(mine)), rank, size, config_of(device, settings))
        _exit.process(os.getpid()).add(AtExit(handle))
        return cls._of(handle)

    @classmethod
    def from_mpi(cls, comm: Any, *, device: Device | None = None, **settings: Setting) -> Communicator:
        """Has the ranks of an intracommunicator of mpi4py, which it does not use afterwards."""
        return cls.from_allgather(comm.allgather, comm.Get_rank(), comm.Get_size(), device=device, **settings)

    @classmethod
    def join(cls, *, device: Device | None = None, **settings: Setting) -> Communicator:
        """Enters the running job that the setting ``job_file`` names, once its ranks call ``grow``."""
        config = config_for_init(device, settings)
        cancellation = _core.Cancellation()
        return cls._of(made(lambda: _core.join(config, cancellation), cancellation.cancel))

    def split(
        self, color: int | None, key: int = 0, *, device: Device | None = None, **settings: Setting
    ) -> Communicator | None:
        """Groups the ranks by color, in the order of their keys and then of their ranks. A color of None gives None."""
        self._require_may_wait("split")
        try:
            color, key = None if color is None else c_int_of("color", color), c_int_of("key", key)
            config = config_of(device, settings)
        except Exception:
            self._handle.refuse_collective()
            raise
        part = made(lambda: self._handle.split(color, key, config), self.abort)
        return None if part is None else self._of(part)

    def shrink(
        self, exclude: Iterable[int] | None = None, *, device: Device | None = None, **settings: Setting
    ) -> Communicator:
        """Gives the survivors of a failure a new communicator, and breaks this one.

        With ``exclude`` it has all ranks but those, which do not call it, and this one is left as it is.
        """
        self._require_may_wait("shrink")
        config = config_of(device, settings)
        excluded = None if exclude is None else list(exclude)
        return self._of(made(lambda: self._handle.shrink(excluded, config), self.abort))

    def grow(self, newcomers: int = 0, *, device: Device | None = None, **settings: Setting) -> Communicator:
        """Has these ranks, and then that many processes that call ``join``. This communicator is left as it is.

        0 takes those that wait now, which may be none.
        """
        self._require_may_wait("grow")
        try:
            newcomers, config = c_int_of("newcomers", newcomers), config_of(device, settings)
        except Exception:
            self._handle.refuse_collective()
            raise
        return self._of(made(lambda: self._handle.grow(newcomers, config), self.abort))

    def abort(self) -> None:
        """Breaks the communicator on every rank, and ends its calls. Any thread may call it."""
        self._handle.abort()

    def revoke(self) -> None:
        """Breaks it on this rank alone: the others finish the calls that this rank has made."""
        self._handle.revoke()

    def close(self) -> None:
        """Finishes the calls in flight, frees the communicator, and raises a failure that nothing else has."""
        self._require_may_wait("close")
        if self._handle.close(None):
            interruptibly(lambda: end(self._handle), self.abort)

    def __enter__(self) -> Communicator:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Literal[False]:
        """An exception aborts the communicator, since the peers would wait for this rank."""
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
            return False
        self.abort()
        with contextlib.suppress(Error):
            self.close()
        return False

    def __repr__(self) -> str:
        return f"<{'closed ' if self.closed else ''}libcomm.Communicator, rank {self.rank} of {self.size}>"


def unique_id(**settings: Setting) -> bytes:
    """An id to hand to every rank, for ``Communicator.from_unique_id``. This process must live until they have met."""
    return _core.unique_id(config_of("cpu", settings))


def probe_device_tier(device: int, tier: Literal["ipc", "gpudirect", "staged"], **settings: Setting) -> None:
    """Raises the reason why this process could not use that tier with that GPU, if there is one."""
    _core.probe_device_tier(device, tier, config_of(None, settings))
