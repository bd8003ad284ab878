"""How calls on CUDA tensors are ordered on streams, keep their memory, and fail."""

import contextlib
import ctypes
import os
import signal
import time
from datetime import timedelta

import gpu_ddp
import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, fails, meet, on_ranks, run
from test_collectives import check_every_collective, strided
from torch._C._distributed_c10d import WorkResult

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def on_gpu(*values):
    return torch.tensor(values, dtype=torch.float32).cuda()


def connect():
    """The first call on CUDA tensors needs every rank."""
    dist.all_reduce(on_gpu(0))
    torch.cuda.synchronize()


@contextlib.contextmanager
def current_stream_held():
    libc, driver = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
    semaphore = ctypes.create_string_buffer(64)
    assert libc.sem_init(semaphore, 0, 0) == 0
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    assert driver.cuLaunchHostFunc(stream, libc.sem_wait, semaphore) == 0
    try:
        yield
    finally:
        libc.sem_post(semaphore)
        torch.cuda.synchronize()


def before_the_peer(rank, name, body, tensor):
    """Rank 0 makes an allreduce in `body`, which rank 1 matches with `tensor` only when that has returned."""
    result = body() if rank == 0 else None
    meet(name)
    if rank == 1:
        dist.all_reduce(tensor)
    torch.cuda.synchronize()
    return result


@on_ranks(1, 2)
def test_every_collective_takes_cuda_tensors(rank, size):
    def plain(tensor):
        return tensor.cuda()

    def with_gaps(tensor):
        return strided(tensor.cuda())

    def pooled(tensor):
        return libcomm.empty(tensor.shape, device="cuda").copy_(tensor)

    torch.cuda.set_device(rank)
    for shape, form, asynchronous in [
        ((3, 5), plain, False),
        ((2, 2), with_gaps, True),
        ((), with_gaps, False),
        ((0,), plain, False),
        ((300, 1001), pooled, True),
    ]:
        check_every_collective(rank, size, shape, form=form, asynchronous=asynchronous)
    dist.all_reduce(tensor := on_gpu(4), dist._make_nccl_premul_sum(0.5))
    assert tensor.item() == 2 * size


@on_ranks(2)
def test_a_call_follows_the_work_on_the_current_stream(rank, size):
    connect()
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        for asynchronous in [False, True]:
            tensor, fresh = on_gpu(1), on_gpu(10)
            with torch.cuda.stream(stream), current_stream_held():
                tensor.copy_(fresh)
                dist.all_reduce(tensor, async_op=asynchronous)
                time.sleep(0.05)  # for a call that would not wait to run
            assert tensor.item() == 20


@on_ranks(2)
def test_waiting_holds_the_current_stream_and_not_the_host(rank, size):
    connect()
    tensor, copy = strided(on_gpu(1)), on_gpu(0)
    waits = {
        "blocking": lambda work: None,
        "wait": lambda work: work.wait(),
        "block_current_stream": lambda work: work.block_current_stream(),
        "future": lambda work: work.get_future().wait(),
        "callback": lambda work: work.get_future().then(lambda done: copy.copy_(done.value()[0])).wait(),
    }
    for way, wait in waits.items():

        def call(way=way, wait=wait):
            work = dist.all_reduce(tensor, async_op=way != "blocking")
            assert work is None or (work.get_future().done() and not work.is_completed())
            wait(work)
            assert not torch.cuda.current_stream().query(), way
            copy.copy_(tensor)
            return work

        tensor.fill_(1)
        work = before_the_peer(rank, way, call, tensor)
        assert rank == 1 or copy.item() == 2
        assert work is None or work.wait(timedelta(minutes=1))


@on_ranks(2)
def test_a_call_without_elements_is_queued_on_the_default_stream_too(rank, size):
    connect()
    before_the_peer(rank, "queued", lambda: dist.all_reduce(on_gpu()), on_gpu())
    dist.barrier()


@on_ranks(2)
def test_a_work_is_completed_once_its_stream_has_passed_it(rank, size):
    for _ in range(20):
        work = dist.all_reduce(on_gpu(1), async_op=True)
        torch.cuda.synchronize()
        assert work.is_completed()


@on_ranks(2)
def test_the_future_of_a_rank_that_only_sends_holds_the_stream_too(rank, size):
    connect()
    tensor, gathered = on_gpu(rank), [on_gpu(9), on_gpu(9)]
    with current_stream_held():
        future = dist.gather(tensor, gathered if rank == 1 else None, 1, async_op=True).get_future()
        with torch.cuda.stream(other := torch.cuda.Stream()):
            future.wait()
        time.sleep(0.05)
        assert not other.query()
    assert rank == 0 or [entry.item() for entry in gathered] == [0, 1]


@on_ranks(2)
def test_memory_is_reused_only_behind_its_call_and_then_at_once(rank, size):
    def wait_elsewhere(work):
        with torch.cuda.stream(torch.cuda.Stream()):
            work.wait()

    connect()
    for way, wait, reused in [
        ("dropped", lambda work: None, False),
        ("waited for on another stream", wait_elsewhere, False),
        ("waited for", lambda work: work.wait(), True),
    ]:

        def call(wait=wait):
            tensor = on_gpu(3)
            address = tensor.data_ptr()
            wait(dist.all_reduce(tensor, async_op=True))
            del tensor
            return address in [fresh.data_ptr() for fresh in [torch.empty(1, device="cuda") for _ in range(20)]]

        assert before_the_peer(rank, way, call, tensor := on_gpu(4)) in (reused, None), way
        assert rank == 0 or tensor.item() == 7


@on_ranks(2)
def test_a_timed_wait_holds_the_host_and_the_result_comes_unasked(rank, size):
    def call():
        work = dist.all_reduce(tensor, async_op=True)
        with fails("still in flight"):
            work.wait(timedelta(milliseconds=20))
        assert not work.get_future_result().done()
        return work.get_future_result()

    connect()
    tensor = on_gpu(1)
    result = before_the_peer(rank, "waited", call, tensor)
    assert rank == 1 or WorkResult(result.wait()) == WorkResult.SUCCESS
    assert tensor.item() == 2


@on_ranks(2)
def test_a_barrier_and_destroy_wait_for_the_calls_on_the_gpu(rank, size):
    connect()
    tensor = torch.full((100_000,), float(rank)).cuda()
    work = dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    assert work.is_completed()
    if rank == 0:
        dist.send(tensor.fill_(5), 1)
    else:
        time.sleep(2.5)  # longer than a message on the host would get
        dist.recv(tensor, 0)
    dist.destroy_process_group()
    assert_same(tensor.cpu(), torch.full((100_000,), 5.0))


@pytest.mark.parametrize("cause", ["killed", "late"])
def test_a_failure_frees_the_stream_and_is_raised(cause):
    def body(rank, size):
        connect()
        good = dist.all_reduce(tensor := on_gpu(1), async_op=True)
        assert good.wait(timedelta(minutes=1))
        if rank == 0:
            dist.set_timeout(timedelta(seconds=1 if cause == "late" else 100))
            work = dist.all_reduce(tensor, async_op=True)
        meet("called")
        if rank == 1:
            return os.kill(os.getpid(), signal.SIGKILL) if cause == "killed" else meet("failed")
        torch.cuda.synchronize()
        for raises in [work.wait, dist.barrier, lambda: dist.all_reduce(tensor, async_op=True)]:
            with fails("rank 1"):
                raises()
        assert work.is_completed() and good.wait()
        expected = WorkResult.TIMEOUT if cause == "late" else WorkResult.COMM_ERROR
        assert WorkResult(work.get_future_result().wait()) == expected
        return meet("failed") if cause == "late" else None

    run(2, body, killed=[1] * (cause == "killed"))


@on_ranks(2, init=False)
def test_a_bound_group_serves_its_device_and_the_cpu(rank, size, store):
    device = torch.device("cuda", rank)
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, device_id=device)
    tensor = torch.ones(4).to(device)
    for pattern, function, *arguments in [
        (f"this process group uses cuda:{rank}", dist.send, torch.ones(1).to(1 - rank), 1 - rank),
        ("only a CPU tensor can be received from any source", dist.recv, tensor),
        ("on both", dist.all_gather_into_tensor, torch.ones(8), tensor),
        ("not defined on dtype float32", dist.all_reduce, tensor, dist.ReduceOp.BAND),
    ]:
        with fails(pattern):
            function(*arguments)
    for group in [None, dist.split_group(split_ranks=[[0, 1]])]:
        dist.all_reduce(tensor, group=group)
        dist.all_reduce(on_host := torch.ones(4), group=group)
    assert_same(tensor.cpu(), 2 * on_host)


@on_ranks(2)
def test_the_checks_for_a_real_gpu_pass(rank, size):
    gpu_ddp.check_training(rank, torch.device("cuda", 0), width=4)
    gpu_ddp.check_graph(rank, torch.device("cuda", 0))
