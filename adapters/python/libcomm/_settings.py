"""Python's values as the text of settings."""

import operator
import os
from collections.abc import Sequence
from datetime import timedelta

from libcomm import _core
from libcomm._errors import ArgumentError
from libcomm._types import Device, Setting


def c_int_of(name: str, value: int) -> int:
    if not hasattr(value, "__index__") or not -(2**31) <= operator.index(value) < 2**31:
        raise ArgumentError(f"{name} is {value!r}: give a whole number that fits an int32")
    return operator.index(value)


def ordinal_of(device: Device) -> int:
    if device == "cpu":
        return _core.HOST
    if not hasattr(device, "__index__") or operator.index(device) < 0:
        raise ArgumentError(f"device is {device!r}: give a GPU's ordinal, or 'cpu'")
    return operator.index(device)


def text_of(name: str, value: Setting) -> str:
    if isinstance(value, timedelta):
        text = f"{value.total_seconds():f}"
    elif isinstance(value, Sequence) and not isinstance(value, str):
        text = ",".join(map(str, value))
    else:
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    if "\0" in text:
        raise ArgumentError(f"{name} has a null character")
    return text


def config_of(device: Device | None, settings: dict[str, Setting]) -> _core.Config:
    texts = {name: text_of(name, value) for name, value in settings.items() if value is not None}
    return _core.Config(_core.CURRENT_DEVICE if device is None else ordinal_of(device), texts)
