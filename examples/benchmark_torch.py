"""Times libcomm beside Gloo, from Python, in one run:

    torchrun --nproc-per-node 2 examples/benchmark_torch.py

A size is that of the larger tensor, in float32. The backends take turns at rounds of blocking calls on the same
ordinary tensors. A round's time is its slowest rank's, and the table shows the median round, per call.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import libcomm  # noqa: F401  (a recent torch finds it unasked)
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from train_ddp import GPT

BACKENDS = ("gloo", "libcomm")
ROUND_SECONDS = 0.05
DISTILGPT2 = {"vocabulary": 50257, "context": 1024, "width": 768, "layers": 6, "heads": 12}
# The older names warn where these exist.
all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def time_round(call: Callable[[], object], repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    seconds = torch.tensor((time.perf_counter() - start) / repeats, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    for call in calls:
        call()
    repeats = [max(round(ROUND_SECONDS / time_round(call, 2)), 1) for call in calls]
    times = [[time_round(call, count) for call, count in zip(calls, repeats, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def collectives(size: int) -> Iterator[tuple[str, Callable[..., object], torch.Tensor, float]]:
    """Each collective's name and call, its output, and the sum that this has after one call."""
    ranks = dist.get_world_size()
    block = size // 4 // ranks
    whole = torch.ones(block * ranks)
    yield "allreduce", partial(dist.all_reduce, whole, dist.ReduceOp.SUM), whole, block * ranks * ranks
    yield "allgather", partial(all_gather, whole, torch.ones(block)), whole, block * ranks
    part = torch.ones(block)
    yield "reduce-scatter", partial(reduce_scatter, part, torch.full_like(whole, 2)), part, 2 * block * ranks


def time_collectives(groups: list[dist.ProcessGroup], largest: int, rounds: int) -> None:
    report(f"{'collective':<15}{'KiB':>8}{'gloo, us':>12}{'libcomm, us':>14}{'ratio':>8}")
    ratios = []
    for size in (4096 << shift for shift in range(0, 40, 2) if 4096 << shift <= largest):
        for name, call, output, expected in collectives(size):
            for group in groups:
                output.fill_(1 if name == "allreduce" else 0)
                call(group=group)
                if output.sum(dtype=torch.float64) != expected:
                    raise SystemExit(f"{name} of {size} bytes is wrong on {dist.get_backend(group)}")
            output.zero_()  # so that repeated sums stay finite
            theirs, ours = compare([partial(call, group=group) for group in groups], rounds)
            ratios.append(theirs / ours)
            report(f"{name:<15}{size >> 10:>8}{theirs * 1e6:>12.1f}{ours * 1e6:>14.1f}{ratios[-1]:>8.2f}")
    report(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def time_training(groups: list[dist.ProcessGroup], tokens: int, rounds: int) -> None:
    batch = torch.randint(DISTILGPT2["vocabulary"], (1, tokens + 1))

    def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()

    models = [DistributedDataParallel(GPT(**DISTILGPT2), process_group=group) for group in groups]
    steps: list[Callable[[], object]] = [
        partial(step, model, torch.optim.SGD(model.parameters(), lr=1e-4)) for model in models
    ]
    theirs, ours = compare(steps, rounds)
    parameters = sum(parameter.numel() for parameter in models[0].parameters())
    report(f"DDP step of distilgpt2's architecture ({parameters:,} parameters, {tokens} tokens a rank):")
    report(f"gloo {theirs * 1e3:.0f} ms, libcomm {ours * 1e3:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--largest", type=int, default=64 << 20, metavar="BYTES")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=64, help="for each rank in a DDP step; 0 leaves DDP out")
    arguments = parser.parse_args()
    if arguments.largest < 4096 or arguments.rounds < 1 or not 0 <= arguments.tokens <= DISTILGPT2["context"]:
        parser.error("--largest must be at least 4096, --rounds at least 1, and --tokens 0 to 1024")

    dist.init_process_group("libcomm")
    groups = [dist.new_group(backend=backend) for backend in BACKENDS]
    report(f"torch {torch.__version__}, {dist.get_world_size()} ranks")
    time_collectives(groups, arguments.largest, arguments.rounds)
    if arguments.tokens > 0:
        time_training(groups, arguments.tokens, arguments.rounds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
