"""CUDA tensors in a group that loses a rank and gains one."""

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import die, fails, run


def total():
    dist.all_reduce(tensor := torch.ones(1).cuda())
    dist.barrier()
    return tensor.item()


@pytest.mark.parametrize("device", [None, torch.device("cuda", 0)], ids=["lazy", "bound"])
def test_cuda_tensors_work_after_a_shrink_and_a_grow(device, tmp_path, monkeypatch):
    monkeypatch.setenv("COMM_JOB_FILE", str(tmp_path / "job"))

    def body(rank, size, store):
        if rank == 2:
            store.wait(["shrunk"])
            libcomm.join_process_group(device_id=device)
        else:
            dist.init_process_group("libcomm", store=store, rank=rank, world_size=2, device_id=device)
            with fails("rank 0"):
                assert total() == 2
                if rank == 0:
                    die()
                total()
            libcomm.shrink_process_group()
            assert total() == 1
            store.set("shrunk", "")
            libcomm.grow_process_group(1)
        assert (total(), dist.group.WORLD.bound_device_id) == (2, device)

    run(3, body, init=False, killed=[0])
