"""Builds the timer for each library, and says how to launch it in each scenario."""

import hashlib
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tools.bench.scenarios import Scenario

HERE = Path(__file__).resolve().parent
CONDA = {"openmpi5": ["openmpi=5", "ucc", "ucx"], "mpich": ["mpich"]}


@dataclass(frozen=True)
class Runner:
    name: str
    command: list[str]


@dataclass(frozen=True)
class Folders:
    peers: Path  # for those from conda-forge and PyPI, and for every peer's timer
    scratch: Path
    libcomm: Path  # where it is installed


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed with status {done.returncode}: {' '.join(words)}")
    return done.stdout


@cache
def mpi_prefix(folders: Folders, name: str) -> Path | None:
    """Installs it on first use."""
    prefix = (folders.peers / name).resolve()
    if (prefix / "bin/mpiexec").exists():
        return prefix
    if name in CONDA and not shutil.which("micromamba"):
        print(f"leaving out {name}: installing it needs micromamba", file=sys.stderr)
        return None
    if name == "intel" and platform.machine() != "x86_64":
        print("leaving out Intel MPI: it needs x86-64", file=sys.stderr)
        return None
    print(f"installing {name} in {prefix}", file=sys.stderr)
    if name in CONDA:
        run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *CONDA[name])
    else:
        run(sys.executable, "-m", "venv", prefix)
        run(prefix / "bin/pip", "install", "impi-rt", "impi-devel")
    return prefix


def library_folder(prefix: Path, library: str) -> Path | None:
    patterns = [f"{folder}/lib{library}.so" for folder in ("lib", "lib64", "lib/*-linux-*")]
    return next((found.parent for pattern in patterns for found in prefix.glob(pattern)), None)


@cache
def timer(folders: Folders, name: str, library: str, prefix: Path | None = None) -> str:
    """With the system's Open MPI, unless `prefix` holds another MPI. A peer's timer is kept for later runs."""
    compiler = "g++" if prefix and library == "mpi" else "mpicxx.openmpi"
    linked = library.removeprefix("lib")
    paths = []
    if prefix:
        folder = library_folder(prefix, linked)
        paths = [f"-I{prefix}/include", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    sources = [HERE / "timer.cpp", HERE / f"with_{library}.cpp"]
    flags = ["-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX", *paths, f"-l{linked}"]
    recipe = [compiler, *flags, *(path.read_text() for path in [*sources, *sorted(HERE.glob("*.hpp"))])]
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    program = (folders.scratch if library == "libcomm" else folders.peers) / f"timer-{name}-{digest}"
    if not program.exists():
        print(f"building the timer for {name}", file=sys.stderr)
        program.parent.mkdir(parents=True, exist_ok=True)
        unfinished = program.with_suffix(".new")
        run(compiler, *sources, "-o", unfinished, *flags)
        unfinished.replace(program)
    return str(program)


def mca(**settings: object) -> list[str]:
    return [word for key, value in settings.items() for word in ("--mca", key, str(value))]


def open_mpi(mpirun: object, scenario: Scenario) -> list[str]:
    unbound = ["--oversubscribe", "--bind-to", "none"] if scenario.crowded else []
    yielding = mca(mpi_yield_when_idle=1) if scenario.shares_cores else []
    return [str(mpirun), "--allow-run-as-root", "-np", str(scenario.ranks), *unbound, *yielding]


def intel_mpi(prefix: Path, scenario: Scenario) -> list[str]:
    settings = [f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm"]
    if scenario.crowded:
        settings += ["I_MPI_PIN=0"]
    if scenario.shares_cores:
        settings += ["I_MPI_THREAD_YIELD=2", "I_MPI_SPIN_COUNT=1"]
    options = ["-bootstrap", "fork", "-localhost", "127.0.0.1", "-n", str(scenario.ranks)]
    if scenario.pool:  # Its own way to put buffers in shared memory.
        options += ["-genv", "I_MPI_SHM_HEAP", "1", "-genv", "LD_PRELOAD", f"{prefix}/lib/libmpi_shm_heap_proxy.so"]
    return ["env", *settings, f"{prefix}/bin/mpiexec", *options]


def runners(folders: Folders, scenario: Scenario) -> list[Runner]:
    tcp = scenario.tcp
    # UCC and MPICH spin without yielding, which takes minutes when ranks are crowded.
    pair_on_host = not scenario.crowded and not tcp
    sockets = mca(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo")
    four = open_mpi("mpirun.openmpi", scenario)

    path = sockets if tcp else mca(pml="ob1", btl="self,vader")
    found = [Runner("Open MPI 4", [*four, *path, timer(folders, "openmpi4", "mpi")])]
    if prefix := mpi_prefix(folders, "openmpi5"):
        five = open_mpi(prefix / "bin/mpirun", scenario)
        program = timer(folders, "openmpi5", "mpi", prefix)
        path = sockets + mca(coll="^ucc,hcoll") if tcp else mca(pml="ob1", btl="self,sm")
        found.append(Runner("Open MPI 5", [*five, *path, program]))
        if pair_on_host:
            ucc = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", coll_ucc_enable=1, coll_ucc_priority=100)
            found.append(Runner("UCC", [*five, *ucc, program]))
    if pair_on_host and (prefix := mpi_prefix(folders, "mpich")):
        hydra = [str(prefix / "bin/mpiexec"), "-n", "2", "-bind-to", "core"]
        found.append(Runner("MPICH", [*hydra, timer(folders, "mpich", "mpi", prefix)]))
    if not tcp and (prefix := mpi_prefix(folders, "intel")):
        found.append(Runner("Intel MPI", [*intel_mpi(prefix, scenario), timer(folders, "intel", "mpi", prefix)]))
    if tcp:
        found.append(Runner("Gloo", [*four, "--bind-to", "none", timer(folders, "gloo", "gloo")]))

    path = ["-x", "COMM_TRANSPORTS=tcp", "-x", "COMM_SOCKET_IFNAME=lo"] if tcp else []
    return [*found, Runner("libcomm", [*four, *path, timer(folders, "libcomm", "libcomm", folders.libcomm)])]
