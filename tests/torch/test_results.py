"""A work's result, and the flight recorder that PyTorch builds on it."""

import json
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import fails, meet, on_ranks, run, until
from torch._C._distributed_c10d import WorkResult, _dump_fr_trace_json


def recorded():
    entries = json.loads(_dump_fr_trace_json(backend="libcomm"))["entries"]
    return [(entry["profiling_name"], entry["input_sizes"], entry["state"]) for entry in entries]


@on_ranks(2)
def test_a_result_comes_unasked_and_is_there_once_the_work_is_done(rank, size):
    if rank == 1:
        meet("called")
    work = dist.all_reduce(torch.ones(1), async_op=True)
    if rank == 0:
        assert not work.get_future_result().done()
        work.get_future()
        seen = work.get_future_result().then(lambda result: work.wait() and result.value())
        meet("called")
        assert WorkResult(seen.wait()) == WorkResult.SUCCESS
    for _ in range(200):
        work = dist.all_reduce(torch.ones(100_000), async_op=True)
        work.wait()
        assert WorkResult(work.get_future_result().value()) == WorkResult.SUCCESS


@pytest.mark.parametrize("expected", [WorkResult.TIMEOUT, WorkResult.COMM_ERROR], ids=["late", "mismatch"])
def test_a_result_tells_a_timeout_from_another_failure(expected):
    def body(rank, size):
        if expected == WorkResult.TIMEOUT:
            dist.set_timeout(timedelta(seconds=0.2))
        if rank == 0 or expected == WorkResult.COMM_ERROR:
            work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
            assert WorkResult(work.get_future_result().wait()) == expected
            with fails("allreduce"):
                work.wait()
            assert recorded() == [("libcomm:all_reduce", [[1 + rank]], "scheduled")]
        meet("failed")

    run(2, body)


@on_ranks(2)
def test_the_flight_recorder_shows_which_calls_have_completed(rank, size):
    dist.all_reduce(torch.ones(2, 3))
    first = ("libcomm:all_reduce", [[2, 3]], "completed")
    if rank == 0:
        dist.all_reduce(torch.ones(5), async_op=True)
        until(lambda: recorded() == [first, ("libcomm:all_reduce", [[5]], "scheduled")])
    meet("seen in flight")
    if rank == 1:
        dist.all_reduce(torch.ones(5))
    until(lambda: recorded() == [first, ("libcomm:all_reduce", [[5]], "completed")])
