"""A class for each status of comm.h."""

import builtins


class Error(Exception):
    """Any failure of libcomm. All but an ArgumentError break the communicator on every rank."""


class ArgumentError(Error, ValueError):
    """A bad argument or setting. The call has moved no data."""


class MismatchError(Error):
    """Ranks made calls that differ."""


class TimeoutError(Error, builtins.TimeoutError):
    """No progress for the communicator's timeout, or a deadlock."""


class PeerLostError(Error):
    """A rank died, left or cannot be reached."""


class AbortedError(Error):
    """A rank called abort or shrink."""


class SystemError(Error):
    """Memory ran out, or the operating system or a network device failed."""


class DeviceError(Error):
    """CUDA failed."""


class UnsupportedError(Error):
    """This build or machine cannot do it."""


BY_STATUS = {
    1: ArgumentError,
    2: MismatchError,
    3: TimeoutError,
    4: PeerLostError,
    5: AbortedError,
    6: SystemError,
    7: DeviceError,
    8: UnsupportedError,
}
