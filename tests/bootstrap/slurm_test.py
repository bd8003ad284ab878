"""Starts ranks with a real Slurm, whose daemons live in namespaces and a folder of their own. PROGRAM is sum_ranks."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

os.environ["PATH"] += ":/usr/sbin:/sbin"
PROGRAM = os.environ["PROGRAM"]
NODES = {"node1": "10.7.0.1", "node2": "10.7.0.2"}
UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
ReturnToService=2
NodeName=node[1-2] CPUs=16
PartitionName=all Nodes=ALL Default=YES
"""


def run(*command):
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=60)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("Slurm did not come up")
        time.sleep(0.05)


def start_cluster(folder):
    """This process's network is node1's. The daemons end with it, as its PID namespace does."""
    (folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in NODES.items()))
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    os.environ |= {"SLURM_CONF": str(folder / "slurm.conf"), "COMM_TIMEOUT": "30"}
    os.chdir(folder)
    network = f"""
        mount --bind hosts /etc/hosts
        mount -t tmpfs none /run
        hostname node1
        ip link set lo up
        ip netns add node2
        ip link add cable up type veth peer name cable netns node2
        ip address add {NODES["node1"]}/24 dev cable
        ip -n node2 address add {NODES["node2"]}/24 dev cable
        ip -n node2 link set cable up
        ip -n node2 link set lo up
    """
    run("sh", "-ec", network)

    def start(*command):
        with (folder / "daemons.log").open("a") as log:
            subprocess.Popen(command, stdout=log, stderr=log)

    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists)
    start("slurmctld", "-D")
    start("slurmd", "-D")
    start("nsenter", "--net=/run/netns/node2", "unshare", "--uts", "sh", "-c", "hostname node2 && exec slurmd -D")
    wait_until(lambda: run("sinfo", "--noheader", "--format=%D %t").split() == ["2", "idle"])


def job_of(size):
    return [f"{rank} of {size}: {size * (size + 1) // 2}" for rank in range(size)]


def output_of(script):
    return sorted(run("sh", "-ec", script).splitlines())


class Slurm(unittest.TestCase):
    def test_a_step_meets_on_one_node_and_on_two(self):
        for placing in ("-N 1", "-N 1 -w node2", "-N 2", "-N 2 --distribution=cyclic", "-N 2 --mpi=pmi2"):
            with self.subTest(placing):
                self.assertEqual(output_of(f'srun {placing} -n 5 "$PROGRAM"'), job_of(5))

    def test_rank_0_need_not_be_on_the_node_that_is_named(self):
        Path("placing").write_text("node2\nnode1\nnode2\n")
        for start in (
            "SLURM_HOSTFILE=placing srun --distribution=arbitrary",
            "COMM_ROOT=node2:29500 srun -N 2",
            "MASTER_ADDR=node2 srun -N 2",
        ):
            with self.subTest(start):
                self.assertEqual(output_of(f'{start} -n 3 "$PROGRAM"'), job_of(3))

    def test_steps_of_one_job_run_side_by_side(self):
        steps = 'srun --overlap -n 2 "$PROGRAM" & srun --overlap -n 3 "$PROGRAM"; wait'
        self.assertEqual(output_of(f"salloc --quiet -N 2 -n 4 sh -c '{steps}'"), sorted(job_of(2) + job_of(3)))

    def test_a_batch_script_is_one_rank_and_its_steps_are_jobs(self):
        script = '"$PROGRAM"; srun "$PROGRAM"'
        lines = output_of(f"sbatch --quiet --wait -N 2 -n 4 -o batch.out --wrap '{script}'; cat batch.out")
        self.assertEqual(lines, sorted(job_of(1) + job_of(4)))

    def test_a_heterogeneous_step_is_one_job(self):
        self.assertEqual(output_of('srun --quiet -w node1 -n 1 "$PROGRAM" : -w node2 -n 2 "$PROGRAM"'), job_of(3))

    def test_a_launcher_inside_a_step_wins(self):
        mpirun = "mpirun --allow-run-as-root --oversubscribe --mca plm isolated --mca ras ^slurm"
        self.assertEqual(output_of(f'srun -n 1 {mpirun} -np 3 "$PROGRAM"'), job_of(3))


def main():
    if "IN_NAMESPACES" not in os.environ:
        if not shutil.which("slurmd") or subprocess.run([*UNSHARE, "true"], check=False).returncode != 0:
            print("this needs Slurm, and root's right to make namespaces")
            sys.exit(77)
        # Slurm waits for its orphans to be reaped, which the shell does as the namespace's first process.
        os.execvp(UNSHARE[0], [*UNSHARE, "sh", "-c", 'IN_NAMESPACES=1 "$@"; exit', "sh", sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        passed = False
        try:
            start_cluster(Path(folder))
            passed = unittest.main(exit=False).result.wasSuccessful()
        finally:
            if not passed:
                print(Path(folder, "daemons.log").read_text()[-4000:])
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
