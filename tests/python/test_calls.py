"""Each call gives what NumPy computes from all the ranks' inputs."""

import functools

import libcomm
import numpy as np
import pytest
from jobs import job, refused, run_job
from numpy.testing import assert_array_equal

# One that libcomm knows, and one that it moves as bytes.
DTYPES = [np.dtype(np.int32), np.dtype("S3")]


def inputs(comm, count, dtype=np.int32):
    """A row for each rank."""
    return np.random.default_rng(count).integers(1, 100, (comm.size, count)).astype(dtype)


@job(1, 3)
def test_every_operation_by_its_name(comm):
    everyones = inputs(comm, 40) % 4
    functions = {"sum": np.add, "prod": np.multiply, "min": np.minimum, " MAX ": np.maximum}
    functions |= {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
    functions |= {"land": np.logical_and, "lor": np.logical_or, "lxor": np.logical_xor}
    for op, function in functions.items():
        comm.allreduce(everyones[comm.rank], result := np.empty(40, np.int32), op=op)
        assert_array_equal(result, function.reduce(everyones), err_msg=op)
    comm.allreduce(everyones[comm.rank], result, op="avg")
    assert_array_equal(result, everyones.sum(0) // comm.size)
    with refused("op is 'mean': give one of sum, .*or a function"):
        comm.allreduce(result, op="mean")


@job(3)
def test_the_least_and_greatest_come_with_their_location(comm):
    for value in (np.int16, np.int32, np.int64, np.float32, np.float64):
        everyones = inputs(comm, 9, value) - 50
        pairs = np.empty(9, np.dtype([("Own value", value), ("index", np.int32)], align=True))
        for op, choose in {"minloc": np.argmin, "maxloc": np.argmax}.items():
            pairs["Own value"], pairs["index"] = everyones[comm.rank], comm.rank
            comm.allreduce(pairs, op=op)
            assert_array_equal(pairs["index"], choose(everyones, axis=0))
    with refused("aligned structure of a value and an int32"):
        comm.allreduce(np.zeros(2, "f8,i4"), op="minloc")


def check_reductions(comm, everyones, op, function):
    """Of two elements for each rank."""
    own, rank, last = everyones[comm.rank], comm.rank, comm.size - 1
    prefixes = [functools.reduce(function, everyones[: end + 1]) for end in range(comm.size)]
    comm.allreduce(result := own.copy(), op=op)
    assert_array_equal(result, prefixes[-1])
    comm.reduce(result := own.copy(), root=last, op=op)
    assert_array_equal(result, prefixes[-1] if rank == last else own)
    comm.scan(own, result, op=op)
    assert_array_equal(result, prefixes[rank])
    comm.exscan(result := own.copy(), op=op)
    assert_array_equal(result, prefixes[rank - 1] if rank else own)
    comm.reduce_scatter(own, result[:2], op=op)
    assert_array_equal(result[:2], prefixes[-1][2 * rank : 2 * rank + 2])
    comm.reduce_scatterv(own, result[:rank], range(comm.size), [2 * (last - peer) for peer in range(comm.size)], op=op)
    assert_array_equal(result[:rank], prefixes[-1][2 * (last - rank) :][:rank])


@job(1, 3)
def test_reductions(comm):
    check_reductions(comm, inputs(comm, 2 * comm.size), "max", np.maximum)


@job(1, 3)
def test_reductions_by_a_function_keep_the_order_of_ranks(comm):
    everyones = inputs(comm, 2 * comm.size, "S7")
    check_reductions(comm, everyones, np.char.add, np.char.add)
    check_reductions(comm, inputs(comm, 2 * comm.size), libcomm.Commutative(np.gcd), np.gcd)
    comm.allreduce(text := bytearray([65 + comm.rank]), op=lambda left, right: left)
    assert text == b"A"


@job(2)
def test_what_a_function_raises_reaches_its_caller(comm):
    with pytest.raises((ZeroDivisionError, libcomm.AbortedError) if comm.rank else ZeroDivisionError):
        comm.reduce(np.ones(3), op=lambda left, right: 1 / 0)
        comm.barrier()


@pytest.mark.parametrize("method", ["barrier", "shrink", "abort", "close"])
def test_a_function_that_calls_its_communicator_is_refused(method):
    def body(comm):
        with pytest.raises(libcomm.Error, match="must make no call" if comm.rank == 0 else None):
            comm.reduce(np.ones(3), op=lambda left, right: getattr(comm, method)())
            comm.barrier()

    run_job(2, body)


@job(2)
def test_only_a_broadcast_s_root_needs_a_send(comm):
    comm.broadcast(np.arange(3) if comm.rank else None, result := np.zeros(3, int), root=np.int64(1))
    assert list(result) == [0, 1, 2]


@job(3)
def test_weighted_sums(comm):
    for dtype, weight in [(np.float32, comm.rank), (np.float64, comm.rank * 1.0), (np.int16, np.int16(comm.rank))]:
        everyones = inputs(comm, 3, dtype)
        own, expected = everyones[comm.rank], np.arange(3) @ everyones
        comm.allreduce(own, result := np.empty_like(own), weight=weight)
        assert_array_equal(result, expected)
        comm.reduce(result := own.copy(), weight=weight)
        assert_array_equal(result, own if comm.rank else expected)
        comm.reduce_scatter(own, result[:1], weight=weight)
        assert result[0] == expected[comm.rank]
    with refused("weight must be an array of one int16"):
        comm.allreduce(own, weight=0.5)
    with refused("only with op='sum'"):
        comm.allreduce(own, weight=weight, op="max")


@job(1, 3)
def test_even_blocks_are_moved(comm):
    rank, size, root = comm.rank, comm.size, comm.size - 1
    for dtype in DTYPES:
        everyones = inputs(comm, 2 * size, dtype)
        own = everyones[rank]
        comm.broadcast(result := own.copy(), root=root)
        assert_array_equal(result, everyones[root])
        comm.broadcast(own, result)
        assert_array_equal(result, everyones[0])
        comm.allgather(own, whole := np.zeros_like(everyones))
        assert_array_equal(whole, everyones)
        comm.gather(own, whole := np.zeros_like(everyones) if rank == root else None, root=root)
        assert rank != root or (whole == everyones).all()
        comm.scatter(whole, result, root=root)
        assert_array_equal(result, own)
        comm.alltoall(own, result)
        assert_array_equal(result, everyones[:, 2 * rank : 2 * rank + 2].ravel())
        comm.alltoall(result)
        assert_array_equal(result, own)


@job(1, 3)
def test_uneven_blocks_are_moved(comm):
    rank, size, counts = comm.rank, comm.size, np.arange(comm.size)
    for dtype in DTYPES:
        everyones = inputs(comm, size * size, dtype)
        own, packed = everyones[rank, :rank], np.concatenate([everyones[peer, :peer] for peer in range(size)])
        comm.allgatherv(own, whole := np.zeros_like(packed), counts)
        assert_array_equal(whole, packed)
        at_root = (np.zeros_like(everyones), counts, counts * size * size) if rank == 0 else (None, None, None)
        comm.gatherv(own, *at_root)
        assert rank != 0 or (at_root[0][-1, : size - 1] == everyones[-1, : size - 1]).all()
        comm.scatterv(at_root[0], back := np.zeros_like(own), *at_root[1:])
        assert_array_equal(back, own)
        comm.alltoallv(everyones[rank], whole := np.zeros((size, rank), dtype), counts, [rank] * size, counts * size)
        assert_array_equal(whole, everyones[:, rank * size :][:, :rank])


@job(3)
def test_receives_report_source_and_length(comm):
    if comm.rank:
        comm.send(np.full(comm.rank, comm.rank), 0, tag=7)
        comm.send(b"exact", 0)
        return
    received = comm.recv(text := bytearray(5), 2)
    assert (text, received.source, received.count) == (b"exact", 2, 5)
    sources = set()
    for _ in range(2):
        received = comm.recv(numbers := np.zeros(4, int), tag=7, shorter=True)
        assert (received.count, received.nbytes, numbers[0]) == (received.source, 8 * received.source, received.source)
        sources.add(received.source)
    assert sources == {1, 2}
    assert comm.recv(text).source == 1


@job(2)
def test_arrays_that_do_not_fit_are_refused_and_the_communicator_lives(comm):
    two, three, four = np.zeros(2), np.zeros(3), np.zeros(4)
    for words, call in {
        f"allreduce on rank {comm.rank}: recv has 3 elements, but must have 2": lambda: comm.allreduce(two, three),
        "recv holds float32, but the other array holds float64": lambda: comm.scan(two, two.astype("f4")),
        "recv has 3 elements, but must have 4": lambda: comm.allgather(two, three),
        "send has 3 elements, but must have 4": lambda: comm.reduce_scatter(three, two),
        "2 ranks cannot share": lambda: comm.alltoall(three),
        "too few for rank 1's block of 2 at offset 2": lambda: comm.allgatherv(two, three, [2, 2]),
        "too few for rank 0's block": lambda: comm.allgatherv(two, four, [2, 2], [2**64 - 1, 0]),
        "send has 3 elements, but must have 2": lambda: comm.allgatherv(three, four, [2, 2]),
        "recv has 4 elements, but must have 1": lambda: comm.reduce_scatterv(two, four, [1, 1]),
        "has 1 entries, for 2 ranks": lambda: comm.allgatherv(two, four, [2]),
        "more entries than the 2 ranks": lambda: comm.allgatherv(two, four, range(10**18)),
        "holds -1, which is no whole number": lambda: comm.alltoallv(two, four, [1, -1], [1, 1]),
        "number for each rank, in order": lambda: comm.allgatherv(two, four, {0: 2, 1: 2}),
        "root is 2": lambda: comm.broadcast(two, root=2),
        "not defined on dtype float64": lambda: comm.allreduce(two, op="band"),
        "overlap": lambda: comm.allreduce(four[:3], four[1:]),
        "has no GPU": lambda: comm.allreduce(two, stream=0),
        "None for any": lambda: comm.recv(two, -1),
    }.items():
        with refused(words):
            call()
    comm.allreduce(ones := np.ones(1))
    assert ones == 2


REFUSALS = {
    "send is a list": lambda comm: comm.allreduce([1.0]),
    "send is a NoneType": lambda comm: comm.allreduce(None),
    "recv is a NoneType": lambda comm: comm.allgather(b"a", None),
    "counts is None": lambda comm: comm.allgatherv(b"a", bytearray(2), None),
    "op is None": lambda comm: comm.allreduce(np.ones(1), op=None),
    "root is 0.0": lambda comm: comm.broadcast(np.ones(1), root=0.0),
    "color is 4294967296": lambda comm: comm.split(2**32),
    "key is None": lambda comm: comm.split(0, None),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_call_that_one_rank_refuses_is_not_matched_with_its_next(words):
    def body(comm):
        if comm.rank == 0:
            with refused(words):
                REFUSALS[words](comm)
        with pytest.raises(libcomm.MismatchError):
            comm.allreduce(np.ones(1))

    run_job(2, body)
