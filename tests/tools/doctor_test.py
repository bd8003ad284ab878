"""Runs comm-doctor as its users do. COMM_DOCTOR and MPIRUN say where the programs are."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from programs import finish, spawn

DOCTOR = os.environ.pop("COMM_DOCTOR")
ROOT = Path(__file__).resolve().parents[2]
os.environ["PATH"] += ":/usr/sbin:/sbin"


def run(*command, **environment):
    return finish(spawn(*command, **environment))


def links(report):
    """Each pair's transport, latency, two bandwidths and whether it is marked."""
    rows = re.findall(r"^ +(\d+) +(\d+)  (\w+) +([\d.]+) +([\d.]+) +([\d.]+)(  slow)?$", report, re.MULTILINE)
    return {(int(low), int(high)): (kind, *map(float, rest), bool(slow)) for low, high, kind, *rest, slow in rows}


class Alone(unittest.TestCase):
    def test_it_reports_the_limits_that_it_runs_under(self):
        core = str(min(os.sched_getaffinity(0)))
        result = run("taskset", "-c", core, "prlimit", "--nofile=200:2000", "--memlock=65536", DOCTOR)
        self.assertRegex(result.stdout, r"\n  lo +up .* 127\.0\.0\.1")
        self.assertRegex(result.stdout, r"memlock +64 KiB")
        self.assertRegex(result.stdout, r"cores +1 of")
        self.assertRegex(result.stdout, r"single copy +process_vm_readv is")
        self.assertRegex(result.stdout, r"descriptors +200 .*\n  PROBLEM: .*\n +cure: ulimit -n 2000\n")
        self.assertRegex(result.stdout, r"shm +works\n(.*\n)+  tcp +works")
        self.assertEqual(result.returncode, 1)

    def test_every_setting_is_known_and_a_slip_in_one_is_named(self):
        names = re.findall(r"const char\* \w+; +/\* (COMM_\w+) \*/", (ROOT / "include/comm/comm.h").read_text())
        self.assertIn("COMM_TIMEOUT", names)
        report = run(DOCTOR, COMM_TIMOUT="5", COMM_OF_ANOTHER_PROGRAM="1", **dict.fromkeys(names, "")).stdout
        self.assertEqual(re.findall(r"(\w+)=.*not one of", report), ["COMM_OF_ANOTHER_PROGRAM", "COMM_TIMOUT"])
        self.assertEqual(
            re.findall(r"(\w+) is ignored\n +cure: spell it (\w+)", report), [("COMM_TIMOUT", "COMM_TIMEOUT")]
        )

    def test_it_says_which_of_nccls_variables_have_an_effect(self):
        with tempfile.NamedTemporaryFile("w") as file:
            print("NCCL_PROTO=LL", "NCCL_IB_PKEY=2", "NCCL_IB_SL=1", "NCCL_IB_TC 3", sep="\n", file=file, flush=True)
            report = run(DOCTOR, NCCL_CONF_FILE=file.name, NCCL_ALGO="Ring", NCCL_NET="OFI", COMM_IB_SL="0").stdout
        ignored = re.findall(r"(NCCL_\w+)=.*\(no effect", report)
        self.assertLessEqual({"NCCL_ALGO", "NCCL_IB_SL", "NCCL_NET", "NCCL_PROTO"}, set(ignored))
        self.assertIn(f"NCCL_IB_PKEY=2 in {file.name}  (COMM_IB_PKEY=index:2,", report)
        self.assertIn(f"PROBLEM: {file.name}, line 4, is ignored: write NAME=value", report)

    def test_it_shows_the_values_that_nccls_variables_become(self):
        report = run(DOCTOR, NCCL_IB_RETRY_CNT="13", NCCL_P2P_LEVEL="LOC", NCCL_NET_GDR_LEVEL="PXN").stdout
        for setting in ("IB_RETRY_COUNT=7", "DEVICE_TIERS=gpudirect,staged", "GPUDIRECT_LEVEL=PXB"):
            self.assertIn(f"(COMM_{setting}, ", report)

    def test_a_number_of_nccls_ends_at_the_first_mark(self):
        report = run(DOCTOR, NCCL_IB_DISABLE="1;", NCCL_IB_GID_INDEX="3 // RoCE v2", NCCL_IB_TC="0x6a,").stdout
        for setting in ("TRANSPORTS=shm,tcp", "IB_GID_INDEX=3", "IB_TC=106"):
            self.assertIn(f"(COMM_{setting}, ", report)

    def test_json_has_the_same_problems_and_keeps_text_as_text(self):
        odd = '"},\\\n\t{0}é'
        for environment in ({}, {"COMM_SOCKET_IFNAME": "nosuch0"}):
            result = run(DOCTOR, "--json", COMM_TIMOUT=odd + "\udcff", **environment)
            report = json.loads(result.stdout)
            self.assertEqual((result.returncode, report["links"], report["hosts"]), (1, [], [os.uname().nodename]))
            self.assertIn(f"COMM_TIMOUT={odd}\ufffd  (not one of libcomm's)", report["facts"]["Settings"])
            slip = {"topic": "Settings", "problem": "COMM_TIMOUT is ignored", "cure": "spell it COMM_TIMEOUT"}
            self.assertIn({"host": report["hosts"][0]} | slip, report["problems"])
            text = run(DOCTOR, COMM_TIMOUT="5", **environment).stdout
            self.assertEqual([each["problem"] for each in report["problems"]], re.findall("PROBLEM: (.*)", text))

    def test_a_setting_that_stops_init_is_a_problem_in_a_whole_report(self):
        result = run(DOCTOR, COMM_SOCKET_IFNAME="nosuch0")
        self.assertIn("Interfaces", result.stdout)
        self.assertRegex(result.stdout, r"PROBLEM: init fails: .*COMM_SOCKET_IFNAME=nosuch0 matches no interface")
        self.assertEqual(result.returncode, 1)

    def test_ranks_that_cannot_start_still_leave_a_report(self):
        result = run(DOCTOR, "-np", "2", "--json", COMM_TIMEOUT="soon")
        self.assertEqual((result.returncode, json.loads(result.stdout)["problems"][-1]["topic"]), (1, "Job"))
        self.assertIn("COMM_TIMEOUT is 'soon'", result.stderr)

    def test_a_live_jobs_file_is_listed_and_left_alone(self):
        with tempfile.TemporaryDirectory() as folder:
            report = run(DOCTOR, COMM_JOB_FILE=f"{folder}/absent/job").stdout
            self.assertIn(f"COMM_JOB_FILE={folder}/absent/job\n", report)
            self.assertNotIn("init fails", report)
            self.assertIn("tcp   works", report)

    def test_bad_options_are_refused(self):
        for arguments in (["-np"], ["-np", "0"], ["--np=many"], ["--fast"]):
            result = run(DOCTOR, *arguments)
            self.assertEqual((result.returncode, result.stdout), (2, ""), arguments)
            self.assertRegex(result.stderr, "-np|--fast")


class Pairs(unittest.TestCase):
    def test_each_pair_has_its_transport_and_figures(self):
        report = run(
            "taskset", "-c", str(min(os.sched_getaffinity(0))), DOCTOR, "-np", "3", COMM_TRANSPORTS="tcp"
        ).stdout
        self.assertEqual(list(links(report)), [(0, 1), (0, 2), (1, 2)])
        for transport, *figures, _ in links(report).values():
            self.assertEqual(transport, "tcp")
            self.assertGreater(min(figures), 0)
        self.assertIn("outnumber the 1 core", report)

    def test_json_has_each_links_figures_and_the_jobs_problems(self):
        core = str(min(os.sched_getaffinity(0)))
        report = json.loads(run("taskset", "-c", core, DOCTOR, "--json", "-np", "2", COMM_TRANSPORTS="tcp").stdout)
        (link,) = report["links"]
        self.assertEqual((link["rank"], link["peer"], link["transport"]), (0, 1, "tcp"))
        self.assertGreater(min(link["latency_us"], link["to_gbs"], link["from_gbs"]), 0)
        self.assertEqual(link["slow"], report["facts"]["Links"][1].endswith("slow"))
        self.assertIn((None, "Job"), [(each["host"], each["topic"]) for each in report["problems"]])

    @unittest.skipUnless("MPIRUN" in os.environ, "there is no mpirun")
    def test_it_runs_under_mpirun(self):
        report = run(os.environ["MPIRUN"], "-np", "2", DOCTOR).stdout
        self.assertEqual(links(report)[0, 1][0], "shm")


class Hosts(unittest.TestCase):
    """Three network namespaces on a bridge, which is in a fourth."""

    def namespace(self, name):
        name = f"doctor{os.getpid()}{name}"
        if run("sh", "-c", 'ip netns add "$0"', name).returncode != 0:
            self.skipTest("this process may not make network namespaces")
        self.addCleanup(run, "ip", "netns", "delete", name)
        return name

    def test_a_slowed_host_is_pointed_at(self):
        switch = self.namespace("switch")
        hosts = [self.namespace(f"host{rank}") for rank in range(3)]
        commands = [f"ip -n {switch} link add name bridge0 up type bridge"]
        for rank, host in enumerate(hosts):
            commands += [
                f"ip -n {switch} link add port{rank} master bridge0 up type veth peer name eth0 netns {host}",
                f"ip -n {host} address add 10.77.0.{rank + 1}/24 dev eth0",
                f"ip -n {host} link set eth0 up",
                f"ip -n {host} link set lo up",
            ]
        subprocess.run(["sh", "-ec", "\n".join(commands)], check=True)
        # The sound links have a limit too, so that their speed does not depend on how busy the machine is.
        for host, rate in zip(hosts, ["200mbit", "200mbit", "8mbit"], strict=True):
            if run(*f"tc -n {host} qdisc add dev eth0 root tbf rate {rate} burst 8k limit 1m".split()).returncode != 0:
                self.skipTest("this kernel has no token bucket filter")

        names = ["twin", "twin", "node2"]  # hosts that share a name are still examined apart

        def rank_on(rank, limits):
            name_host = f'hostname {names[rank]} && {limits} exec "$0"'
            command = ["ip", "netns", "exec", hosts[rank], "unshare", "--uts", "sh", "-c", name_host, DOCTOR]
            return spawn(*command, RANK=str(rank), WORLD_SIZE="3", COMM_ROOT="10.77.0.1:29400", COMM_TIMEOUT="120")

        results = [finish(rank) for rank in [rank_on(0, ""), rank_on(1, "ulimit -n 300 &&"), rank_on(2, "")]]
        report = results[0].stdout
        self.assertEqual([result.returncode for result in results], [1, 1, 1], results)
        self.assertEqual([pair for pair, link in links(report).items() if link[-1]], [(0, 2), (1, 2)], report)
        self.assertIn("which all end at rank 2 (node2)", report)
        self.assertIn("On twin#2\n  PROBLEM: the descriptor limit", report)
        _, _, to_slowed, from_slowed, _ = links(report)[0, 2]
        self.assertLess(from_slowed, 0.0013, report)  # 8 Mb/s is 0.001 GB/s
        self.assertGreater(to_slowed, from_slowed, report)


class SoftRoce(unittest.TestCase):
    def test_ports_gids_and_a_low_memlock_limit_are_shown(self):
        result = run(str(ROOT / "tests/softroce/run"), f"ulimit -l 65536 && COMM_TRANSPORTS=rdma {DOCTOR} -np 2")
        if result.returncode == 77:
            self.skipTest(result.stderr)
        self.assertRegex(result.stdout, r"rxe0:1  ACTIVE, Ethernet.*\n(.*GID.*\n)*.*GID \d+ +::ffff:[\d.]+ +RoCE v2")
        self.assertRegex(result.stdout, r"PROBLEM: the memlock limit.*\n +cure: ulimit -l unlimited")
        self.assertRegex(result.stdout, r"rdma +works")
        self.assertEqual(links(result.stdout)[0, 1][0], "rdma")


if __name__ == "__main__":
    outcome = unittest.main(exit=False, verbosity=2).result
    sys.exit(77 if len(outcome.skipped) == outcome.testsRun else not outcome.wasSuccessful())
