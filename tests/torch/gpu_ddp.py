"""Trains with DDP on two ranks that share one GPU, and fails unless that matches one process on the CPU."""

import argparse
import copy
import tempfile
from datetime import timedelta

import libcomm  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

RANKS = 2
STEPS = 5


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, foreach=False)
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch), batch).backward()
        optimizer.step()
    return torch.cat([weight.detach().cpu().flatten() for weight in model.parameters()])


def check_training(rank, device, width):
    """Its buckets are small, so that their allreduces overlap the backward pass."""
    torch.manual_seed(0)
    alone = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
    batches = torch.randn(STEPS, 2 * RANKS, width)
    model = DistributedDataParallel(copy.deepcopy(alone).to(device), bucket_cap_mb=width / 2**20)
    weights = train(model, [batch.chunk(RANKS)[rank].to(device) for batch in batches])
    torch.testing.assert_close(weights, train(alone, batches), rtol=1e-4, atol=1e-5)

    dist.all_gather(everyones := [torch.empty_like(weights, device=device) for _ in range(RANKS)], weights.to(device))
    assert all(theirs.cpu().equal(weights) for theirs in everyones), "the replicas differ"


def check_graph(rank, device):
    """Replays of a blocking and an asynchronous allreduce, between eager ones."""
    first, second = torch.ones(2, 1000).to(device)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(first)
        dist.all_reduce(second.copy_(first), async_op=True).wait()
    for step in range(STEPS):
        first.fill_(step + rank)
        graph.replay()
        dist.all_reduce(second)
        assert second.cpu().eq(RANKS**2 * (RANKS * step + sum(range(RANKS)))).all(), "a replay is wrong"


def main(rank, device, store):
    torch.set_num_threads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    dist.init_process_group("libcomm", store, timedelta(seconds=30), RANKS, rank)
    check_training(rank, device, width=512)
    if device.type == "cuda":
        check_graph(rank, device)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    place = parser.parse_args().device
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (place, f"file://{folder}/store"), RANKS)
    print(f"DDP on {place} follows one process")
