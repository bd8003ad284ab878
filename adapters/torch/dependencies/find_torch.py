"""Prints the folder and the version of the torch to build against, without the cost of importing it."""

import importlib.machinery
import importlib.util
import runpy
import site
import sys
from pathlib import Path


def find_torch() -> Path | None:
    # pip hides the environment's packages from a build, but theirs is the torch that the result must fit.
    users = [site.getusersitepackages()] if sys.prefix == sys.base_prefix else []
    hidden = users + site.getsitepackages()
    found = importlib.util.find_spec("torch") or importlib.machinery.PathFinder.find_spec("torch", hidden)
    return Path(found.origin).parent if found and found.origin else None


if __name__ == "__main__":
    folder = find_torch()
    if folder is None:
        sys.exit(f"libcomm is built against torch, and {sys.executable} has none: pip install torch")
    print(folder, runpy.run_path(str(folder / "version.py"))["__version__"], sep="\n")
