"""pip installs the package in fresh environments, from a wheel and from the last commit's git URL.

WHEEL names a wheel that was built against this environment's torch.
"""

import os
import re
import subprocess
import venv
from pathlib import Path

import pytest
import torch
from jobs import output_of, python

SOURCES = {"wheel": os.environ.get("WHEEL"), "git": f"git+{Path(__file__).parents[3].as_uri()}"}
FORK = "import os; rank = int(os.fork() == 0)"
ARRAYS = f"""
    import libcomm, numpy
    id = libcomm.unique_id(socket_ifname="lo")
    {FORK}
    with libcomm.Communicator.from_unique_id(id, rank, 2, socket_ifname="lo") as comm:
        comm.allreduce(values := numpy.arange(3.0))
    rank or print(values)
"""
TENSORS = f"""
    import os, tempfile, torch, torch.distributed as dist
    store = tempfile.mktemp()
    {FORK}
    dist.init_process_group(os.environ["NAME"], f"file://{{store}}", rank=rank, world_size=2)
    dist.all_reduce(values := torch.ones(1))
    import libcomm
    rank or print(values, libcomm.get_transport(1))
"""
TYPED = """
import libcomm, numpy
with libcomm.Communicator(timeout=5) as comm, libcomm.group(wait=False) as request:
    comm.allreduce(numpy.asarray(libcomm.allocate(3)), op=libcomm.Commutative(max))
    comm.allgatherv(b"a", bytearray(1), [1])
    size: int = comm.recv(bytearray(1)).count + comm.counters(0).bytes_sent
request.on_done(lambda error: print(error and error.args))
comm.allreduce([1.0])  # wrong
comm.allreduce(bytearray(1), op="mean")  # wrong
name: str = comm.rank  # wrong
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True)
        self.bin = folder / "bin"
        (self.packages,) = folder.glob("lib/*/site-packages")
        self.install("numpy")

    def install(self, *what):
        subprocess.run([self.bin / "pip", "install", "--quiet", *what], check=True)

    def add_torch(self):
        """As links to this environment's packages, which spares gigabytes of downloads."""
        present = {entry.name.partition("-")[0] for entry in self.packages.iterdir()}
        for entry in Path(torch.__file__).parents[1].iterdir():
            if entry.name.partition("-")[0] not in present:
                (self.packages / entry.name).symlink_to(entry)

    def output_of(self, program, **variables):
        return output_of(program, interpreter=self.bin / "python", COMM_SOCKET_IFNAME="lo", **variables)


@pytest.fixture
def environment(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    return Environment(tmp_path / "environment")


@pytest.mark.parametrize("source", SOURCES)
def test_with_numpy_alone(environment, source):
    environment.install(SOURCES[source])
    assert not (environment.packages / "torch").exists()
    assert environment.output_of(ARRAYS) == "[0. 2. 4.]"
    assert subprocess.check_output([environment.bin / "comm-run", "printenv", "COMM_TORCH_DEFAULT"]) == b"1\n"

    environment.add_torch()
    result = python(TENSORS, interpreter=environment.bin / "python", NAME="libcomm", COMM_SOCKET_IFNAME="lo")
    if source == "wheel":
        assert result.stdout == "tensor([2.]) shm\n", result.stderr
    else:
        assert re.search("ImportError: libcomm was built without torch .* pip install", result.stderr)


@pytest.mark.parametrize("source", SOURCES)
def test_with_torch(environment, source):
    environment.add_torch()
    environment.install(SOURCES[source])
    assert environment.output_of(ARRAYS) == "[0. 2. 4.]"
    assert environment.output_of(TENSORS, NAME="libcomm") == "tensor([2.]) shm"
    assert environment.output_of(TENSORS, NAME="gloo", COMM_TORCH_DEFAULT="1") == "tensor([2.]) shm"


def test_a_type_checker_takes_what_is_right_and_finds_what_is_wrong(environment):
    environment.install(SOURCES["wheel"], "mypy")
    result = subprocess.run([environment.bin / "mypy", "--strict", "-c", TYPED], capture_output=True, text=True)
    wrong = [str(number) for number, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")]
    assert re.findall(r"^\S+:(\d+): error", result.stdout, re.MULTILINE) == wrong, result.stdout
