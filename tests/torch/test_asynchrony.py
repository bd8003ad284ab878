import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, fails, meet, on_ranks, until
from torch.multiprocessing.reductions import StorageWeakRef

LARGE = 1_000_000


@on_ranks(2)
def test_work_moves_on_without_wait(rank, size):
    tensor = torch.ones(LARGE, 2)[:, 0]
    dist.all_reduce(tensor, async_op=True)
    until(lambda: bool((tensor == 2).all()))


@on_ranks(2)
def test_a_dropped_tensor_lives_until_its_call_is_done_and_no_longer(rank, size):
    for way in ["dropped", "given other memory"]:
        tensor = torch.full((LARGE,), 3.0)
        if rank == 0:
            storage = StorageWeakRef(tensor.untyped_storage())
            dist.all_reduce(tensor, async_op=True)
            if way == "given other memory":
                tensor.set_()
            del tensor
            assert not storage.expired()
            meet(way)
            until(storage.expired)
        else:
            meet(way)
            dist.all_reduce(tensor)
            assert_same(tensor, torch.full((LARGE,), 6.0))


@on_ranks(2)
def test_a_blocked_callback_stalls_no_other_work_or_future(rank, size):
    entered, released = threading.Event(), threading.Event()
    if rank == 1:
        meet("attached")
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    if rank == 0:
        future = future.then(lambda done: entered.set() or (released.wait() and done.value()))
        meet("attached")
        entered.wait()
    dist.all_reduce(tensor := torch.ones(LARGE))
    assert dist.all_reduce(tensor, async_op=True).get_future().wait()[0][0] == 4
    released.set()
    assert future.wait()[0] == 2


@on_ranks(3)
def test_a_callback_may_wait_for_a_collective_of_its_own(rank, size):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()

    future = dist.all_reduce(torch.ones(LARGE), async_op=True).get_future()
    assert future.then(again).then(again).wait()[0][0] == size**3


@on_ranks(2)
def test_many_calls_may_be_in_flight(rank, size):
    works = [dist.all_reduce(torch.full((1 + 97 * call,), call), async_op=True) for call in range(300)]
    for call, work in reversed(list(enumerate(works))):
        assert work.wait() and work.is_completed()
        assert_same(work.get_future().wait()[0], torch.full((1 + 97 * call,), 2 * call))


@on_ranks(2)
def test_the_future_of_a_work_that_is_done_is_done(rank, size):
    for call in range(200):
        work = dist.all_reduce(torch.ones(100_000), async_op=True)
        if call % 2:
            work.get_future()
        if call % 4 < 2:
            work.wait()
        while call % 4 >= 2 and not work.is_completed():
            os.sched_yield()
        assert work.get_future().done()


@on_ranks(1)
def test_a_blocking_call_that_can_finish_starts_no_thread(rank, size):
    threads = os.listdir("/proc/self/task")
    dist.all_reduce(torch.ones(LARGE))
    assert os.listdir("/proc/self/task") == threads


@on_ranks(2)
def test_a_timed_wait_raises_and_the_work_goes_on(rank, size):
    if rank == 1:
        meet("waited")
    work = dist.all_reduce(tensor := torch.ones(1), async_op=True)
    if rank == 0:
        with fails("still in flight"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
        meet("waited")
    work.wait()
    assert tensor == 2


def interrupt_soon():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


@on_ranks(2)
def test_ctrl_c_ends_a_wait_and_leaves_the_group_usable(rank, size):
    tensor = torch.ones(1)
    if rank == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            dist.all_reduce(tensor)
    meet("interrupted")
    if rank == 1:
        dist.all_reduce(tensor)
    dist.barrier()
    assert tensor == 2


@on_ranks(2)
def test_destroy_does_not_wait_for_a_call_that_ctrl_c_ended(rank, size):
    if rank == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            dist.barrier()
        start = time.monotonic()
        dist.destroy_process_group()
        assert time.monotonic() - start < 60
    else:
        with fails("rank 0.* aborted"):
            dist.recv(torch.ones(1), 0)


@on_ranks(2, init=False)
def test_ctrl_c_ends_init(rank, size, store):
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        dist.init_process_group("libcomm", store=store, rank=rank, world_size=size + 1)


@on_ranks(2)
def test_the_profiler_sees_each_call(rank, size):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(5))
    assert [event.input_shapes for event in profile.function_events if event.name == "libcomm:all_reduce"] == [[[5]]]
