"""Groups that lose ranks and gain them: shrink_group, and libcomm's own shrink, grow and join."""

import contextlib
import os
import signal
import threading
import time
from datetime import timedelta

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, die, fails, meet, on_ranks, over_tcp, run, until, wait_for_all
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT
from torch.nn.parallel import DistributedDataParallel

SHORT = timedelta(seconds=0.3)


def ctrl_c():
    """Expects the block to be ended by one, which comes in a moment."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    return pytest.raises(KeyboardInterrupt)


def gathered(mine, group=None):
    everyone = [torch.tensor(0) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, torch.tensor(mine), group)
    return [int(value) for value in everyone]


def is_stopped(pid):
    with open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] == "T"


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT])
@pytest.mark.parametrize("fate", ["alive", "frozen", "dead"])
@pytest.mark.parametrize("members", [None, [1, 2, 3]], ids=["default", "subgroup"])
def test_shrink_group_waits_for_no_excluded_rank(members, fate, flags):
    ranks = members or [0, 1, 2]
    victim, *staying = ranks

    def body(rank, size):
        store = dist.group.WORLD.get_group_store()
        group = dist.new_group(members) if members else None
        pid = gathered(os.getpid())[victim]
        if rank in ranks:
            dist.broadcast(torch.ones(1), staying[0], group)  # after which a plain destroy would ask every rank
        meet("ready")
        if rank == victim and fate != "alive":
            os.kill(pid, signal.SIGSTOP if fate == "frozen" else signal.SIGKILL)
        if rank in staying:
            until(lambda: fate != "frozen" or is_stopped(pid))
            smaller = dist.shrink_group([0], group, flags)
            assert gathered(rank, smaller) == staying
            assert libcomm.get_parent_ranks(smaller) == [1, 2]
            assert dist.get_process_group_ranks(smaller) == (staying if members else [0, 1])
            assert (smaller is dist.group.WORLD, dist.get_backend(smaller)) == (not members, "libcomm")
            dist.broadcast(tensor := torch.tensor(rank), dist.get_global_rank(smaller, 1), smaller)
            assert tensor == staying[1]
            store.add("done", 1)
        until(lambda: store.add("done", 0) == 2)
        if rank == staying[0] and fate == "frozen":
            os.kill(pid, signal.SIGKILL)

    run(ranks[-1] + 1, body, killed=[] if fate == "alive" else [victim])


@on_ranks(3)
def test_shrink_abort_ends_the_calls_that_wait_for_an_excluded_rank(rank, size):
    store = dist.group.WORLD.get_group_store()
    if rank == 2:
        return store.wait(["done"])
    work = dist.all_reduce(torch.ones(1), async_op=True)
    dist.shrink_group([2], shrink_flags=SHRINK_ABORT)
    with fails("aborted"):
        work.wait()
    assert gathered(rank) == [0, 1]
    store.set("done", "")


@on_ranks(3)
def test_a_default_shrink_lets_the_calls_in_flight_finish(rank, size):
    work = dist.all_reduce(tensor := torch.ones(1 << 20), async_op=True)
    if rank != 2:
        dist.shrink_group([2])
    work.wait()
    assert_same(tensor, torch.full_like(tensor, 3))


@on_ranks(3)
def test_a_default_shrink_lets_those_of_other_groups_finish_too(rank, size):
    store, pair = dist.group.WORLD.get_group_store(), dist.new_group([0, 2])
    if rank == 2:
        store.wait(["shrunk"])
        time.sleep(1)  # longer than a revoke waits for calls in flight
    if rank != 1:
        work = dist.all_reduce(tensor := torch.ones(1), group=pair, async_op=True)
    if rank != 2:
        dist.shrink_group([2])
        store.set("shrunk", "")
    if rank != 1:
        work.wait()
        assert tensor == 2


@pytest.mark.parametrize(
    "shrink",
    [lambda: dist.shrink_group([2], shrink_flags=SHRINK_ABORT), libcomm.shrink_process_group],
    ids=["named", "agreed"],
)
def test_a_shrink_frees_the_ranks_that_wait_in_other_groups(shrink):
    def body(rank, size):
        row, column = dist.new_group([0, 1]), dist.new_group([1, 2])
        meet("made")
        if rank == 2:
            die()
        with fails("rank 2 .* is lost" if rank == 1 else "rank 1"):
            dist.barrier(column if rank == 1 else row)
        shrink()
        assert gathered(rank) == [0, 1]

    run(3, body, killed=[2])


@on_ranks(3)
def test_a_shrink_that_a_rank_does_not_come_to_names_it_and_leaves_the_group_whole(rank, size):
    if rank == 0:
        with fails("rank 1"):
            dist.shrink_group([2], pg_options=torch._C._distributed_c10d.Backend.Options("", SHORT))
    meet("timed out")
    assert gathered(rank) == [0, 1, 2]


@on_ranks(3)
def test_ctrl_c_ends_a_shrink(rank, size):
    if rank == 0:
        with ctrl_c():
            dist.shrink_group([2])
    meet("interrupted")


@pytest.mark.parametrize(
    "shrink", [lambda: dist.shrink_group([0]), libcomm.shrink_process_group], ids=["named", "agreed"]
)
def test_ddp_and_new_groups_outlive_the_rank_that_held_the_store(shrink):
    def body(rank, size, store):
        dist.init_process_group("libcomm", store=over_tcp(store, rank), rank=rank, world_size=size)
        for victim in (0, 1):
            earlier = dist.new_group()
            with fails("is lost"):
                dist.barrier()
                if rank == victim:
                    die()
                dist.barrier()
            assert libcomm.is_broken()
            shrink()
            assert not libcomm.is_broken()
            with fails("destroyed"):
                earlier.barrier()
        assert (dist.get_rank(), dist.get_process_group_ranks(None)) == (rank - 2, [0, 1, 2])
        pair = dist.new_group([0, 2])
        assert rank == 3 or gathered(rank, pair) == [2, 4]
        dist.group.WORLD.get_group_store().clone()  # as the split does in older releases
        assert rank == 4 or gathered(rank, dist.group.WORLD.split_group([0, 1])) == [2, 3]
        model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
        model(torch.tensor([3.0 * rank])).backward()
        assert model.module.weight.grad == 9
        assert model._get_ddp_logging_data()["backend_name"] != "gloo"

    run(5, body, init=False, killed=[0, 1])


@on_ranks(3, init=False, killed=[2])
def test_a_group_that_is_made_after_a_shrink_waits_for_no_rank_that_will_not_come(rank, size, store):
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size)
    libcomm.shrink_process_group()
    for waiting, absent in ((1, 2), (2, 1)):
        ranks = [1, 2] if rank == waiting else [0]  # the others count a group too, which keeps later names alike
        with fails(rf"rank {absent} \[.* did not come") if rank == waiting else contextlib.nullcontext():
            dist.new_group(ranks, timeout=SHORT)
    assert gathered(rank, dist.new_group()) == [0, 1, 2]
    wait_for_all(store, "whole", size)
    if rank == 2:
        die()
    with fails("rank 2 .* is lost"):
        dist.new_group([0, 1] if rank == 0 else [1, 2])
    libcomm.shrink_process_group()
    assert gathered(rank) == [0, 1]


@pytest.mark.parametrize("setting", ["debug wrapper", "in Gloo's place"])
def test_a_job_loses_its_store_and_grows_back_under(setting, tmp_path, monkeypatch):
    monkeypatch.setenv("COMM_JOB_FILE", str(tmp_path / "job"))
    in_gloos_place = setting == "in Gloo's place"
    if in_gloos_place and not hasattr(dist.distributed_c10d, "_create_gloo_process_group"):
        pytest.skip("this torch lets no backend take Gloo's place")

    def body(rank, size, store):
        libcomm.set_torch_default() if in_gloos_place else dist.set_debug_level(dist.DebugLevel.DETAIL)
        if rank == 2:
            store.wait(["shrunk"])
            libcomm.join_process_group()
        else:
            name = "cpu:gloo" if in_gloos_place else "libcomm"
            dist.init_process_group(name, store=over_tcp(store, rank), rank=rank, world_size=2)
            wait_for_all(store, "made", 2)
            if rank == 0:
                die()
            until(libcomm.is_broken)
            dist.shrink_group([0])
            store.set("shrunk", "")
            libcomm.grow_process_group(1)
        assert gathered(rank) == gathered(rank, dist.new_group()) == [1, 2]

    run(3, body, init=False, killed=[0])


@on_ranks(4, killed=[2, 3])
def test_the_survivors_of_a_subgroup_keep_their_global_ranks(rank, size):
    group = dist.new_group([1, 2, 3])
    meet("made")
    if rank == 2:
        die()
    if rank in (1, 3):
        group = libcomm.shrink_process_group(group)
        assert (dist.get_process_group_ranks(group), libcomm.get_parent_ranks(group)) == ([1, 3], [0, 2])
        with fails(r"process group 1 of global ranks 1, 3.*rank 3 \[1 in the group\].* is lost"):
            dist.barrier(group)
            if rank == 3:
                die()
            dist.barrier(group)


def test_a_newcomer_is_a_rank_like_any_other(tmp_path, monkeypatch):
    monkeypatch.setenv("COMM_JOB_FILE", str(tmp_path / "job"))

    def body(rank, size, store):
        if rank == 2:
            store.wait(["looked"])
            libcomm.join_process_group(os.environ.pop("COMM_JOB_FILE"))
        else:
            dist.init_process_group("libcomm", store=store, rank=rank, world_size=2)
            world, earlier = dist.group.WORLD, dist.new_group()
            assert libcomm.grow_process_group() == 0
            assert dist.group.WORLD is world and gathered(rank, earlier) == [0, 1]
            with pytest.raises(ValueError, match="has a default group already"):
                libcomm.join_process_group()
            store.set("looked", "")
            assert libcomm.grow_process_group(1) == 1
        assert (dist.get_rank(), gathered(rank), libcomm.get_parent_ranks()) == (rank, [0, 1, 2], [0, 1, None])
        pair = dist.new_group([1, 2])
        assert rank == 0 or gathered(rank, pair) == [1, 2]
        assert gathered(rank, init_device_mesh("cpu", (1, 3)).get_group(1)) == [0, 1, 2]
        dist.new_group([0, 1])
        dist.barrier()
        assert (tmp_path / "job").read_text().count("\nmember ") == 3

    run(3, body, init=False)


def test_a_grow_or_join_that_fails_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("COMM_JOB_FILE", str(tmp_path / "job"))

    def body(rank, size, store):
        if rank == 1:
            with fails("test_recovery.py"):
                libcomm.join_process_group(__file__)
            store.wait(["timed out"])
            with ctrl_c():
                libcomm.join_process_group()
            assert not dist.is_initialized()
            return store.set("interrupted", "")
        dist.init_process_group("libcomm", store=store, rank=0, world_size=1, timeout=SHORT)
        with fails("0 of 1 newcomers"):
            libcomm.grow_process_group(1)
        store.set("timed out", "")
        until(lambda: store.check(["interrupted"]))
        assert gathered(7) == [7]

    run(2, body, init=False)


@on_ranks(1, init=False)
def test_a_grow_is_refused_for_a_group_that_has_another_backend_too(rank, size, store):
    dist.init_process_group("cpu:gloo,cuda:libcomm", store=store, rank=rank, world_size=size)
    with pytest.raises(ValueError, match=r"a newcomer could not join \(cpu:gloo,cuda:libcomm\)"):
        libcomm.grow_process_group()


@on_ranks(2)
def test_a_shrink_is_refused_for_a_group_that_libcomm_cannot_replace(rank, size):
    with pytest.raises(ValueError, match="backend is gloo, not libcomm"):
        libcomm.shrink_process_group(dist.new_group(backend="gloo"))
    with pytest.raises(ValueError, match="no process group that this rank is in"):
        libcomm.shrink_process_group(dist.GroupMember.NON_GROUP_MEMBER)
    unlisted = libcomm.process_group_from_store(dist.group.WORLD.get_group_store(), rank, size)
    for shrink in (libcomm.shrink_process_group, lambda group: dist.shrink_group([1 - rank], group, SHRINK_ABORT)):
        with pytest.raises(ValueError, match="made from a store"):
            shrink(unlisted)
    assert gathered(rank) == [0, 1]
