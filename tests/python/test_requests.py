"""Groups, recordings, threads and Ctrl-C."""

import asyncio
import queue
import threading
import weakref

import libcomm
import numpy as np
import pytest
from jobs import interrupted, job, refused

LARGE = 1 << 18  # elements, too many to be sent before their receive


def tell(comm, peer):
    comm.send(b"", peer, tag=99)


def hear(comm, peer):
    comm.recv(bytearray(), peer, tag=99)


@job(3)
def test_a_group_s_calls_progress_together(comm):
    with libcomm.group() as outer:
        comm.send(np.full(LARGE, comm.rank), (comm.rank + 1) % 3)
        with libcomm.group() as inner:
            comm.recv(result := np.empty(LARGE, int), (comm.rank - 1) % 3)
        with refused("only when its outermost group ends"):
            inner.wait()
        with refused("split cannot be part of a group"):
            comm.split(0)
    assert inner is outer and outer.test()
    assert (result == (comm.rank - 1) % 3).all()


@job(2)
def test_a_request_goes_on_in_the_background_and_keeps_its_arrays(comm):
    if comm.rank == 1:
        hear(comm, 0)
        comm.allreduce(np.ones(LARGE), result := np.empty(LARGE))
        assert (result == 3).all()
        return
    send, done = np.full(LARGE, 2.0), queue.SimpleQueue()
    with libcomm.group(wait=False) as request:
        comm.allreduce(send, np.empty(LARGE))
    assert not request.test() and not request.wait(0.06)
    request.on_done(done.put)
    alive = weakref.ref(send)
    del send, request
    assert alive() is not None
    tell(comm, 1)
    assert done.get() is None
    assert alive() is None


@job(1)
def test_forgotten_requests_let_go_of_their_arrays_and_close_cancels_a_standing_receive(comm):
    with libcomm.group(wait=False) as standing:
        comm.recv(bytearray(1), tag=5, standing=True)
    with libcomm.group(wait=False):
        comm.recv(result := np.zeros(1), 0)
    alive = weakref.ref(result)
    del result
    comm.send(np.ones(1), 0)
    while alive():
        comm.barrier()
    comm.close()
    with pytest.raises(libcomm.AbortedError):
        standing.wait()


@job(2)
def test_a_group_that_raises_makes_no_call_and_keeps_its_places(comm):
    if comm.rank == 0:
        with pytest.raises(KeyError), libcomm.group() as request:
            comm.allreduce(np.ones(1))
            raise KeyError
        with refused("have not begun"):
            request.wait()
    with pytest.raises(libcomm.MismatchError):
        comm.allreduce(np.ones(1))


@job(2)
def test_a_recording_runs_on_what_its_arrays_hold_then(comm):
    values, other = np.zeros(2), np.ones(1)
    with libcomm.record() as total:
        comm.allreduce(values)
    values += 1
    total.run()
    assert total.start().wait()
    with libcomm.record() as both:
        total.run()
        comm.allreduce(other)
    del total
    with libcomm.group():
        both.start()
        both.start()
    assert (list(values), list(other)) == ([16, 16], [4])
    with refused("root is 9"), libcomm.record() as broken:
        comm.broadcast(values, root=9)
    with refused("nothing is recorded"):
        broken.run()
    comm.barrier()
    comm.close()
    with refused("closed"):
        both.run()


@job(1)
def test_a_group_does_not_take_the_calls_of_other_tasks(comm):
    async def grouped(other):
        with libcomm.group():
            await other

    async def plain():
        comm.allreduce(np.ones(1), result := np.zeros(1))
        assert result == 1

    async def main():
        await grouped(asyncio.create_task(plain()))

    asyncio.run(main())


@job(1)
def test_a_wait_lets_other_threads_run(comm):
    sender = threading.Timer(0.2, comm.send, [b"late", 0])
    sender.start()
    comm.recv(text := bytearray(4), 0)
    sender.join()
    assert text == b"late"


@job(2)
def test_ctrl_c_ends_a_wait_and_leaves_the_call_in_flight(comm):
    values = np.ones(LARGE)
    if comm.rank == 0:
        with interrupted():
            comm.allreduce(values)
        with libcomm.group(wait=False) as request:
            comm.barrier()
        with interrupted():
            request.wait()
        tell(comm, 1)
        request.wait()
    else:
        hear(comm, 0)
        comm.allreduce(values)
        comm.barrier()
    assert (values == 2).all()


@job(2)
def test_a_callback_gets_the_error_and_may_close(comm):
    if comm.rank == 1:
        hear(comm, 0)
        return comm.abort()
    errors = queue.SimpleQueue()
    with libcomm.group(wait=False) as request:
        comm.barrier()
    request.on_done(lambda error: (comm.close(), errors.put(error)))
    with libcomm.group(wait=False):
        tell(comm, 1)
    assert isinstance(errors.get(timeout=60), libcomm.AbortedError)
