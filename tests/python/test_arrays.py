"""What counts as an array."""

import array
import ctypes
import mmap

import libcomm
import numpy as np
import pytest
from jobs import OnlyDLPack, job, refused
from numpy.testing import assert_array_equal


def read_only(values):
    values.flags.writeable = False
    return values


@job(2)
def test_every_number_is_reduced_as_its_type_by_both_protocols(comm):
    for code in "?bBhHiIlLqQefdFD":
        op, function = ("prod", np.multiply) if code in "FD" else ("max", np.maximum)
        everyones = np.array([[-3, 2, 0], [1, -1, 0]]).astype(code) * (1 + 2j if code in "FD" else True)
        for wrap in (np.asarray, OnlyDLPack):
            comm.allreduce(wrap(read_only(everyones[comm.rank])), wrap(result := np.empty(3, code)), op=op)
            assert_array_equal(result, function(*everyones), err_msg=code)


@job(2)
def test_the_standard_library_s_buffers_need_no_numpy(comm):
    mapped = memoryview(mmap.mmap(-1, 8)).cast("f")
    for values in (bytearray(2), array.array("l", [0, 0]), (ctypes.c_double * 2)(), mapped):
        values[comm.rank] = 5 + comm.rank
        comm.allreduce(values)
        assert list(values) == [5, 6]
    comm.allreduce(scalar := ctypes.c_int16(-4))
    assert scalar.value == -8
    comm.broadcast(text := bytearray(5) if comm.rank else b"hello")
    assert text == b"hello"


@job(2)
def test_any_shape_and_any_plain_type_is_moved(comm):
    for values in [
        np.array(7.0),
        np.empty((0, 3)),
        np.arange(24).reshape(2, 3, 4),
        np.arange(3).astype(">i4"),
        np.arange(3).astype("datetime64[s]"),
        np.arange(3).astype(np.longdouble),
        np.array(["one", "three"]),
        np.frombuffer(bytes(range(17)), np.int64, offset=1),
    ]:
        comm.broadcast(values, result := np.zeros_like(values))
        assert_array_equal(result, values)


@job(1)
def test_producers_from_before_dlpack_1_are_taken(comm):
    values = np.arange(3)
    old = OnlyDLPack(values)
    old.__dlpack__ = lambda stream: values.__dlpack__()
    comm.allreduce(np.full(3, 9), old)
    assert list(values) == [9, 9, 9]


@job(1)
def test_what_would_be_misread_is_refused(comm):
    on_rocm = OnlyDLPack(np.zeros(1))
    on_rocm.__dlpack_device__ = lambda: (10, 0)
    for words, values in [
        ("send is a list, which has neither a buffer nor __dlpack__", [1]),
        ("read-only", b"text"),
        ("read-only", OnlyDLPack(read_only(np.zeros(2)))),
        ("not contiguous", np.zeros(4)[::2]),
        ("not contiguous", np.zeros((2, 3)).T),
        ("not contiguous", OnlyDLPack(np.zeros((2, 3)).T)),
        ("not contiguous", OnlyDLPack(np.zeros(4)[::-1])),
        ("Python objects", np.array([None])),
        ("Python objects", np.zeros(1, "i4,O")),
        ("Python objects", np.zeros(1, "M8[s],O")),
        ("Python objects", np.array(["text"], np.dtypes.StringDType())),
        ("byte order", np.zeros(2, ">f4")),
        ("only host and CUDA memory", on_rocm),
    ]:
        with refused(words):
            comm.allreduce(values)


@job(2)
def test_pool_memory_is_read_without_a_copy(comm):
    send, recv = (
        np.asarray(libcomm.allocate((512, 512), np.float32)),
        np.from_dlpack(libcomm.allocate(2**18, "float32")),
    )
    assert (send.shape, send.dtype, recv.dtype) == ((512, 512), np.float32, np.float32)
    send[:] = comm.rank
    with libcomm.group():
        comm.send(send, 1 - comm.rank)
        comm.recv(recv, 1 - comm.rank)
    assert (recv == 1 - comm.rank).all()
    assert comm.counters(1 - comm.rank)[:3] == (2**20, 2**20, 0)


def test_allocations_take_any_spelling_of_a_type_and_refuse_the_impossible():
    assert [np.asarray(libcomm.allocate(0, dtype)).dtype for dtype in (int, bool, np.dtype("c8"))] == ["i8", "?", "c8"]
    for words, arguments in {
        "give one of float32": (1, "real"),
        "no array can have": (-1,),
        "limit": ((2**62, 2**62),),
    }.items():
        with refused(words):
            libcomm.allocate(*arguments)


def test_a_registration_holds_its_array_until_it_is_closed():
    memory = bytearray(1 << 20)
    with libcomm.Registration(memory), pytest.raises(BufferError):
        memory.clear()
    memory.clear()
