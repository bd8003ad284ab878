"""Whole interpreters, as users start them."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from ranks import PATIENCE

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
LIMITED = ["timeout", "--kill-after=30", str(PATIENCE)]
# Open MPI refuses root, and more ranks than cores, unless told otherwise.
ANY_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def execute(*command, **environment):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **environment}
    return subprocess.run([*LIMITED, *command], env=environment, capture_output=True, text=True)


def losses(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+): loss (\S+)", output)}


def test_the_example_learns_the_same_under_mpirun_and_under_a_torchrun_that_restarts_it(tmp_path):
    example = [EXAMPLES / "train_ddp.py", "--steps=30"]
    unbroken = execute("mpirun", "-np", "2", sys.executable, *example, MASTER_PORT=str(free_port()), **ANY_OPEN_MPI)
    assert unbroken.returncode == 0, unbroken.stderr
    assert losses(unbroken.stdout)[30] < losses(unbroken.stdout)[10] - 0.1

    (doomed := tmp_path / "doomed.py").write_text("""
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
steps = itertools.count(1)
if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == ("1", "0"):
    register_optimizer_step_post_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == 15 else None)
runpy.run_path(sys.argv.pop(1), run_name="__main__")
""")
    options = [f"--master-port={free_port()}", "--max-restarts=1"]
    restarted = execute(*TORCHRUN, *options, doomed, *example, f"--checkpoint={tmp_path}/saved")
    assert restarted.returncode == 0, restarted.stderr
    assert re.search(r"rank 1 of 2, pid \d+, starts after step 10", restarted.stdout)
    assert losses(restarted.stdout) == losses(unbroken.stdout)


def test_interpreters_exit_cleanly_with_work_and_callbacks_in_flight(tmp_path):
    # It does not import libcomm: torch finds that by its entry point.
    program = f"""
import os, sys, time, torch, torch.distributed as dist
rank = int(os.fork() != 0)
dist.init_process_group("libcomm", "file://{tmp_path}/store", rank=rank, world_size=2)
if os.fork() == 0:
    sys.exit()
assert os.wait()[1] == 0
dist.irecv(torch.ones(1), 1 - rank, dist.new_group())
future = dist.all_reduce(torch.ones(1_000_000), async_op=True).get_future()
future.then(lambda done: time.sleep(0.2) or os.write(1, b"%d" % done.value()[0][0]))
"""
    result = execute(sys.executable, "-c", program)
    assert (result.returncode, result.stdout) == (0, "22"), result.stderr
    assert not re.search("terminate|Fatal|Traceback", result.stderr)


def test_the_benchmark_runs():
    options = ["--largest=4096", "--rounds=1", "--tokens=0"]
    port = str(free_port())
    # Forked after the import, which is most of the cost.
    program = f"""
import os, runpy, sys, torch
os.environ["RANK"] = str(int(os.fork() == 0))
sys.path.insert(0, {str(EXAMPLES)!r})
runpy.run_module("benchmark_torch", run_name="__main__")
"""
    result = execute(sys.executable, "-c", program, *options, WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    assert result.returncode == 0, result.stderr
    assert re.search(r"reduce-scatter +4 .*\ngeometric mean \d", result.stdout)
