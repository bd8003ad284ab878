"""libcomm.Communicator on arrays in GPU memory, which PyTorch's tensors offer through DLPack."""

import libcomm
import pytest
import torch
from ranks import meet, on_ranks
from test_streams import current_stream_held, on_gpu


def communicator(rank, size, **options):
    def allgather(mine):
        torch.distributed.all_gather_object(everyones := [None] * size, mine)
        return everyones

    return libcomm.Communicator.from_allgather(allgather, rank, size, **options)


@on_ranks(2)
def test_a_call_is_queued_behind_the_tensor_s_work(rank, size):
    values, later = on_gpu(0, 0), on_gpu(1, 2)
    with communicator(rank, size) as comm:
        assert comm.device == 0
        for stream in (None, torch.cuda.Stream(), torch.cuda.Stream().cuda_stream):
            comm.allreduce(values, stream=stream)
            torch.cuda.synchronize()
            with current_stream_held():
                values.copy_(later)
                with libcomm.group() as request:
                    comm.allreduce(values, stream=stream)
                meet(f"queued {stream is None} {isinstance(stream, int)}")
                assert not request.test()
            request.wait()
            assert values.cpu().tolist() == [2, 4]


@on_ranks(1)
def test_pool_memory_on_a_gpu_is_an_array(rank, size):
    with communicator(rank, size, device=0) as comm:
        pooled = libcomm.allocate(2, "float32", device=0)
        assert pooled.__dlpack_device__() == (2, 0)
        comm.broadcast(on_gpu(3, 4), pooled)
        assert torch.from_dlpack(pooled).cpu().tolist() == [3, 4]


@on_ranks(1)
def test_an_array_on_another_device_is_refused(rank, size):
    with pytest.raises(libcomm.ArgumentError, match="send is on GPU 0, but the communicator has none"):
        communicator(rank, size, device="cpu").allreduce(on_gpu(1))
