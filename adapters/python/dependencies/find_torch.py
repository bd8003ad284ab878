"""Prints the folder and the version of the torch to build against, without the cost of importing it."""

import importlib.machinery
import importlib.util
import runpy
import site
import sys
from pathlib import Path

OLDEST = (2, 12)


def find_torch() -> Path | None:
    # pip hides the environment's packages from a build, but theirs is the torch that the result must fit.
    users = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    hidden = users + site.getsitepackages()
    found = importlib.util.find_spec("torch") or importlib.machinery.PathFinder.find_spec("torch", hidden)
    return Path(found.origin).parent if found and found.origin else None


def version_of(folder: Path) -> str:
    return runpy.run_path(str(folder / "version.py"))["__version__"]


def fits(folder: Path) -> bool:
    return tuple(map(int, version_of(folder).split(".")[:2])) >= OLDEST


if __name__ == "__main__":
    folder = find_torch()
    if folder is None:
        sys.exit(f"libcomm's PyTorch backend is built against torch, and {sys.executable} has none: pip install torch")
    if not fits(folder):
        sys.exit(f"libcomm's PyTorch backend needs torch {OLDEST[0]}.{OLDEST[1]} or later, not {version_of(folder)}")
    print(folder, version_of(folder), sep="\n")
