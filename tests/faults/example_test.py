"""examples/survive.c and replace.c keep summing through a kill, however their ranks were started."""

import os
import re
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SURVIVE = os.environ["SURVIVE"]
REPLACE = os.environ["REPLACE"]


class Survive(unittest.TestCase):
    def check(self, output, victim):
        # The ranks' numbers are 1 to 4. The victim saw ten steps end, but a survivor may have been still in the tenth.
        (step,) = {int(step) for step in re.findall(r"goes on from step (\d+) as rank \d of 3", output)}
        self.assertIn(step, (9, 10))
        totals = dict(re.findall(r"^rank (\d) finished with a total of (\d+)$", output, re.MULTILINE))
        expected = str(20 * 10 - (20 - step) * (victim + 1))
        self.assertEqual(totals, {str(rank): expected for rank in range(4) if rank != victim}, output)

    def test_with_no_launcher(self):
        with socket.socket() as reserved:
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            job = {**os.environ, "WORLD_SIZE": "4", "COMM_ROOT": f"127.0.0.1:{reserved.getsockname()[1]}"}
            ranks = [
                subprocess.Popen([SURVIVE, "0"], env={**job, "RANK": str(rank)}, stdout=subprocess.PIPE, text=True)
                for rank in range(4)
            ]
            output = "".join(rank.communicate(timeout=200)[0] for rank in ranks)
        self.assertEqual([rank.returncode for rank in ranks], [-signal.SIGKILL, 0, 0, 0])
        self.check(output, 0)

    @unittest.skipUnless("MPIRUN" in os.environ, "this build has no mpirun")
    def test_under_mpirun(self):
        for victim in (0, 2):
            command = [os.environ["MPIRUN"], "--enable-recovery", "-np", "4", SURVIVE, str(victim)]
            self.check(
                subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=200, check=False).stdout, victim
            )


class Replace(unittest.TestCase):
    @unittest.skipUnless("MPIRUN" in os.environ, "this build has no mpirun")
    def test_a_process_from_outside_mpirun_takes_the_place_of_rank_0(self):
        with tempfile.TemporaryDirectory() as folder:
            job_file = Path(folder, "a job")
            options = {"env": {**os.environ, "COMM_JOB_FILE": str(job_file)}, "stdout": subprocess.PIPE, "text": True}
            command = [os.environ["MPIRUN"], "--enable-recovery", "-x", "COMM_JOB_FILE", "-np", "4", REPLACE, "0"]
            with subprocess.Popen(command, **options) as job:
                while not job_file.exists() and job.poll() is None:
                    time.sleep(0.01)
                output = subprocess.run([REPLACE, "--join"], timeout=200, check=True, **options).stdout
                output += job.communicate(timeout=200)[0]
        totals = re.findall(r"^rank (\d) finished with a total of (\d+)$", output, re.MULTILINE)
        self.assertEqual(sorted(totals), [(str(rank), str(20 * 10)) for rank in range(4)], output)


if __name__ == "__main__":
    unittest.main()
