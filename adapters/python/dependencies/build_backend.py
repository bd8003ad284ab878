"""meson-python, which builds the PyTorch backend where the user has a torch, and against that one.

To list torch among the build's requirements would fetch the newest, and for those who need none too.
"""

from typing import Any

import mesonpy
from find_torch import find_torch, fits

Settings = dict[str, Any] | None


def setup_arguments(settings: Settings) -> list[str]:
    given = (settings or {}).get("setup-args", [])
    return [given] if isinstance(given, str) else given


def with_torch_option(settings: Settings) -> Settings:
    """The user's own -Dtorch comes later, and so wins."""
    torch = find_torch()
    option = f"-Dtorch={'true' if torch and fits(torch) else 'false'}"
    return {**(settings or {}), "setup-args": [option, *setup_arguments(settings)]}


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    lacks_torch = "-Dtorch=true" in setup_arguments(config_settings) and not find_torch()
    return mesonpy.get_requires_for_build_wheel(config_settings) + (["torch"] if lacks_torch else [])


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return mesonpy.build_wheel(wheel_directory, with_torch_option(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return mesonpy.build_editable(wheel_directory, with_torch_option(config_settings), metadata_directory)


build_sdist = mesonpy.build_sdist
get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel
