"""What every `import torch` runs. It is outside the package, which programs that do not use libcomm never load."""

import os
import sys


def autoload() -> None:
    if "libcomm" in sys.modules or os.environ.get("COMM_TORCH_DEFAULT"):
        import libcomm

        libcomm.register()
