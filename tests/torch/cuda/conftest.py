"""CUDA tensors, through PyTorch's own streams, events and allocator, on stand-ins for CUDA's runtime and driver.

It is no evidence about hardware. `tools/dev test torch` preloads the runtime, and a libcomm that was built with CUDA.
"""

import importlib
import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def standin():
    if "libstandin_cudart" not in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("the stand-in for CUDA's runtime is not preloaded; building it needs the CUDA Toolkit 13")
    importlib.import_module("kernels")
