"""Trains with DDP through the death of any rank, and takes in replacements. It prints each process's pid.

export COMM_JOB_FILE=train.job MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=3
for rank in 0 1 2; do RANK=$rank python examples/survive_ddp.py & done   # not torchrun, which would end them all
kill -9 PID
python examples/survive_ddp.py --join
"""

import argparse
import gc
import hashlib
import os
from typing import Any

import libcomm
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

BATCH = 32  # for each rank
GROW_EVERY = 10
REPORT_EVERY = 1000


def say(text: str) -> None:
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}, pid {os.getpid()}: {text}\n", end="", flush=True)


class Trainer:
    def __init__(self) -> None:
        self.model = nn.Sequential(nn.Linear(1, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters())
        self.step = 0

    def catch_up(self) -> None:
        """Every rank takes the state of the one that is furthest on.

        A newcomer has none, and a death can let a step succeed on some ranks while it fails on others.
        """
        steps = [0] * dist.get_world_size()
        dist.all_gather_object(steps, self.step)
        state: list[Any] = [self.step, self.model.state_dict(), self.optimizer.state_dict()]
        dist.broadcast_object_list(state, src=steps.index(max(steps)))
        self.step, weights, moments = state
        self.model.load_state_dict(weights)
        self.optimizer.load_state_dict(moments)
        say(f"goes on after step {self.step}")

    def train(self, steps: int) -> bool:
        """Says whether all ranks have finished. It returns early if the group has grown."""
        gc.collect()  # the last group's DDP must be gone, since it has hooks on the parameters
        replica = DistributedDataParallel(self.model, init_sync=False)
        while self.step < steps:
            generator = torch.Generator().manual_seed(self.step)
            inputs = 2 * torch.randn(dist.get_world_size(), BATCH, 1, generator=generator)[dist.get_rank()]
            self.optimizer.zero_grad()
            loss = nn.functional.mse_loss(replica(inputs), inputs.sin())
            loss.backward()
            self.optimizer.step()
            self.step += 1
            if self.step % REPORT_EVERY == 0 and dist.get_rank() == 0:
                say(f"step {self.step} of {steps}, loss {loss.item():.5f}")
            if self.step % GROW_EVERY == 0 and libcomm.grow_process_group() > 0:
                return False
        dist.barrier()  # so that no rank leaves while another may still need its last step
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--join", action="store_true", help="enter the running job of COMM_JOB_FILE")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # as torchrun would, since the ranks share a host's cores
    trainer = Trainer()
    if arguments.join:
        libcomm.join_process_group()
    else:
        dist.init_process_group("libcomm")
    while True:
        try:
            trainer.catch_up()
            if trainer.train(arguments.steps):
                break
        except RuntimeError as error:  # DDP does not pass DistBackendError on as such
            if not libcomm.is_broken():
                raise
            say(f"shrinks after step {trainer.step}: {str(error).splitlines()[0]}")
            libcomm.shrink_process_group()

    weights = repr(nn.utils.parameters_to_vector(trainer.model.parameters()).tolist())
    say(f"ends with the weights {hashlib.sha256(weights.encode()).hexdigest()[:16]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
