"""Runs comm-perf as its users do. COMM_PERF, FAULTS and MPIRUN say where the programs are."""

import contextlib
import csv
import json
import os
import signal
import socket
import subprocess
import time
import unittest
from pathlib import Path

from programs import LIMIT, finish, spawn

PERF = os.environ.pop("COMM_PERF")
QUICK = "-n 1 -w 0"

# The bus bandwidth's factor on three ranks, and whether the collective can run in place.
COLLECTIVES = {
    "allreduce": (4 / 3, True),
    "reduce": (1, True),
    "reduce_scatter": (2 / 3, True),
    "broadcast": (1, True),
    "gather": (2 / 3, True),
    "scatter": (2 / 3, True),
    "allgather": (2 / 3, True),
    "alltoall": (2 / 3, False),
    "allgatherv": (2 / 3, True),
    "reduce_scatterv": (2 / 3, True),
    "alltoallv": (2 / 3, False),
    "sendrecv": (1, False),
}


def start(arguments, launcher=(), **environment):
    words = arguments.split() if isinstance(arguments, str) else arguments
    return spawn(*launcher, PERF, *words, **environment)


def run(arguments, launcher=(), **environment):
    return finish(start(arguments, launcher, **environment))


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class Case(unittest.TestCase):
    def output(self, arguments, launcher=(), **environment):
        result = run(arguments, launcher, **environment)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def report(self, arguments, launcher=(), **environment):
        report = json.loads(self.output(f"{arguments} {QUICK} --json", launcher, **environment))
        self.assertEqual(report["wrong"], 0)
        return report

    def column(self, name, arguments):
        return [row[name] for row in self.report(arguments)["rows"]]


class Results(Case):
    def test_every_collective_is_right_and_follows_its_formula(self):
        for name, (factor, in_place) in COLLECTIVES.items():
            for memory in ("host", "pool"):
                with self.subTest(name, memory=memory):
                    rows = self.report(f"{name} -np 3 -b 96 -e 384K -f 64 -r all --memory {memory}")["rows"]
                    self.assertEqual({row["size"] for row in rows}, {96, 6144, 393216})
                    for row in rows:
                        self.assertEqual(row["in_place"] is not None, in_place)
                        self.assertEqual(row["algorithm"] == "none", name == "sendrecv")
                        figures = row["out_of_place"]
                        self.assertEqual(figures["wrong"], 0)
                        self.assertAlmostEqual(figures["algbw_gbs"], row["size"] / figures["time_us"] / 1e3)
                        self.assertAlmostEqual(figures["busbw_gbs"], figures["algbw_gbs"] * factor)

    def test_every_collective_runs_alone_and_with_ranks_that_divide_no_size(self):
        for name in COLLECTIVES:
            for ranks in (1, 5):
                with self.subTest(name, ranks=ranks):
                    self.assertEqual(len(self.column("size", f"{name} -np {ranks} -b 0 -e 1001 -i 1001")), 2)

    def test_every_type_and_operation_is_right_on_each_transport(self):
        for transports in ("shm", "tcp"):
            rows = self.report("allreduce -np 3 -b 4K -e 4K -d all -o all", COMM_TRANSPORTS=transports)["rows"]
            self.assertEqual(len({(row["type"], row["redop"]) for row in rows}), 9 * 8 + 6 * 5)

    def test_blocks_are_rounded_as_in_nccl_tests(self):
        rows = self.report("allgather -np 3 -b 40 -e 1000 -i 960")["rows"]
        self.assertEqual([(row["size"], row["count"]) for row in rows], [(0, 0), (960, 80)])

    def test_a_barrier_has_one_row_and_nothing_to_check(self):
        report = json.loads(self.output("barrier -np 2 -b 8 -e 1M -d all --json"))
        (row,) = report["rows"]
        self.assertGreater(row["out_of_place"]["time_us"], 0)
        self.assertIsNone(report["wrong"])


class Output(Case):
    def test_the_table_has_the_columns_of_nccl_tests(self):
        lines = self.output("all_reduce -np 2 -b 8 -e 32 -f 2 -g 1").splitlines()
        figures = ["time", "algbw", "busbw", "#wrong"]
        names = ["#", "size", "count", "type", "redop", "root", *figures, *figures, "algorithm"]
        self.assertIn(names, [line.split() for line in lines])
        rows = [line.split() for line in lines if not line.startswith("#")]
        self.assertEqual([row[:5] for row in rows], [[str(4 * n), str(n), "float", "sum", "-1"] for n in (2, 4, 8)])
        self.assertEqual({(len(row), row[8], row[12]) for row in rows}, {(14, "0", "0")})
        self.assertIn("# Out of bounds values : 0 OK", lines)

    def test_what_was_not_checked_is_not_called_right(self):
        output = self.output("allreduce -e 8 -c 0")
        self.assertIn("N/A", output)
        self.assertNotIn("OK", output)

    def test_csv_has_a_line_for_each_placement_and_percentiles_on_request(self):
        lines = list(csv.DictReader(self.output("broadcast -np 2 -e 1K -r 1 -n 50 -P --csv").splitlines()))
        self.assertEqual([line["placement"] for line in lines], ["out_of_place", "in_place"])
        for line in lines:
            self.assertEqual((line["size"], line["root"], line["wrong"]), ("1024", "1", "0"))
            self.assertTrue(0 < float(line["p50_us"]) <= float(line["p99_us"]))

    def test_the_header_names_hosts_and_transports(self):
        ranks = self.report("alltoall -np 4 -e 1K", COMM_TRANSPORTS="tcp")["run"]["ranks"]
        self.assertEqual([rank["transports"] for rank in ranks[:2]], ["tcp to 1-3", "tcp to 0 2-3"])
        self.assertEqual({rank["host"] for rank in ranks}, {socket.gethostname()})

    def test_a_full_disk_is_an_error(self):
        with open("/dev/full", "w") as full:
            result = subprocess.run([PERF, "barrier"], stdout=full, stderr=subprocess.PIPE, text=True, timeout=LIMIT)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot write the results", result.stderr)


class Options(Case):
    def test_sizes_are_read_as_people_type_them(self):
        sizes = {"8": 8, "8B": 8, "4K": 4096, "4k": 4096, "4KB": 4096, "4KiB": 4096, " 4 kib ": 4096}
        for text, size in (sizes | {"1.5M": 3 << 19, "0.001G": 1073741, "1e3": 1000}).items():
            output = self.output(["broadcast", "-d", "int8", "-b", text, "--maxbytes", text, "--json"])
            self.assertEqual(json.loads(output)["rows"][0]["size"], size, text)

    def test_sizes_step_by_a_sum_or_a_factor(self):
        self.assertEqual(self.column("size", "allreduce -b 8 -e 30 -i 8"), [8, 16, 24])
        self.assertEqual(self.column("size", "allreduce -b 0 -e 16 -f 4 -d int8"), [0, 1, 4, 16])

    def test_types_have_both_libraries_names(self):
        names = self.column("type", "AllGather -e 64 -d Float16,half,float64,f8e4m3,FLOAT8_E5M2")
        self.assertEqual(names, ["half", "half", "double", "f8e4m3", "f8e5m2"])

    def test_a_mistake_is_named(self):
        mistakes = {
            f"allreduce -b {size}": f"'{size}' is not a size" for size in ("4X", "K", "-1", "1.5", "nan", "4KK")
        }
        mistakes |= {
            "": "name a collective",
            "allreduse": "'allreduse' is not one of allreduce",
            "allreduce -e 65T": "over the limit",
            "allreduce -b 2K -e 1K": "--minbytes 2K is above --maxbytes 1K",
            "allreduce -b 1 -e 2 -i 0": "--stepbytes",
            "allreduce -f -2": "--stepfactor",
            "allreduce -n 0": "--iters",
            "allreduce -n 99999999999": "--iters",
            "allreduce -np 0": "-np",
            "allreduce -d complex": "'complex' is not one of int8",
            "allreduce -o bxor": "not defined",
            "allreduce -g 8": "each rank is a process",
            "allreduce --memory disk": "'disk' is not one of host",
            "allreduce --against mpi": "'mpi' is not nccl",
            "allreduce --against nccl --memory pool": "needs --memory device",
            "alltoallv --against nccl": "NCCL has no alltoallv",
            "allreduce --json --csv": "excludes",
            "allreduce --fast": "--fast",
            "broadcast -r 1": "there is no rank 1",
        }
        for arguments, message in mistakes.items():
            result = run(arguments)
            self.assertEqual((result.returncode, result.stdout), (2, ""), arguments)
            self.assertIn(message, result.stderr)

    def test_a_bad_setting_is_named(self):
        result = run("allreduce -np 2 -e 8", COMM_TIMEOUT="soon")
        self.assertEqual(result.returncode, 1)
        self.assertIn("COMM_TIMEOUT", result.stderr)


class Faults(Case):
    def run_with(self, fault):
        return run(f"allreduce -np 3 -e 4K -d int32 {QUICK} --json", FAULT=fault, LD_PRELOAD=os.environ["FAULTS"])

    def wrong(self, fault):
        result = self.run_with(fault)
        self.assertEqual(result.returncode, 0 if fault == "none" else 1, result.stderr)
        (row,) = json.loads(result.stdout)["rows"]
        return row["out_of_place"]["wrong"], row["in_place"]["wrong"]

    def test_the_check_counts_each_kind_of_damage(self):
        self.assertEqual(self.wrong("none"), (0, 0))
        self.assertEqual(self.wrong("last-bit"), (1, 1))
        self.assertEqual(self.wrong("unwritten"), (1, 1))
        self.assertEqual(self.wrong("input"), (1, 0))
        self.assertGreater(min(self.wrong("shifted")), 500)

    def test_a_failed_rank_ends_the_run(self):
        for fault, message in (("exit", "rank 1"), ("mismatch", "1023")):
            result = self.run_with(fault)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(message, result.stderr)

    def test_each_rank_writes_its_last_calls_on_a_failure(self):
        errors = self.run_with("mismatch").stderr
        for rank in range(3):
            self.assertRegex(errors, rf"\[rank {rank}\] .*last collectives: #0 init")
        # The third rank may hear of the failure before it has made the call.
        self.assertRegex(errors, r"\[rank 1\] .*last collectives: .*#\d+ allreduce\(1023 x int32, sum\)")
        self.assertRegex(errors, r"\[rank [02]\] .*last collectives: .*#\d+ allreduce\(1024 x int32, sum\)")


class Launch(Case):
    @contextlib.contextmanager
    def long_run(self):
        """Yields the process and its ranks' ids once the first row has appeared, and expects them to end."""
        with start("allreduce -np 3 -b 8 -e 64K -i 8 -n 1000") as process:
            try:
                pids = []
                while (line := process.stdout.readline()).startswith("#"):
                    pids += [int(line.split()[4])] if " pid " in line else []
                self.assertEqual(len(pids), 3)
                yield process, pids
                deadline = time.monotonic() + 30
                while any(map(is_running, pids)):
                    self.assertLess(time.monotonic(), deadline, "a rank is left behind")
                    time.sleep(0.02)
            finally:
                process.kill()

    def test_no_rank_outlives_a_killed_parent(self):
        with self.long_run() as (process, _):
            process.kill()

    def test_a_killed_rank_ends_even_a_frozen_one(self):
        with self.long_run() as (process, pids):
            os.kill(pids[2], signal.SIGSTOP)
            os.kill(pids[1], signal.SIGKILL)
            result = finish(process)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(f"rank 1 (pid {pids[1]}) was killed by signal 9", result.stderr)

    def test_ranks_started_by_hand_meet(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
        ranks = [start("allreduce -e 1K --json", RANK=rank, **job) for rank in "01"]
        first, second = map(finish, ranks)
        self.assertEqual((first.returncode, second.returncode, second.stdout), (0, 0, ""), first.stderr + second.stderr)
        report = json.loads(first.stdout)
        self.assertEqual((report["run"]["init"], len(report["run"]["ranks"]), report["wrong"]), ("comm_init", 2, 0))


class Mpirun(Case):
    def setUp(self):
        self.mpirun = [os.environ["MPIRUN"], "-np", "4"]

    def test_it_runs_on_each_transport(self):
        for transport in ("shm", "tcp"):
            report = self.report("allreduce -b 8 -e 2M -f 8", self.mpirun, COMM_TRANSPORTS=transport)
            self.assertEqual(report["run"]["init"], "comm_init_mpi")
            self.assertEqual(report["run"]["ranks"][0]["transports"], f"{transport} to 1-3")
            self.assertEqual(len(report["rows"]), 7)

    def test_every_type_and_operation_is_right_across_unequal_hosts(self):
        first, second = (["env", f"COMM_HOST_ID={host}", "COMM_TRANSPORTS=shm,tcp"] for host in "ab")
        arguments = "allreduce -b 1K -e 256K -f 256 -d all -o all"
        launcher = [os.environ["MPIRUN"], "-np", "3", *first, PERF, *f"{arguments} {QUICK}".split(), "--json"]
        report = self.report(arguments, [*launcher, ":", "-np", "2", *second])
        self.assertEqual(report["run"]["ranks"][0]["transports"], "shm to 1-2, tcp to 3-4")

    def test_a_wrong_result_fails_the_job_after_the_whole_table(self):
        result = run("allreduce -e 4K", [*self.mpirun, "env", "FAULT=last-bit", f"LD_PRELOAD={os.environ['FAULTS']}"])
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("# Out of bounds values : 2 FAILED", result.stdout)


if __name__ == "__main__":
    unittest.main()
