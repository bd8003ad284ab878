"""Making, breaking and ending communicators."""

import os
import re
import signal
import socket
from datetime import timedelta
from pathlib import Path

import libcomm
import numpy as np
import pytest
from jobs import PATIENCE, fork, interrupted, job, python, refused, run_job, run_ranks

HEADER = (Path(__file__).parents[2] / "include/comm/comm.h").read_text()


def total(comm):
    comm.allreduce(ones := np.ones(1))
    return ones[0]


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def test_ranks_meet_through_a_launcher_s_variables():
    root = free_address()

    def main(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        comm = libcomm.Communicator(root=root, transports=["tcp"], timeout=timedelta(minutes=2))
        assert (comm.rank, comm.size, comm.device, total(comm)) == (rank, 2, None, 2)
        assert (comm.transport(1 - rank), comm.host(0), comm.device_tier(0)) == ("tcp", socket.gethostname(), "none")
        assert comm.algorithm and comm.counters(1 - rank).bytes_sent == 8
        assert repr(comm) == f"<libcomm.Communicator, rank {rank} of 2>"
        with refused("is 2"):
            comm.transport(2)

    assert run_ranks(2, main) == [0, 0]


def test_ranks_meet_through_the_caller_s_allgather():
    ends = fork.Pipe()

    def main(rank):
        def allgather(mine):
            ends[rank].send(mine)
            return [mine, ends[rank].recv()][:: -1 if rank else 1]

        assert total(libcomm.Communicator.from_allgather(allgather, rank, 2, socket_ifname="lo")) == 2
        with pytest.raises(ZeroDivisionError):
            libcomm.Communicator.from_allgather(lambda mine: 1 / 0, 0, 1)
        with refused("allgather gave 1 bytes"):
            libcomm.Communicator.from_allgather(lambda mine: [b"?"], 0, 1)

    assert run_ranks(2, main) == [0, 0]


def test_the_settings_are_those_of_the_header():
    with refused("timout is no setting") as refusal:
        libcomm.Communicator(timout=3)
    members = re.findall(r"const char\* (\w+); +/\* COMM_", HEADER)
    assert set(str(refusal.value).partition("they are ")[2].split(", ")) == {"device", *members}
    for words, settings in {"COMM_IB_SL": {"ib_sl": 16}, "null": {"name": "a\0"}, "ordinal": {"device": "gpu"}}.items():
        with refused(words):
            libcomm.Communicator(**settings)


def test_each_status_of_the_header_has_its_class():
    statuses = re.findall(r"^ +COMM_ERR_(\w+)", HEADER, re.MULTILINE)
    names = {number: status.title().replace("_", "") + "Error" for number, status in enumerate(statuses, 1)}
    assert {number: getattr(libcomm, name) for number, name in names.items()} == libcomm._errors.BY_STATUS


@job(3)
def test_a_split_orders_its_ranks_by_key(comm):
    part = comm.split(None if comm.rank == 1 else 0, -comm.rank, name="ends")
    if comm.rank == 1:
        assert part is None
        return
    with part:
        assert ([part.parent_rank(rank) for rank in range(2)], total(part)) == ([2, 0], 2)
    assert part.closed
    with refused("closed"):
        part.barrier()


@job(3, killed=[1])
def test_survivors_go_on_after_a_shrink(comm):
    if comm.rank == 1:
        comm.barrier()
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(libcomm.PeerLostError, match="rank 1"):
        comm.barrier()
        total(comm)
    with pytest.raises(libcomm.PeerLostError):
        comm.check()
    with comm.shrink() as survivors:
        assert (survivors.parent_rank(1), total(survivors)) == (2, 2)
        assert survivors.parent_completed in (0, 1)


@job(3)
def test_a_shrink_that_names_ranks_leaves_the_parent_whole(comm):
    if comm.rank != 0:
        assert total(comm.shrink(exclude=[0])) == 2
    assert total(comm) == 3


def test_a_newcomer_replaces_a_killed_rank_0(tmp_path):
    settings = {"job_file": tmp_path / "job", "socket_ifname": "lo", "timeout": PATIENCE / 2}
    id, shrunk = libcomm.unique_id(socket_ifname="lo"), fork.Event()

    def main(rank):
        if rank == 3:
            shrunk.wait()
            grown = libcomm.Communicator.join(**settings)
        else:
            comm = libcomm.Communicator.from_unique_id(id, rank, 3, **settings)
            if rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            with comm, comm.shrink() as survivors:
                shrunk.set()
                grown = survivors.grow(1)
        with grown:
            assert (grown.rank, total(grown)) == (rank - 1, 3)
            assert [grown.parent_rank(peer) for peer in range(3)] == [0, 1, None]
            with refused("rank is 3"):
                grown.parent_rank(3)

    assert run_ranks(4, main) == [-signal.SIGKILL, 0, 0, 0]


def test_a_grow_that_nobody_comes_to_leaves_the_communicator_whole(tmp_path):
    with libcomm.Communicator(job_file=tmp_path / "job", socket_ifname="lo") as comm:
        with comm.grow() as same:
            assert same.size == 1
        with pytest.raises(libcomm.TimeoutError, match="0 of 1 newcomers"):
            comm.grow(1, timeout=0.1)
        with refused("newcomers is 1.5"):
            comm.grow(1.5)
        with refused("not split, shrunk or grown"):
            comm.parent_rank(0)
        assert total(comm) == 1


def test_ctrl_c_ends_a_join_and_a_grow(tmp_path):
    settings = {"job_file": tmp_path / "job", "socket_ifname": "lo"}

    def main(rank):
        with refused("job_file|JOB_FILE"):
            libcomm.Communicator.join()
        comm = libcomm.Communicator(**settings)
        with interrupted():
            libcomm.Communicator.join(**settings)
        with interrupted():
            comm.grow(2)
        with pytest.raises(libcomm.AbortedError):
            comm.check()

    assert run_ranks(1, main) == [0]


@job(2)
def test_a_timeout_names_the_late_rank(comm):
    comm.barrier()
    with pytest.raises(TimeoutError, match="rank 1"):
        while comm.rank == 1:
            comm.check()
        comm.set_timeout(0.2)
        comm.barrier()


@job(2)
def test_close_raises_a_failure_that_nothing_else_has(comm):
    with libcomm.group(wait=False):
        comm.allreduce(np.ones(1 + comm.rank))
    with pytest.raises(libcomm.MismatchError):
        comm.close()


@job(2)
def test_an_exception_in_a_with_block_frees_the_peers(comm):
    if comm.rank == 0:
        with pytest.raises(KeyError), comm:
            raise KeyError
    else:
        with pytest.raises(libcomm.AbortedError, match="rank 0"):
            comm.barrier()


@pytest.mark.parametrize("wait", ["call", "split", "close"])
def test_after_ctrl_c_the_peers_are_not_left_waiting(wait):
    def body(comm):
        if comm.rank == 1:
            with pytest.raises(libcomm.AbortedError, match="rank 0"):
                comm.recv(bytearray(1), 0)
            return
        with interrupted():
            if wait == "split":
                comm.split(0)
            with libcomm.group(wait=wait == "call"):
                comm.barrier()
            comm.close()
        comm.close()

    run_job(2, body)


def test_ctrl_c_ends_an_init():
    def main(rank):
        id = libcomm.unique_id(socket_ifname="lo")
        with interrupted():
            libcomm.Communicator.from_unique_id(id, 0, 2, socket_ifname="lo")
        os.environ.update(RANK="0", WORLD_SIZE="2")
        with interrupted():
            libcomm.Communicator(root=free_address(), socket_ifname="lo")

    assert run_ranks(1, main) == [0]


@job(2)
def test_a_forked_child_leaves_its_parent_s_communicator_alone(comm):
    def child(rank):
        with refused("fork"):
            comm.barrier()
        comm.close()

    assert run_ranks(1, child) == [0]
    assert total(comm) == 2


def test_interpreters_exit_cleanly_with_calls_callbacks_and_daemon_threads_in_flight():
    result = python("""
        import array, os, threading, time, libcomm
        id = libcomm.unique_id(socket_ifname="lo")
        rank = int(os.fork() == 0)
        comm = libcomm.Communicator.from_unique_id(id, rank, 2, socket_ifname="lo")
        alone = comm.split(rank)
        def keep_calling():
            while True:
                try:
                    alone.barrier()
                except libcomm.ArgumentError:
                    libcomm.allocate(1)
        threading.Thread(target=keep_calling, daemon=True).start()
        time.sleep(0.2 * rank)
        with libcomm.group(wait=False) as request:
            comm.allreduce(values := array.array("i", [1] * 100_000))
        request.on_done(lambda error: os.write(1, b"%d" % values[-1]))
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "22", "")
