"""Groups whose ranks change by the caller's word: those made from a store, and PyTorch's reconfigurable ones."""

import os
import threading
from datetime import timedelta

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import die, fails, heap_bytes, on_ranks, over_tcp, run, wait_for_all

SHORT = timedelta(seconds=0.3)
reconfigurable = pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this torch cannot reconfigure a group")


def gathered(mine, group):
    everyone = [torch.tensor(0) for _ in range(group.size())]
    group.allgather([everyone], [torch.tensor(mine)]).wait()
    return [int(value) for value in everyone]


def handles_of_all(store, rank, size):
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, enable_reconfigure=True)
    store.set(f"handle {rank}", dist._get_reconfigure_handle())
    return [store.get(f"handle {peer}").decode() for peer in range(size)]


@pytest.mark.parametrize("way", ["dropped", "aborted", pytest.param("reconfigured", marks=reconfigurable)])
def test_groups_of_ever_other_ranks_leave_nothing_behind(way, monkeypatch):
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "0")  # PyTorch's flight recorder keeps its last calls
    quorums = [[0, 1, 2], [2, 0], [1], [1, 2], [2, 1, 0]]
    laps = int(os.environ.get("GROUP_CYCLES", "40")) // len(quorums)

    def body(rank, size, file_store):
        store = over_tcp(file_store, rank)
        handles = handles_of_all(store, rank, size) if way == "reconfigured" else []
        uuids = iter(range(1 << 30))

        def group_of(uuid, quorum):
            if way != "reconfigured":
                prefixed = dist.PrefixStore(f"quorum/{uuid}", store)
                return libcomm.process_group_from_store(prefixed, quorum.index(rank), len(quorum))
            dist._reconfigure(uuid, [handles[member] for member in quorum]).wait()
            return dist.group.WORLD

        def held_after(count, name):
            for quorum, uuid in zip(quorums * count, uuids, strict=False):
                if rank in quorum:
                    group = group_of(uuid, quorum)
                    assert (group.rank(), gathered(rank, group)) == (quorum.index(rank), quorum)
                    if way == "aborted":
                        wait_for_all(file_store, f"gathered {uuid}", len(quorum))
                        group.abort()
            wait_for_all(file_store, f"{name} gathered", size)
            if way == "reconfigured":
                group.abort()  # since an open group has threads or not, as its calls went
            del group
            wait_for_all(file_store, f"{name} begun", size)
            held = heap_bytes(), store.num_keys(), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))
            wait_for_all(file_store, f"{name} ended", size)
            return held

        before, after = held_after(2, "before"), held_after(laps, "after")
        assert after[1:] == before[1:]
        assert after[0] - before[0] < (40 << 10) + 1000 * laps  # the file store keeps this test's keys

    run(3, body, init=False)


@on_ranks(2, init=False)
def test_a_group_from_a_store_times_out_and_is_aborted_by_another_thread(rank, size, store):
    if rank == 0:
        with fails("process group replicas: .*rank 1 did not come"):
            libcomm.process_group_from_store(store, 0, 2, timeout=SHORT, name="replicas")
    wait_for_all(store, "timed out", size)
    group = libcomm.process_group_from_store(store, rank, size)
    assert not dist.is_initialized()
    dist.all_reduce(tensor := torch.ones(1), group=group)
    assert tensor == 2
    wait_for_all(store, "summed", size)
    if rank == 0:
        work = group.allreduce([tensor])
        threading.Timer(0.1, group.abort).start()
        with fails("aborted"):
            work.wait()
    wait_for_all(store, "aborted", size)


@pytest.mark.parametrize(("rank", "size"), [(-1, 2), (2, 2), (0, 0), (0, 1 << 40)])
def test_a_group_from_a_store_needs_a_rank_that_exists(rank, size):
    with pytest.raises(ValueError, match=f"there is no rank {rank} of {size}"):
        libcomm.process_group_from_store(dist.HashStore(), rank, size)


@reconfigurable
@on_ranks(3, init=False, killed=[0])
def test_a_reconfigure_mends_a_group_that_a_death_has_broken(rank, size, store):
    handles = handles_of_all(store, rank, size)
    with fails("has no ranks until a reconfigure"):
        dist.barrier()
    dist._reconfigure(1, set(handles)).wait()
    assert dist.get_rank() == rank
    with fails("rank 0.* is lost"):
        dist.barrier()
        if rank == 0:
            die()
        dist.barrier()
    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    assert backend.get_error().name == "COMM_ERROR"
    dist._reconfigure(2, [handles[2], handles[1]]).wait()
    assert (backend.get_error().name, dist.get_rank(), dist.get_world_size()) == ("SUCCESS", 2 - rank, 2)
    assert gathered(rank, dist.group.WORLD) == gathered(rank, dist.new_group()) == [2, 1]


@reconfigurable
@on_ranks(2, init=False)
def test_a_reconfigure_that_fails_can_be_followed_by_another(rank, size, store):
    handles = handles_of_all(store, rank, size)
    if rank == 0:
        with fails("rank 1 did not come"):
            dist._reconfigure(1, handles, timeout=SHORT)
        threading.Timer(0.2, dist.group.WORLD.abort).start()
        with fails("aborted"):
            dist._reconfigure(2, handles)
    dist._reconfigure(3, handles).wait()
    with fails("is not among those given"):
        dist._reconfigure(4, [handles[1 - rank]])
    with fails("is given twice"):
        dist._reconfigure(5, handles * 2)
    assert gathered(rank, dist.group.WORLD) == [0, 1]


@reconfigurable
@on_ranks(3, init=False)
def test_ranks_that_are_given_one_uuid_but_different_handles_do_not_meet(rank, size, store):
    handles = handles_of_all(store, rank, size)
    if rank != 1:
        with fails("did not come"):
            dist._reconfigure(1, [handles[0], handles[1]] if rank == 0 else [handles[1], handles[2]], timeout=SHORT)


@reconfigurable
@on_ranks(1)
def test_a_plain_group_says_how_to_make_one_that_can_be_reconfigured(rank, size):
    assert not dist._supports_reconfigure()
    with fails("enable_reconfigure=True"):
        dist._reconfigure(1, ["any"])
