"""Starts the programs under test, and ends them within a limit."""

import os
import subprocess

LIMIT = 200


def spawn(*command, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=LIMIT)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)
