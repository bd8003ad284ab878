"""Groups of calls, and recordings of them."""

import contextlib
from collections.abc import Callable, Iterator

from libcomm import _core


@contextlib.contextmanager
def gathering(request: _core.Request, on_error: Callable[[], None]) -> Iterator[None]:
    token = _core._open.set(request)
    try:
        yield
    except BaseException:
        on_error()
        raise
    finally:
        _core._open.reset(token)


@contextlib.contextmanager
def group(*, wait: bool = True) -> Iterator[_core.Request]:
    """The calls in the block begin together at its end, and none does if it raises.

    With ``wait=False`` they go on in the background. A group inside another is part of that one, and has its request.
    """
    if (outer := _core.open_request()) is not None:
        yield outer
        return
    request = _core.new_request()
    with gathering(request, request._drop):
        yield request
    if wait:
        request._run()
    else:
        request._begin()


@contextlib.contextmanager
def record() -> Iterator[_core.Persistent]:
    """The calls in the block are checked and planned, and made only by the result's ``run`` or ``start``."""
    request, persistent = _core.new_request(), _core.new_persistent()
    with gathering(request, request._discard):
        yield persistent
    persistent._record(request)
