"""Trains a small GPT with DDP on libcomm, to continue the text of Python's own documentation.

    torchrun --nproc-per-node 2 examples/train_ddp.py
    mpirun -np 2 python examples/train_ddp.py

With --checkpoint FILE, a job that torchrun restarts goes on from the latest save.
"""

import argparse
import os
from pathlib import Path
from pydoc_data.topics import topics

import libcomm  # noqa: F401  (a recent torch finds it unasked)
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CONTEXT = 32
BATCH = 16  # for each rank
SAVE_EVERY = 10


class GPT(nn.Module):
    """GPT-2's architecture."""

    def __init__(self, vocabulary: int, context: int, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each token from those before it."""
        length = tokens.shape[1] - 1
        hidden = self.tokens(tokens[:, :-1]) + self.positions(torch.arange(length, device=tokens.device))
        mask = torch.ones(length, length, dtype=torch.bool, device=tokens.device).triu(1)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits = nn.functional.linear(self.norm(hidden), self.tokens.weight)
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def adopt_mpirun() -> None:
    """Gives torch the variables that torchrun would set. Across hosts, export rank 0's name as MASTER_ADDR."""
    for name, of_open_mpi, of_mpich in [
        ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"),
        ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"),
        ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID"),
    ]:
        alone = "1" if name == "WORLD_SIZE" else "0"
        os.environ.setdefault(name, os.environ.get(of_open_mpi) or os.environ.get(of_mpich) or alone)
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE")
    arguments = parser.parse_args()

    adopt_mpirun()
    device = torch.device("cpu")
    if arguments.device == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("libcomm", device_id=device if device.type == "cuda" else None)
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = GPT(vocabulary=256, context=CONTEXT, width=64, layers=2, heads=4).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    done = 0
    if arguments.checkpoint and arguments.checkpoint.exists():
        done, weights, moments = torch.load(arguments.checkpoint, map_location=device)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    replica = DistributedDataParallel(model)
    print(f"rank {rank} of {size}, pid {os.getpid()}, starts after step {done}\n", end="", flush=True)

    text = torch.frombuffer(bytearray("".join(topics.values()).encode()), dtype=torch.uint8)
    windows = text.unfold(0, CONTEXT + 1, 1)
    for step in range(done + 1, arguments.steps + 1):
        chosen = torch.randint(len(windows), (size, BATCH), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        loss = replica(windows[chosen[rank]].to(device, torch.long))
        loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0 or step == arguments.steps:
            dist.all_reduce(loss := loss.detach(), dist.ReduceOp.AVG)
            if rank == 0 and arguments.checkpoint:
                partial = Path(f"{arguments.checkpoint}.partial")
                torch.save((step, model.state_dict(), optimizer.state_dict()), partial)
                partial.replace(arguments.checkpoint)
            if rank == 0:
                print(f"step {step}: loss {loss:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
