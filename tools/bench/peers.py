"""Builds the timer for each library, and says how to launch it in each scenario."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent
CONDA = {"openmpi5": ["openmpi=5", "ucc", "ucx"], "mpich": ["mpich"]}


@dataclass(frozen=True)
class Runner:
    name: str
    command: list[str]


@dataclass(frozen=True)
class Folders:
    work: Path  # for the timers and the peers from conda-forge
    libcomm: Path  # where it is installed


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nfailed with status {done.returncode}: {' '.join(words)}")
    return done.stdout


@cache
def conda_prefix(folders: Folders, name: str) -> Path | None:
    prefix = folders.work / name
    if not (prefix / "bin/mpiexec").exists():
        if not shutil.which("micromamba"):
            print(f"leaving out {name}: installing it needs micromamba", file=sys.stderr)
            return None
        print(f"installing {name} in {prefix}", file=sys.stderr)
        run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *CONDA[name])
    return prefix


@cache
def timer(folders: Folders, name: str, library: str, prefix: Path | None = None) -> str:
    """With the system's Open MPI, unless `prefix` holds another MPI."""
    program = folders.work / f"timer-{name}"
    compiler = "g++" if prefix and library == "mpi" else "mpicxx.openmpi"
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"] if prefix else []
    sources = [HERE / "timer.cpp", HERE / f"with_{library}.cpp"]
    linked = "-l" + library.removeprefix("lib")
    run(compiler, "-std=c++20", "-O2", "-DOMPI_SKIP_MPICXX", *sources, "-o", program, *paths, linked)
    return str(program)


def mca(**settings: object) -> list[str]:
    return [word for key, value in settings.items() for word in ("--mca", key, str(value))]


def runners(folders: Folders, scenario: str) -> list[Runner]:
    crowded, tcp = scenario == "crowded", scenario == "tcp"
    ranks = ["8", "--oversubscribe", "--bind-to", "none", *mca(mpi_yield_when_idle=1)] if crowded else ["2"]
    sockets = mca(pml="ob1", btl="self,tcp", btl_tcp_if_include="lo")
    four = ["mpirun.openmpi", "--allow-run-as-root", "-np", *ranks]

    path = sockets if tcp else mca(pml="ob1", btl="self,vader")
    found = [Runner("Open MPI 4", [*four, *path, timer(folders, "openmpi4", "mpi")])]
    if prefix := conda_prefix(folders, "openmpi5"):
        five = [str(prefix / "bin/mpirun"), *four[1:]]
        program = timer(folders, "openmpi5", "mpi", prefix)
        path = sockets + mca(coll="^ucc,hcoll") if tcp else mca(pml="ob1", btl="self,sm")
        found.append(Runner("Open MPI 5", [*five, *path, program]))
        # UCC and MPICH spin without yielding, which takes minutes when ranks are crowded.
        if not crowded and not tcp:
            ucc = mca(pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any", coll_ucc_enable=1, coll_ucc_priority=100)
            found.append(Runner("UCC", [*five, *ucc, program]))
    if not crowded and not tcp and (prefix := conda_prefix(folders, "mpich")):
        hydra = [str(prefix / "bin/mpiexec"), "-n", "2", "-bind-to", "core"]
        found.append(Runner("MPICH", [*hydra, timer(folders, "mpich", "mpi", prefix)]))
    if tcp:
        found.append(Runner("Gloo", [*four, "--bind-to", "none", timer(folders, "gloo", "gloo")]))

    path = ["-x", "COMM_TRANSPORTS=tcp", "-x", "COMM_SOCKET_IFNAME=lo"] if tcp else []
    return [*found, Runner("libcomm", [*four, *path, timer(folders, "libcomm", "libcomm", folders.libcomm)])]
