"""What every `import torch` runs. It is outside the package, which programs that do not use libcomm never load."""

import sys


def autoload() -> None:
    if "libcomm" in sys.modules:
        import libcomm

        libcomm.register()
