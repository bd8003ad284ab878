"""Runs comm-perf under nccl-tests' program names, and reads its output as operators' scripts do."""

import contextlib
import ctypes
import json
import os
import re
import statistics
import tempfile
import unittest
from pathlib import Path

from perf_test import PERF, QUICK, run
from programs import finish, spawn

SHORT_DEFAULTS = (
    "-t 1 -g 1 -i 1M -f 1 -n 20 -m 1 -w 1 -N 1 -p 0 -c 1 -o sum -d float -r 0 -z 0 -y 0 -T 0 -G 0 -C 0 -S 0 -a 1 -R 0 "
    "-x 0 -D 0 -V 16 -M 0 -u 0 -I 0 -K 0"
)
LONG_DEFAULTS = (
    "--nthreads 1 --ngpus 1 --stepbytes 1M --stepfactor 1 --iters 20 --agg_iters 1 --warmup_iters 1 --run_cycles 1 "
    "--parallel_init 0 --check 1 --op sum --datatype float --root 0 --blocking 0 --stream_null 0 --timeout 0 "
    "--cudagraph 0 --report_cputime 0 --report_timestamps 0 --average 1 --local_register 0 --cta_policy 0 "
    "--device_implementation 0 --device_cta_count 16 --memory 0 --unalign 0 --per_iter_timing 0 --per_iter_skip 0"
)


def rows(table):
    return [line.split() for line in table.splitlines() if line and not line.startswith("#")]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, name, arguments, launcher=(), memory="--memory host", **environment):
        link = self.folder / (name if "_perf" in name else f"{name}_perf")
        if not link.exists():
            link.symlink_to(Path(PERF).resolve())
        return finish(spawn(*launcher, link, *memory.split(), *arguments.split(), **environment))

    def table(self, *arguments, **options):
        result = self.start(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout


class Scripts(Case):
    def test_each_program_prints_the_columns_and_labels_of_nccl_tests(self):
        programs = {
            "all_gather": "1024 64 float none -1",
            "all_reduce_perf_mpi": "1024 256 float sum -1",
            "alltoall": "1024 64 float none -1",
            "alltoallv": "1008 64 float none -1",
            "broadcast": "1024 256 float none 0",
            "gather": "1024 64 float none 0",
            "hypercube": "1024 64 float -1",
            "reduce": "1024 256 float sum 0",
            "reduce_scatter": "1024 64 float sum -1",
            "scatter": "1024 64 float none 0",
            "sendrecv": "1024 256 float sum -1",
        }
        for name, lead in programs.items():
            with self.subTest(name):
                table = self.table(name, f"-b 1K -e 1K -g 2 -t 2 -u 3 -R 1 {QUICK}")
                (row,) = rows(table)
                in_place = "N/A" if name in ("alltoall", "alltoallv", "sendrecv") else "0"
                self.assertRegex(" ".join(row), rf"^{lead}( [\d.]+){{3}} 0( [\d.]+){{3}} {in_place}$")
                self.assertEqual(re.findall(r"#  Rank +(\d+) Group  0 Pid +\d+ on ", table), list("0123"))
                self.assertRegex(table, r"\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : [\d.e-]+ \n")

    def test_every_default_is_taken_under_either_name(self):
        for defaults in (SHORT_DEFAULTS, LONG_DEFAULTS):
            self.assertEqual(len(rows(self.table("all_reduce", f"-b 8 -e 8 {defaults}"))), 1)
            self.assertEqual(rows(run(f"allreduce -e 8 {defaults}").stdout)[0][:4], ["8", "2", "float", "sum"])
        self.assertIn(" maxBytes 16 step: 2(factor) warmup iters: 3 ", self.table("reduce", "--max=16 -f2 --warm 3"))

    def test_what_nccl_tests_lets_pass_runs(self):
        table = self.table("reduce", f"-b 8 -e 24 -i 8 -f 0 -n 2 -I 1 -K 5 --ag 1 --mem 0 -J {self.folder}/out.JSON")
        self.assertEqual([row[0] for row in rows(table)], ["8", "16", "24"])

    def test_the_variables_of_nccl_count_and_the_header_says_how(self):
        (self.folder / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=absent0\n")
        settings = {"NCCL_CONF_FILE": str(self.folder / "nccl.conf"), "NCCL_ALGO": "Tree", "NCCL_DEBUG": "INFO"}
        result = self.start("all_reduce", f"-np 2 -e 8 {QUICK}", **settings)
        self.assertEqual(result.returncode, 1)
        self.assertIn("absent0", result.stderr)
        result = self.start("all_reduce", f"-np 2 -e 8 {QUICK}", COMM_SOCKET_IFNAME="lo", **settings)
        self.assertIn("libcomm info", result.stderr)
        self.assertIn("# NCCL_ALGO has no effect\n# NCCL_DEBUG sets COMM_DEBUG=INFO\n", result.stdout)
        self.assertEqual(run("allreduce -np 2 -e 8", **settings).stderr, "")

    def test_the_file_has_the_times_of_each_process(self):
        self.table("all_reduce", f"-np 2 -g 2 -e 8 -n 3 -I 1 -J {self.folder}/out.json")
        times = json.loads((self.folder / "out.json").read_text())["results"][0]["in_place_per_iter"]
        first, second = times["per_process_max_times_us"]
        self.assertEqual(list(map(max, first, second)), times["times_us"])
        self.assertGreater(min(first + second), 0)

    def test_without_a_driver_it_says_that_it_uses_host_memory(self):
        with contextlib.suppress(OSError):
            ctypes.CDLL("libcuda.so.1")
            self.skipTest("this host has NVIDIA's driver")
        result = self.start("all_reduce", "-e 8", memory="")
        self.assertRegex(result.stdout, r"^# .* host memory\n")
        self.assertIn("in host memory", result.stderr)

    def test_all_and_cycles_give_the_rows_of_nccl_tests(self):
        found = rows(self.table("reduce", f"-e 8 -g 2 -d all -o all -r -1 -N 2 {QUICK}"))
        self.assertEqual(len(found), 12 * 6 * 2 * 2)
        self.assertEqual([row[3:5] for row in found[:5]], [["sum", root] for root in "0011"] + [["prod", "0"]])

    def test_groups_and_blocking_make_the_calls_that_they_name(self):
        def calls(flags):
            trace = self.folder / f"trace{flags}.json"
            self.table("all_reduce", f"-np 2 -e 8 -d int32 -w 0 -c 0 -n 3 {flags}", COMM_TRACE=str(trace))
            events = [event.get("args", {}).get("call", "") for event in json.loads(trace.read_text())]
            return [sum(word in event for event in events) for word in ("x int32", "barrier")]

        sums, barriers = calls("")
        iterations = 2 * 2 * 3  # ranks, placements and -n
        self.assertEqual(calls("-m 4 -z 2"), [sums + 3 * iterations, barriers])
        self.assertEqual(calls("-z 1"), [sums, barriers + iterations])
        self.assertEqual(calls("-z 3"), [sums, barriers + iterations])

    def test_the_file_agrees_with_the_table_and_replaces_no_other(self):
        path = self.folder / 'a"b.json'
        path.write_text("earlier")
        arguments = f"-e 4K -g 2 -n 5 -I 1 -K 2 -C 1 -S 1 -J {path}"
        (row,) = rows(self.table("all_reduce", arguments, NCCL_NOTE='"\\', OTHER_SECRET="1"))
        report = json.loads(Path(f"{path}.0").read_text())
        self.assertEqual((path.read_text(), report["args"][-1]), ("earlier", str(path)))
        self.assertIn('NCCL_NOTE="\\', report["env"])
        self.assertNotIn("OTHER_SECRET=1", report["env"])
        self.assertEqual(report["out_of_bounds"], {"count": 0, "okay": "true"})
        (result,) = report["results"]
        times = result["in_place_per_iter"]["times_us"][2:]
        variation = 100 * statistics.pstdev(times) / statistics.mean(times)
        expected = [result["in_place"]["cpu_time"], min(times), max(times), max(times), variation]
        for cell, value in zip([row[13], *row[17:21]], expected, strict=True):
            self.assertAlmostEqual(float(cell), value, delta=0.011 + value / 1e5)
        self.assertRegex(" ".join(row[21:]), r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$")

    def test_a_split_runs_each_group_by_itself(self):
        for name, value, groups in (
            ("SPLIT", "MOD 2", "0101"),
            ("SPLIT", "/0b10", "0011"),
            ("SPLIT", "or 0x1", "1133"),
            ("SPLIT_MASK", "A", "0022"),
        ):
            table = self.table("all_gather", f"-np 4 -e 1K {QUICK}", **{f"NCCL_TESTS_{name}": value})
            self.assertEqual(re.findall(r"Group +(\d+)", table), list(groups))
            self.assertEqual(rows(table)[0][:2], ["1024", "128"])

    def test_weighted_sums_are_right(self):
        for name in ("all_reduce", "reduce_scatter"):
            found = rows(self.table(name, f"-e 3K -g 3 -d all -o mulsum {QUICK}"))
            self.assertEqual([(row[3], row[8], row[12]) for row in found], [("mulsum", "0", "0")] * 12)

    def test_alltoallv_follows_the_spread_or_the_matrix(self):
        even = self.table("alltoallv", f"-e 1K -g 4 {QUICK}", NCCL_TESTS_ALLTOALLV_SPREAD="0.0")
        self.assertEqual(rows(even)[0][:2], ["1024", "64"])
        matrix = self.folder / "matrix"
        matrix.write_text("0 100 9\r\n\n40 200 9\n9 9 9")
        settings = {"NCCL_TESTS_ALLTOALLV_MATRIX_FILE": str(matrix), "NCCL_TESTS_ALLTOALLV_MATRIX_SCALE": "2"}
        self.assertEqual(rows(self.table("alltoallv", f"-e 1K -g 2 {QUICK}", **settings))[0][0], str(192 + 400))
        self.assertIn("--maxbytes of 592", self.start("alltoallv", "-e 512 -g 2", **settings).stderr)
        self.assertIn("3 rows for 4 ranks", self.start("alltoallv", "-e 1K -g 4", **settings).stderr)
        matrix.write_text("1 2\n3")
        self.assertIn("not a square", self.start("alltoallv", "-e 1K", **settings).stderr)

    def test_too_little_bandwidth_fails(self):
        for least, status, verdict in (("1e-9", 0, "OK"), ("1e9", 1, "FAILED")):
            result = self.start("all_reduce", f"-g 2 -e 64K {QUICK}", NCCL_TESTS_MIN_BW=least)
            self.assertEqual(result.returncode, status)
            self.assertRegex(result.stdout, rf"Avg bus bandwidth +: \S+ {verdict}\n")

    @unittest.skipUnless("MPIRUN" in os.environ, "there is no mpirun")
    def test_each_process_of_a_launcher_runs_its_ranks(self):
        table = self.table("all_gather", f"-g 2 -e 1K {QUICK}", (os.environ["MPIRUN"], "-np", "2"))
        first, second, third, fourth = re.findall(r"Pid +(\d+)", table)
        self.assertTrue(first == second != third == fourth)
        self.assertEqual(rows(table)[0][:2], ["1024", "64"])

    def test_what_cannot_be_done_is_refused_by_name(self):
        flags = {
            "-x 1": "--cta_policy 1",
            "-D 1": "--device_implementation 1",
            "-V 8": "--device_cta_count 8",
            "-M 1": "--memory 1",
            "--memory 1": "--memory 1",
            "-G 1": "--cudagraph needs --memory device",
            "-G 1 -z 1": "--blocking",
            "-G 1 -y 1": "--stream_null",
            "-J out.csv": "--output_file",
            "-P": "--percentiles",
            "-g 64 -t 64": "--ngpus",
        }
        cases = [("all_reduce", flag, {}, message) for flag, message in flags.items()]
        cases.append(("hypercube", "-g 3", {}, "power of two"))
        variables = {"SPLIT": "MOD 0", "SPLIT_MASK": "-1", "MIN_BW": "fast", "DEVICE": "x", "ALLTOALLV_SPREAD": "x"}
        for name, value in (variables | {"ALLTOALLV_MATRIX_FILE": "m", "ALLTOALLV_PRINT_SUMMARY": "1"}).items():
            cases.append(("alltoallv", "", {f"NCCL_TESTS_{name}": value}, f"NCCL_TESTS_{name}"))
        for name, arguments, environment, message in cases:
            result = self.start(name, f"-e 8 {arguments}", **environment)
            self.assertEqual((result.returncode, result.stdout), (2, ""), message)
            self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
