"""A group lasts for as long as Python runs the program's code, and is then ended in good order."""

import multiprocessing.popen_fork
import subprocess
import sys
import threading
from datetime import timedelta

import late_user
import libcomm
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import PATIENCE, assert_same, fails, fork, run


def join(folder, rank):
    store = dist.FileStore(str(folder / "store"), -1)
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=PATIENCE / 5))


@pytest.mark.parametrize("way", ["script", "spawn", "fork", "fork, joining late"])
def test_executors_threads_and_exit_handlers_can_use_a_group(way, tmp_path):
    arguments = [str(tmp_path / "store"), way]

    def start():
        """Returns a function that waits for the exit status."""
        if not way.startswith("fork"):
            return subprocess.Popen([sys.executable, late_user.__file__, *arguments]).wait
        (worker := fork.Process(target=late_user.work, args=arguments)).start()
        return lambda: worker.join() or worker.exitcode

    def listen(rank, size, store):
        heard, status = [], start()
        join(tmp_path, 0)
        # It says goodbye, and is not lost.
        with fails("rank 1.* destroyed"):
            while True:
                dist.recv(user := torch.tensor(-1), 1)
                heard.append(late_user.USERS[user])
        assert status() == 0
        return heard

    handlers_run = not way.startswith("fork") or hasattr(multiprocessing.popen_fork, "atexit")
    assert run(1, listen, init=False) == [late_user.USERS if handlers_run else late_user.USERS[:2]]


@pytest.mark.filterwarnings("ignore:.*load in a single process")
def test_workers_that_return_during_an_asynchronous_save_leave_a_whole_checkpoint(tmp_path):
    class LateWriter(dcp.FileSystemWriter):
        def write_data(self, *arguments):
            # Set once the worker has returned, and is about to join the saving thread.
            assert returned.wait(PATIENCE)
            return super().write_data(*arguments)

    def save(rank):
        join(tmp_path, rank)
        multiprocessing.util.Finalize(None, returned.set, exitpriority=-1)
        dcp.async_save({f"of {rank}": torch.full((1000,), rank + 1)}, storage_writer=LateWriter(tmp_path / "saved"))

    returned = threading.Event()
    torch.multiprocessing.start_processes(save, nprocs=2, start_method="fork")
    loaded = {f"of {rank}": torch.zeros(1000, dtype=torch.long) for rank in range(2)}
    dcp.load(loaded, checkpoint_id=tmp_path / "saved", no_dist=True)
    assert_same(loaded, {f"of {rank}": torch.full((1000,), rank + 1) for rank in range(2)})


@pytest.mark.parametrize("status", [0, 1])
def test_a_rank_that_exits_does_not_wait_for_a_collective_that_nobody_joins(status, tmp_path):
    def leave():
        # Where atexit ends the group, the status is not known yet. Elsewhere a failing worker needs no limit.
        seen = status and not hasattr(multiprocessing.popen_fork, "atexit")
        libcomm._exit.LONGEST_COLLECTIVES_AT_EXIT = timedelta(seconds=PATIENCE if seen else 0.1)
        join(tmp_path, 1)
        dist.all_reduce(torch.ones(1), async_op=True)
        sys.exit(status)

    def stay(rank, size, store):
        (worker := fork.Process(target=leave)).start()
        join(tmp_path, 0)
        with fails("rank 1.* aborted"):
            dist.recv(torch.ones(1), 1)
        worker.join()
        assert worker.exitcode == status

    run(1, stay, init=False)
