"""The comm-run that pip installs. The program itself lies in the package, beside the libraries that it preloads."""

import os
import signal
import sys
from importlib import resources


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(resources.files("libcomm") / "comm-run")
    os.execv(program, [program, *sys.argv[1:]])
