"""Jobs that run until a test ends, in network namespaces where comm-top sees no others."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

TOP = os.environ["TOP"]
LIMIT = 60
PORTS = itertools.count(29400)
os.environ["PATH"] += ":/usr/sbin:/sbin"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=LIMIT, check=False, **options)


def output(*command):
    result = run(*command)
    assert result.returncode == 0, result
    return result.stdout


def eventually(attempt):
    """Repeats `attempt` until its assertions hold."""
    deadline = time.monotonic() + LIMIT
    while True:
        try:
            return attempt()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def survey(host=()):
    """Each job by the pid of its rank 0, with its ranks by number and the first of them as `first`."""
    jobs = {}
    for job in json.loads(output(*host, TOP, "--json"))["jobs"]:
        ranks = sorted(job["ranks"], key=lambda rank: rank["rank"])
        jobs[ranks[0]["pid"]] = job | {"ranks": ranks, "first": job["ranks"][0]["rank"]}
    return jobs


class Job:
    """See steps.c. `hosts` has the command that leads to each rank's host."""

    def __init__(self, test, pattern, late, hosts=((),) * 4, milliseconds=50, **settings):
        self.late = late
        self.errors = test.folder / f"errors{(port := next(PORTS))}"
        root = "10.77.0.1" if hosts[0] != hosts[-1] else "127.0.0.1"
        settings |= {"WORLD_SIZE": str(len(hosts)), "COMM_ROOT": f"{root}:{port}"}
        command = [os.environ["STEPS"], pattern, str(late), str(milliseconds)]
        with self.errors.open("a") as errors:
            self.ranks = [
                test.start(*host, *command, stderr=errors, env=os.environ | settings | {"RANK": str(rank)})
                for rank, host in enumerate(hosts)
            ]
        for rank in self.ranks:
            test.assertEqual(rank.stdout.readline(), "running\n", self.errors.read_text())
        self.key = self.ranks[0].pid

    def warnings(self):
        return [line for line in self.errors.read_text().splitlines() if "straggler" in line]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *command, **options):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def two_hosts(self, names=("node0", "node1")):
        """Returns the commands that lead to them."""
        hold = "import signal, socket, sys; socket.sethostname(sys.argv[1]); print(flush=True); signal.pause()"
        holders = [self.start("unshare", "--net", "--uts", sys.executable, "-c", hold, name) for name in names]
        for holder in holders:
            holder.stdout.readline()
        output(*f"ip link add eth0 netns {holders[0].pid} type veth peer name eth0 netns {holders[1].pid}".split())
        hosts = [("nsenter", "--net", "--uts", "--target", str(holder.pid)) for holder in holders]
        for number, host in enumerate(hosts, 1):
            output(*host, "sh", "-ec", f"ip a add 10.77.0.{number}/24 dev eth0; ip link set eth0 up; ip link set lo up")
        return hosts


def main():
    if "TOP_TEST_HAS_NETWORK" not in os.environ:
        unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() != 0 else [])
        if run(*unshare, "true").returncode != 0:
            print("it needs root or unprivileged user namespaces")
            sys.exit(77)
        os.execvpe("unshare", [*unshare, sys.executable, *sys.argv], os.environ | {"TOP_TEST_HAS_NETWORK": "1"})
    output("ip", "link", "set", "lo", "up")
    unittest.main()
