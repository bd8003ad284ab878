"""examples/survive_ddp.py, with deaths at chosen moments."""

import contextlib
import io
import os
import re
import runpy
import sys

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import die, run, until
from test_programs import EXAMPLES, free_port
from torch.optim.optimizer import register_optimizer_step_pre_hook

STEPS = 30


def wait_to_fail():
    """Makes a call that the victim never makes."""
    dist.recv(torch.ones(1), tag=1, src=0)


@pytest.mark.parametrize("fatal_step", [5, 20])
def test_ddp_ends_with_the_same_weights_after_rank_0_is_killed_and_replaced(fatal_step, tmp_path, monkeypatch):
    variables = {"COMM_JOB_FILE": tmp_path / "job", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    for name, value in (variables | {"WORLD_SIZE": 3}).items():
        monkeypatch.setenv(name, str(value))

    def body(rank, size, store):
        def before_step(optimizer, *_):
            """The fatal step succeeds on rank 2 alone, which is not the next rank 0."""
            step = 1 + max((int(state["step"]) for state in optimizer.state.values()), default=0)
            if step != fatal_step or rank == 3 or store.check([f"struck {rank}"]):
                return
            store.set(f"struck {rank}", "")
            if rank == 0:
                until(lambda: store.check(["struck 1", "struck 2"]))
                die()
            if rank == 1:
                wait_to_fail()

        def grow(grow=libcomm.grow_process_group):
            """The job is too short to count on the newcomer's being in time."""
            return grow(3 - dist.get_world_size())

        register_optimizer_step_pre_hook(before_step)
        libcomm.grow_process_group = grow
        os.environ["RANK"] = str(rank)
        torch.manual_seed(rank)
        sys.argv = ["survive_ddp.py", f"--steps={STEPS}"]
        if rank == 3:
            store.wait(["struck 0"])
            sys.argv.append("--join")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            example = runpy.run_path(EXAMPLES / "survive_ddp.py")
            trainers = []
            catch_up = example["Trainer"].catch_up
            example["Trainer"].catch_up = lambda self: trainers.append(self) or catch_up(self)
            example["main"]()
        state = trainers[0].optimizer.state.values()
        return output.getvalue(), [[moments["step"].item(), moments["exp_avg_sq"].sum().item()] for moments in state]

    _, behind, ahead, newcomer = outcomes = run(4, body, init=False, killed=[0])
    assert f"shrinks after step {fatal_step - 1}:" in behind[0] and f"shrinks after step {fatal_step}:" in ahead[0]
    assert re.search(rf"rank 0 of 2, .*goes on after step {fatal_step}\n", behind[0])
    assert re.match(rf"rank 2 of 3, .*goes on after step {fatal_step // 10 * 10 + 10}\n", newcomer[0])
    weights = {re.search(r"of 3, .*ends with the weights (\w+)", output)[1] for output, _ in outcomes[1:]}
    assert len(weights) == 1
    assert behind[1] == ahead[1] == newcomer[1] and newcomer[1][0][0] == STEPS
