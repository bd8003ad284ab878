import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import fails, meet, on_ranks, run, until

SLOW = 0.3  # seconds, and far longer than a wait takes to be noticed


def attach(rank, *callbacks):
    """Starts a collective for each callback, and waits for all. Rank 0 queues its callbacks, and rank 1 calls them."""
    if rank == 1:
        meet("attached")
    futures = [dist.all_reduce(torch.ones(1), async_op=True).get_future() for _ in callbacks]
    if rank == 1:
        return [callback(future.wait()) for future, callback in zip(futures, callbacks, strict=True)]
    chained = [future.then(callback) for future, callback in zip(futures, callbacks, strict=True)]
    meet("attached")
    return torch.futures.wait_all(chained)


def sleep():
    time.sleep(SLOW)


def compute():
    end = time.monotonic() + SLOW
    while time.monotonic() < end:
        pass


def compete_for_the_gil():
    sys.setswitchinterval(SLOW / 3)
    rival = threading.Thread(target=lambda: compute() or compute())
    rival.start()
    compute()


@pytest.mark.parametrize("dawdle", [sleep, compute, compete_for_the_gil])
def test_a_callback_that_is_slow_on_one_rank_does_not_change_the_order_of_collectives(dawdle):
    def body(rank, size):
        tensors = [torch.full((1,), value) for value in (1, 10, 100)]
        works = []

        def first(_):
            works.append(dist.all_reduce(tensors[0], async_op=True))
            if rank == 0:
                dawdle()
            works.append(dist.all_reduce(tensors[1], async_op=True))

        def second(_):
            works.append(dist.all_reduce(tensors[2], async_op=True))

        attach(rank, first, second)
        for work in works:
            work.wait()
        assert [tensor.item() for tensor in tensors] == [2, 20, 200]

    run(2, body)


@on_ranks(2)
def test_a_callback_may_wait_for_a_later_one(rank, size):
    released = threading.Event()
    if rank == 1:
        released.set()
    attach(rank, lambda _: released.wait(), lambda _: released.set())


def start_on_rank_0(rank, callback):
    """Returns once the callback has begun."""
    entered = threading.Event()
    if rank == 1:
        meet("attached")
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    if rank == 0:
        future.then(lambda _: entered.set() or callback())
        meet("attached")
        entered.wait()


@on_ranks(2)
def test_a_wait_behind_a_slow_callback_keeps_its_timeout(rank, size):
    released = threading.Event()
    start_on_rank_0(rank, lambda: until(released.is_set))
    dist.all_reduce(torch.ones(1))  # which has no future, and so is not held up
    if rank == 1:
        meet("asked")
    work = dist.all_reduce(torch.ones(1), async_op=True)
    if rank == 0:
        work.get_future()
        meet("asked")
        with fails("timeout of wait"):
            work.wait(timedelta(seconds=SLOW))
    released.set()
    work.wait()


@on_ranks(2)
def test_a_callback_that_never_returns_holds_up_neither_destroy_nor_exit(rank, size):
    from libcomm import _exit

    _exit.LONGEST_CALLBACK_AT_EXIT = timedelta(seconds=SLOW)
    start_on_rank_0(rank, threading.Event().wait)


def test_exit_waits_for_a_callback_that_outlasts_destroy(tmp_path):
    def body(rank, size):
        def outlast():
            until(lambda: not dist.is_initialized())
            sleep()
            (tmp_path / "finished").touch()

        start_on_rank_0(rank, outlast)

    run(2, body)
    assert (tmp_path / "finished").exists()


@on_ranks(2)
def test_a_callback_may_destroy_its_group(rank, size):
    attach(rank, lambda _: dist.destroy_process_group())
