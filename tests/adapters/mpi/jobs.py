"""Starts MPI jobs, with or without comm-run, and reads what they report."""

import os
import re
import subprocess
from dataclasses import dataclass

COMM_RUN = os.environ["TESTED_COMM_RUN"]
ENVIRONMENT = os.environ | {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",  # probing for the others takes longer than most tests
    "OMPI_MCA_btl": "^openib,ofi,uct",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "COMM_DEBUG": "info",
}
REPORT = re.compile(r"libcomm info \[rank (\d+)\] MPI calls taken: (.*); passed on: (.*)")


@dataclass
class Job:
    status: int
    output: str
    errors: str

    def calls(self, rank=0):
        """The calls that a rank took and those that it passed on, each by function."""
        reports = [found for found in REPORT.finditer(self.errors) if int(found[1]) == rank]
        assert len(reports) == 1, self.errors
        return [{name: int(n) for name, n in re.findall(r"([A-Z]\w+) (\d+)", part)} for part in reports[0].groups()[1:]]


def run(mpirun, ranks, *command, status=0, cwd=None, timeout=240, **variables):
    """Fails unless the job ends with `status`, or, for None, with any but 0."""
    words = ["timeout", "--kill-after=10", str(timeout), mpirun, "-n", str(ranks), *map(str, command)]
    done = subprocess.run(
        words, env=ENVIRONMENT | variables, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    expected = done.returncode not in (0, 124, 137) if status is None else done.returncode == status
    assert expected, f"{words} ended with {done.returncode}:\n{done.stdout}\n{done.stderr[-6000:]}"
    return Job(done.returncode, done.stdout, done.stderr)
