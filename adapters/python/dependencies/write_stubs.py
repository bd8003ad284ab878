"""Writes the extension's type stubs before there is a package to import it from: write_stubs.py EXTENSION STUBS."""

import importlib.util
import re
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

if __name__ == "__main__":
    spec = importlib.util.spec_from_file_location("libcomm._core", Path(sys.argv[1]).resolve())
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    stubs = StubGen(module, include_private=True)
    stubs.put(module)
    # Unless it is the default, None is let in only to be refused.
    Path(sys.argv[2]).write_text(re.sub(r"(libcomm\._types\.\w+) \| None(?=,|\)| = (?!None))", r"\1", stubs.get()))
