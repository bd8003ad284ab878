"""PyTorch's kinds of parallelism, against one process that trains on the whole of each batch."""

import copy
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from ranks import assert_same, on_ranks, run
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

STEPS = 8
# Shards round their gradients separately, so bfloat16 may differ by a few of its last places.
TOLERANCE = {torch.float32: {"rtol": 1e-5, "atol": 1e-6}, torch.bfloat16: {"rtol": 2e-2, "atol": 4e-3}}


def make_model(dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(10, 36), nn.Tanh(), nn.Linear(36, 10), nn.Tanh(), nn.Linear(10, 10)).to(dtype)


def batches(dtype=torch.float32):
    inputs = torch.randn(STEPS, 12, 10, generator=torch.Generator().manual_seed(1)).to(dtype)
    return [(batch, batch.flip(1)) for batch in inputs]


def train(model, data):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    losses = []
    for inputs, targets in data:
        optimizer.zero_grad()
        loss = mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach().float())
    return torch.stack(losses)


def weights(model):
    return [(p.full_tensor() if isinstance(p, DTensor) else p).detach() for p in model.parameters()]


def shard(model):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def replicate(model):
    return DistributedDataParallel(model, bucket_cap_mb=0.001)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("wrap", [replicate, shard], ids=["DDP", "FSDP2"])
def test_data_parallel_training_follows_one_process(size, wrap):
    def body(rank, size):
        for dtype, tolerance in TOLERANCE.items():
            expected = train(alone := make_model(dtype), batches(dtype))
            model = wrap(make_model(dtype))
            own = [[tensor.chunk(size)[rank] for tensor in batch] for batch in batches(dtype)]
            losses = train(model, torch.utils.data.DataLoader(own, batch_size=None, num_workers=1))
            dist.all_reduce(losses, dist.ReduceOp.AVG)
            torch.testing.assert_close(losses, expected, **tolerance)
            torch.testing.assert_close(weights(model), weights(alone), **tolerance)

    run(size, body)


def in_pool(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "libcomm-pool" in line
    raise AssertionError("the tensor is not mapped")


@pytest.mark.parametrize("kind", ["DDP", "FSDP2"])
def test_gradients_come_from_the_pool_only_when_asked(kind):
    def body(rank, size):
        train(alone := make_model(), batches())
        for asked in [False, True]:
            if kind == "DDP":
                os.environ["DDP_DISABLE_COMM_MEM"] = "0" if asked else "1"
                model = DistributedDataParallel(make_model(), bucket_cap_mb=0.001, gradient_as_bucket_view=True)
            else:
                model = shard(make_model())
                for part in [model, model[0]]:
                    part.set_allocate_memory_from_process_group_for_comm(asked)
            train(model, [[tensor.chunk(size)[rank] for tensor in batch] for batch in batches()])
            torch.testing.assert_close(weights(model), weights(alone))
            gradients = [p.grad.to_local() if kind == "FSDP2" else p.grad for p in model.parameters()]
            assert {in_pool(gradient) for gradient in gradients} == {asked}

    run(2, body)


@on_ranks(1)
def test_buffers_of_sizes_that_recur_are_kept_within_a_limit(rank, size):
    def allocate(mebibytes):
        return backend.allocate_tensor(mebibytes << 18, dtype=torch.float32, device=torch.device("cpu"))

    def buffers():
        return Path("/proc/self/maps").read_text().count("libcomm-pool")

    backend = dist.group.WORLD._get_backend(torch.device("cpu"))
    allocate(4)
    assert buffers() == 0
    allocate(4).fill_(7)
    kept, fresh = allocate(4), allocate(4)
    assert kept.eq(7).all() and not fresh.eq(7).any()
    del kept, fresh
    # Twice the 8 MiB that have been in use at once hold the latest two of these.
    for mebibytes in [3, 3, 5, 5, 6, 6, 7, 7, 8, 8]:
        allocate(mebibytes)
    assert buffers() == 2
    survivor = allocate(8)
    dist.destroy_process_group()
    assert buffers() == 1 and survivor.fill_(1).all()
    del survivor
    assert buffers() == 0


@on_ranks(3)
def test_replicas_with_uneven_inputs_end_equal(rank, size):
    model = replicate(make_model())
    with model.join():
        train(model, batches()[rank:])
    dist.all_gather_object(everyones := [None] * size, weights(model))
    assert_same(everyones, [weights(model)] * size)


@on_ranks(2, 3)
def test_tensor_parallel_training_follows_one_process(rank, size):
    expected = train(alone := make_model(), batches())
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(make_model(), init_device_mesh("cpu", (size,)), plan)
    torch.testing.assert_close(train(model, batches()), expected)
    torch.testing.assert_close(weights(model), weights(alone))


@on_ranks(3)
def test_a_pipeline_computes_the_gradients_of_one_process(rank, size):
    alone = make_model()
    part = copy.deepcopy(alone[2 * rank : 2 * rank + 2])
    inputs, targets = batches()[0]
    mse_loss(alone(inputs), targets).backward()
    schedule = ScheduleGPipe(PipelineStage(part, rank, size, torch.device("cpu")), 4, mse_loss)
    schedule.step(*[inputs] * (rank == 0), target=targets)
    torch.testing.assert_close(part[0].weight.grad, alone[2 * rank].weight.grad)


def test_a_checkpoint_of_three_ranks_loads_on_two(tmp_path):
    def save(rank, size):
        checkpoint.save(shard(make_model()).state_dict(), checkpoint_id=tmp_path)

    def load(rank, size):
        model = shard(make_model(seed=5))
        checkpoint.load(model.state_dict(), checkpoint_id=tmp_path)
        assert_same(weights(model), weights(make_model()))

    run(3, save)
    run(2, load)


@on_ranks(2)
def test_a_hook_that_chains_collectives_keeps_the_replicas_equal(rank, size):
    model = DistributedDataParallel(make_model())
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    train(model, [[tensor.chunk(size)[rank] for tensor in batch] for batch in batches()])
    dist.all_gather_object(everyones := [None] * size, weights(model))
    assert_same(*everyones)
