"""Calls that torch.cuda.graph captures."""

import os
import signal
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import fails, meet, on_ranks
from test_collectives import strided
from test_streams import connect, on_gpu

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@on_ranks(2)
def test_every_way_of_calling_and_waiting_is_replayed(rank, size):
    connect()
    tensor, gathered, received = on_gpu(0), [strided(on_gpu(0)), on_gpu(0)], on_gpu(0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_gather(gathered, tensor, async_op=True).get_future().wait()
        batch = [dist.P2POp(dist.irecv, received, 1 - rank), dist.P2POp(dist.isend, gathered[rank], 1 - rank)]
        for work in dist.batch_isend_irecv(batch):
            work.wait(timedelta(seconds=1))
            assert work.is_completed()
        dist.all_reduce(total := received.clone())
    assert work.wait() and work.is_completed() and received.item() == 0
    for step in range(3):
        tensor.fill_(10 * step + rank)
        graph.replay()
        dist.all_reduce(tensor, async_op=True).wait()
        assert [entry.item() for entry in gathered] == [10 * step, 10 * step + 1]
        assert received.item() == 10 * step + 1 - rank
        assert total.item() == tensor.item() == 20 * step + 1


@on_ranks(2)
def test_a_graph_reuses_the_memory_of_calls_that_were_waited_for(rank, size):
    connect()
    tensor, addresses = on_gpu(1), set()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for layer in range(6):
            addresses.add((temporary := tensor.clone()).data_ptr())
            if work := dist.all_reduce(temporary, async_op=layer % 2 == 1):
                work.wait()
            tensor.copy_(temporary)
            del temporary, work
    graph.replay()
    assert (len(addresses), tensor.item()) == (1, 2**6)


@on_ranks(2)
def test_what_cannot_be_captured_raises_and_leaves_the_capture_whole(rank, size):
    connect()
    tensor, copy, unused = on_gpu(1), on_gpu(0), dist.new_group()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with fails("barrier.* cannot be captured"):
            dist.barrier()
        with fails("device_id"):
            dist.all_reduce(tensor, group=unused)
        with fails("not defined on dtype float32"):
            dist.all_reduce(tensor, dist.ReduceOp.BAND, async_op=True)
        dist.all_reduce(copy.copy_(tensor))
    graph.replay()
    assert copy.item() == size


@on_ranks(2, killed=[1])
def test_a_replay_that_fails_frees_the_stream_and_is_raised_next(rank, size):
    connect()
    tensor = on_gpu(1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(tensor)
    meet("captured")
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    graph.replay()
    assert tensor.cpu().isnan()
    for raises in [dist.barrier, lambda: dist.all_reduce(tensor)]:
        with fails("rank 1"):
            raises()
