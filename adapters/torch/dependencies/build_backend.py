"""meson-python, but for its requirements: a build that always asked for torch would get the newest, not the user's."""

from typing import Any

import mesonpy
from find_torch import find_torch
from mesonpy import build_editable, build_sdist, build_wheel

__all__ = ["build_editable", "build_sdist", "build_wheel"]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return mesonpy.get_requires_for_build_wheel(config_settings) + ([] if find_torch() else ["torch"])


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel
