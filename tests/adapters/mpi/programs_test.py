"""Programs that others wrote, as Debian and PyPI ship them. Debian builds its own for Open MPI alone."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import jobs

OPEN_MPI, MPICH = "mpirun.openmpi", "mpirun.mpich"


class Programs(unittest.TestCase):
    def test_hpcc_verifies(self):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy("/usr/share/doc/hpcc/examples/_hpccinf.txt", Path(folder, "hpccinf.txt"))
            job = jobs.run(OPEN_MPI, 4, jobs.COMM_RUN, "hpcc", cwd=folder, timeout=900, OPENBLAS_NUM_THREADS="1")
            report = Path(folder, "hpccoutf.txt").read_text()
        summary = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
        self.assertEqual(summary["Success"], "1")
        self.assertEqual((summary["MPIRandomAccess_Errors"], summary["PTRANS_residual"]), ("0", "0"))
        self.assertLess(float(summary["MPIFFT_maxErr"]), 1e-12)
        self.assertNotIn("FAILED", report)
        self.assertLessEqual({"Allreduce", "Alltoall", "Barrier", "Bcast"}, set(job.calls()[0]))

    def test_lammps_melts_with_the_same_energies(self):
        melt = ("lmp", "-in", "/usr/share/lammps/examples/melt/in.melt", "-log", "none")
        plain, on_libcomm = jobs.run(OPEN_MPI, 4, *melt), jobs.run(OPEN_MPI, 4, jobs.COMM_RUN, *melt)
        steps, our_steps = (re.search(r"^ *Step .*?^Loop", job.output, re.M | re.S)[0] for job in (plain, on_libcomm))
        self.assertEqual(len(steps.splitlines()), 8)
        self.assertEqual(our_steps, steps)
        self.assertGreater(on_libcomm.calls()[0]["Allreduce"], 50)

    def check_mpi4py(self, mpirun, **variables):
        command = (os.environ["MPI4PY_PYTHON"], Path(__file__).with_name("with_mpi4py.py"))
        taken, _ = jobs.run(mpirun, 3, jobs.COMM_RUN, *command, **variables).calls()
        self.assertLessEqual({"Allreduce", "Iallreduce", "Scan", "Bcast", "Alltoallv", "Gatherv"}, set(taken))

    def test_mpi4py_on_open_mpi(self):
        self.check_mpi4py(OPEN_MPI, MPI4PY_MPIABI="openmpi")

    def test_mpi4py_on_mpich(self):
        library = subprocess.check_output(["cc", "-print-file-name=libmpich.so.12"], text=True).strip()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "libmpi.so.12").symlink_to(library)  # the wheel asks for MPICH's own name, not Debian's
            self.check_mpi4py(MPICH, MPI4PY_MPIABI="mpich", LD_LIBRARY_PATH=folder)


if __name__ == "__main__":
    unittest.main()
