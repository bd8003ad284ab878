"""Receives of CPU tensors are as loose as Gloo's."""

import os
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, fails, meet, on_ranks, until
from test_collectives import strided

SHORT = timedelta(seconds=1)


@on_ranks(4)
def test_a_receive_from_any_source_says_where_each_message_came_from(rank, size):
    group = dist.new_group([1, 2, 3])
    for length in [3, 500_000]:
        if rank == 2:
            tensors = [torch.empty(length), strided(torch.empty(length))]
            sources = [dist.recv(tensor, group=group, tag=length) for tensor in tensors]
            assert sorted(sources) == [1, 3]
            assert_same(tensors, [torch.full((length,), float(source)) for source in sources])
        elif rank > 0:
            dist.send(torch.full((length,), float(rank)), 2, group, tag=length)


@on_ranks(2)
def test_the_source_is_known_only_once_the_receive_is_done(rank, size):
    if rank == 0:
        work = dist.irecv(torch.ones(1))
        with fails("until it is done"):
            work._source_rank()
    meet("asked")
    if rank == 1:
        return dist.send(torch.ones(1), 0)
    until(work.is_completed)
    assert work._source_rank() == 1


@on_ranks(2)
def test_a_shorter_message_leaves_the_rest_of_the_tensor_and_a_longer_one_fails(rank, size):
    for length in [0, 3, 500_000]:
        for form, source in [(torch.clone, 0), (strided, 0), (torch.clone, None)]:
            if rank == 0:
                dist.send(torch.ones(length), 1)
            else:
                dist.recv(tensor := form(torch.full((length + 5,), 7.0)), source)
                assert_same(tensor, torch.cat([torch.ones(length), torch.full((5,), 7.0)]))
    if rank == 0:
        dist.send(torch.ones(9), 1)
    else:
        with fails("sent 36 bytes.*up to 8 x float32"):
            dist.recv(torch.ones(8), 0)
    meet("failed")


@on_ranks(2)
def test_a_receive_times_out_only_while_it_is_waited_for(rank, size):
    if rank == 0:
        dist.set_timeout(SHORT)
        works = [dist.irecv(torch.ones(1), 1), dist.irecv(torch.ones(1)), dist.irecv(torch.ones(1), 1)]
        end = time.monotonic() + 2 * SHORT.total_seconds()
        until(lambda: any(work.is_completed() for work in works) or time.monotonic() > end)
    meet("stood")
    if rank == 1:
        for _ in range(2):
            dist.send(torch.ones(1), 0)
    meet("sent")
    if rank == 0:
        assert works[0].wait() and works[1].wait()
        with fails("timed out after 1 s.*rank 1"):
            works[2].wait()
    meet("timed out")


@on_ranks(2, killed=[1])
def test_a_receive_that_nobody_waits_for_still_fails_with_its_peer(rank, size):
    work = dist.irecv(torch.ones(1), 1 - rank)
    meet("posted")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    until(work.is_completed)
    with fails("rank 1"):
        work.wait()


@on_ranks(3)
def test_destroy_cancels_a_receive_and_harms_no_peer(rank, size):
    if rank == 0:
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        works, store = [dist.irecv(torch.ones(1), 1), dist.irecv(torch.ones(1))], dist.group.WORLD.get_group_store()
        dist.destroy_process_group()
        assert backend.group.destroyed
        store.set("destroyed", "")
        for work in works:
            with pytest.raises(dist.DistBackendError):
                work.wait()
    else:
        dist.group.WORLD.get_group_store().wait(["destroyed"])
        (dist.send if rank == 1 else dist.recv)(tensor := torch.tensor(rank), 3 - rank)
        assert tensor == 1
