import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import fails, meet, on_ranks, run, until
from torch.nn.parallel import DistributedDataParallel


def test_a_rank_killed_in_training_is_named_by_the_others_at_once(tmp_path):
    def train(rank, size):
        model = DistributedDataParallel(torch.nn.Linear(64, 64))
        # Its workers are forked, and outlive a rank that is killed.
        batches = torch.utils.data.DataLoader(torch.ones(100, 64), batch_size=4, num_workers=1)
        with pytest.raises(RuntimeError, match="rank 1"):
            for step, batch in enumerate(batches):
                loss = model(batch).sum()
                if rank == 1 and step == 5:
                    (tmp_path / "death").write_text(str(time.monotonic()))
                    os.kill(os.getpid(), signal.SIGKILL)
                loss.backward()
        delay = time.monotonic() - float((tmp_path / "death").read_text())
        with fails("rank 1"):
            dist.barrier()
        return delay

    delays = run(3, train, killed=[1])
    print("seconds from the death to the errors:", delays)
    assert max(delays[0], delays[2]) < 2


@on_ranks(2, killed=[1])
def test_futures_complete_on_failure(rank, size):
    if rank == 1:
        meet("started")
        os.kill(os.getpid(), signal.SIGKILL)
    work = dist.all_reduce(torch.ones(1), async_op=True)
    future = work.get_future()
    meet("started")
    until(future.done)
    for wait in [future.wait, work.wait]:
        with fails("rank 1"):
            wait()


@pytest.mark.parametrize("way", ["new_group", "set_timeout", "barrier", "monitored_barrier", "variable"])
def test_a_timeout_names_the_rank_that_stayed_away(way):
    def body(rank, size):
        short = timedelta(seconds=2)
        os.environ["COMM_TIMEOUT"] = "2s" if way == "variable" else ""
        meet("ready")
        group = dist.new_group(timeout=short if way == "new_group" else None)
        if way == "set_timeout":
            dist.set_timeout(short, group)
        if rank == 0:
            with fails("timed out after 2 s.*rank 1"):
                barrier = dist.monitored_barrier if way == "monitored_barrier" else dist.barrier
                barrier(group, timeout=short if "barrier" in way else None)
        meet("timed out")

    run(2, body)


@on_ranks(2)
def test_a_barrier_s_own_timeout_ends_with_it(rank, size):
    # Rank 0 comes last, so that its barrier has nobody to wait for.
    if rank == 0:
        meet("in the barrier")
        receiving = dist.irecv(torch.ones(1), 1)
        dist.barrier(timeout=timedelta(seconds=2))
        meet("past the barrier")
        receiving.wait()
    else:
        barrier = dist.barrier(async_op=True)
        meet("in the barrier")
        barrier.wait()
        meet("past the barrier")
        time.sleep(3)
        dist.send(torch.ones(1), 0)


@on_ranks(2, init=False)
def test_init_names_the_rank_that_stayed_away(rank, size, store):
    with fails("timed out.*rank 2"):
        dist.init_process_group("libcomm", store=store, rank=rank, world_size=3, timeout=timedelta(seconds=2))
    # What that attempt left in the store misleads nobody.
    store.add("failed", 1)
    until(lambda: store.add("failed", 0) == size)
    dist.distributed_c10d._world.group_count = 0
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size)
    dist.barrier()


@on_ranks(2, init=False)
def test_a_bad_setting_fails_init_on_every_rank(rank, size, store):
    os.environ["COMM_IB_SL"] = "16" if rank == 1 else "0"
    with fails("COMM_IB_SL"):
        dist.init_process_group("libcomm", store=store, rank=rank, world_size=size)


@on_ranks(2)
def test_calls_that_differ_raise(rank, size):
    with fails("1000.*1001|1001.*1000"):
        dist.all_reduce(torch.ones(1000 + rank))


@on_ranks(2)
def test_a_refused_call_is_not_paired_with_the_next(rank, size):
    if rank == 0:
        with fails("share memory"):
            dist.all_reduce(torch.ones(1).expand(4))
    with fails("differs"):
        dist.all_reduce(torch.ones(4))


@on_ranks(2)
def test_abort_ends_the_calls_of_every_rank(rank, size):
    work = dist.irecv(torch.ones(1), 1 - rank)
    meet("posted")
    if rank == 0:
        group = dist.group.WORLD
        dist.distributed_c10d._abort_process_group()
        with fails("has been aborted"):
            group.barrier()
    with fails("rank 0.* aborted"):
        work.wait()


@on_ranks(3, init=False)
def test_a_group_can_be_destroyed_and_made_again_on_one_store(rank, size, store):
    descriptors = set()
    for turn in range(4):
        dist.init_process_group("libcomm", store=store, rank=rank, world_size=size)
        dist.all_reduce(tensor := torch.full((100_000,), turn), group=dist.new_group(), async_op=True)
        dist.destroy_process_group()
        assert tensor[-1] == turn * size
        descriptors.add(len(os.listdir("/proc/self/fd")))
    assert len(descriptors) == 1


@on_ranks(2)
def test_libcomm_works_beside_gloo(rank, size):
    for backend in ["gloo", "cpu:libcomm", "cpu:libcomm,cuda:gloo"]:
        dist.all_reduce(tensor := torch.ones(1), group=dist.new_group(backend=backend))
        assert tensor == size


@on_ranks(2, init=False)
def test_time_for_which_a_rank_was_stopped_counts_towards_neither_init_nor_a_wait(rank, size, store):
    def hold_up(stage):
        """Rank 1 stops rank 0 for longer than its timeout, and comes soon after."""
        if rank == 0:
            store.set(stage, str(os.getpid()))
            return
        waiting = int(store.get(stage))
        time.sleep(0.3)
        os.kill(waiting, signal.SIGSTOP)
        time.sleep(5)
        os.kill(waiting, signal.SIGCONT)
        time.sleep(0.3)

    limit = timedelta(seconds=4)
    hold_up("init")
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, timeout=limit)
    hold_up("wait")
    assert dist.all_reduce(torch.ones(1), async_op=True).wait(limit)
