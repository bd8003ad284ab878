"""Runs a function on ranks that are forked from this process, which has paid for importing torch once."""

import atexit
import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # or else each rank that trains or compares tensors would import these
import torch.distributed as dist
import torch.distributed.tensor

PATIENCE = 300
fork = multiprocessing.get_context("fork")
# A child cannot use its parent's OpenMP threads.
torch.set_num_threads(1)
# Or else a collection in a child would visit, and so copy, all that torch has imported.
gc.freeze()
atexit.register(gc.unfreeze)


def run(size, body, *, killed=(), timeout=timedelta(seconds=PATIENCE / 2), init=True):
    """Calls `body(rank, size)` on each rank, and returns what each returned. Without `init` it also gets a store."""

    def main(rank, path, pipe):
        try:
            store = dist.FileStore(path, -1)
            if init:
                dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, timeout=timeout)
            result = body(rank, size) if init else body(rank, size, store)
            if dist.is_initialized():
                dist.destroy_process_group()
            pipe.send((None, result))
        except BaseException:
            pipe.send((traceback.format_exc(), None))

    with tempfile.TemporaryDirectory() as folder:
        pipes = [fork.Pipe(duplex=False) for _ in range(size)]
        processes = [fork.Process(target=main, args=(rank, f"{folder}/store", pipes[rank][1])) for rank in range(size)]
        for process in processes:
            process.start()
        deadline = time.monotonic() + PATIENCE
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
        outcomes = [reader.recv() if reader.poll() else (None, None) for reader, _ in pipes]
    failures = [f"rank {rank}: {failure}" for rank, (failure, _) in enumerate(outcomes) if failure]
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert [process.exitcode for process in processes] == [-signal.SIGKILL * (rank in killed) for rank in range(size)]
    return [result for _, result in outcomes]


def on_ranks(*sizes, **options):
    """Makes a test of `body(rank, size)`, for each size."""

    def decorate(body):
        @pytest.mark.parametrize("size", sizes)
        def test(size):
            run(size, body, **options)

        return test

    return decorate


@contextlib.contextmanager
def fails(pattern):
    with pytest.raises(dist.DistBackendError, match=pattern) as failure:
        yield failure


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def until(condition):
    """The deadline is that of `run`."""
    while not condition():
        time.sleep(0.005)


def meet(name):
    """A barrier that goes through the store, and not through libcomm."""
    wait_for_all(dist.distributed_c10d._get_default_store(), name, dist.get_world_size())


def wait_for_all(store, name, size):
    store.add(name, 1)
    until(lambda: store.add(name, 0) == size)


def over_tcp(store, rank):
    """A store that lives in rank 0, as that of env:// does."""
    if rank != 0:
        return dist.TCPStore("127.0.0.1", int(store.get("port")))
    server = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    store.set("port", str(server.port))
    return server


def heap_bytes():
    class Usage(ctypes.Structure):
        _fields_ = [(f"field{index}", ctypes.c_size_t) for index in range(10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Usage
    gc.collect()
    usage = mallinfo2()
    return usage.field4 + usage.field7  # mapped, and in use in the arenas


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
