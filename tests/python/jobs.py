"""Runs a test on forked ranks, or a program in an interpreter of its own."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time

import libcomm
import pytest

PATIENCE = 240
fork = multiprocessing.get_context("fork")


def run_job(size, body, *, killed=(), **settings):
    """Calls `body(comm)` on each rank. A rank's traceback goes to the test's standard error."""
    settings = {"timeout": PATIENCE / 2, "socket_ifname": "lo", **settings}
    id = libcomm.unique_id(socket_ifname="lo")

    def main(rank):
        with libcomm.Communicator.from_unique_id(id, rank, size, **settings) as comm:
            body(comm)

    assert run_ranks(size, main) == [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]


def run_ranks(size, main):
    """Calls `main(rank)` in that many processes, and gives their statuses."""
    ranks = [fork.Process(target=main, args=[rank]) for rank in range(size)]
    deadline = time.monotonic() + PATIENCE
    try:
        for process in ranks:
            process.start()
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
        return [process.exitcode for process in ranks]
    finally:
        for process in ranks:
            process.kill()


def job(*sizes, **options):
    """Makes a test of `body(comm)`, for each size."""

    def as_test(body):
        def test(size):
            run_job(size, body, **options)

        return pytest.mark.parametrize("size", sizes)(test)

    return as_test


def python(program, *, interpreter=sys.executable, **variables):
    command = [interpreter, "-c", textwrap.dedent(program)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=PATIENCE)


def output_of(program, **options):
    result = python(program, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def refused(pattern):
    return pytest.raises(libcomm.ArgumentError, match=pattern)


def interrupted():
    """Expects the block to be ended by a Ctrl-C, which comes in a moment."""
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    return pytest.raises(KeyboardInterrupt)


class OnlyDLPack:
    """Hides an array's buffer."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__
