"""Programs that have never heard of libcomm train on it under comm-run, with Gloo's losses.

FRAMEWORKS names the environment of tools/dev.d/frameworks.txt.
"""

import os
import re
import socket
import subprocess
from pathlib import Path

import libcomm
import pytest

PROGRAMS = Path(__file__).with_name("programs")
COMM_RUN = Path(libcomm.__file__).parents[1] / "bin/comm-run"
TORCHRUN = "python -m torch.distributed.run --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2"
LAUNCHERS = {
    "trainer": TORCHRUN,
    "with_accelerate": TORCHRUN,
    "with_lightning": "python",
    "with_deepspeed": TORCHRUN,
}


def train(program, folder, *wrapper):
    """Gives the losses, and the ranks that made a link of libcomm's."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [*wrapper, *LAUNCHERS[program].format(port=port).split(), PROGRAMS / f"{program}.py", folder]
    variables = {"PATH": f"{os.environ['FRAMEWORKS']}/bin:{os.environ['PATH']}", "MASTER_PORT": str(port)}
    variables |= {"GLOO_SOCKET_IFNAME": "lo", "COMM_SOCKET_IFNAME": "lo", "COMM_DEBUG": "info"}
    variables |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(["timeout", "900", *command], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "is no setting" not in result.stderr
    (losses,) = re.findall(r"^losses (.*)", result.stdout, re.MULTILINE)
    return [float(loss) for loss in losses.split()], set(re.findall(r"using shm to rank (\d)", result.stderr))


@pytest.mark.parametrize("program", LAUNCHERS)
def test_an_unchanged_program_has_gloo_s_losses(program, tmp_path):
    expected, linked = train(program, tmp_path / "gloo")
    assert len(expected) == 6 and expected[-1] < expected[0] and not linked
    # A sum of two has no order, so the bits agree.
    assert train(program, tmp_path / "libcomm", COMM_RUN) == (expected, {"0", "1"})
