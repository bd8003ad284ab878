"""Runs the tools on the stand-in CUDA driver, which shows that they call it rightly and nothing about a GPU."""

import csv
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import nccl_tests_test
import perf_test
from nccl_tests_test import rows
from perf_test import COLLECTIVES, QUICK, run
from programs import LIMIT

DOCTOR = os.environ.pop("COMM_DOCTOR")
# NVIDIA's library needs a GPU, so libcomm's own takes its place.
WITH_NCCL = {"LD_LIBRARY_PATH": f"{Path(os.environ['OWN_NCCL']).parent}:{os.environ['LD_LIBRARY_PATH']}"}


class Device(perf_test.Case):
    def test_every_collective_is_right(self):
        for name in COLLECTIVES:
            with self.subTest(name):
                report = self.report(f"{name} -np 3 -b 96 -e 384K -f 4096 -r 1 --memory device")
                self.assertEqual([row["out_of_place"]["wrong"] for row in report["rows"]], [0, 0])

    def test_ranks_take_the_gpus_in_turn_and_the_header_has_their_tiers(self):
        ranks = self.report("allreduce -np 3 -e 8 --memory device")["run"]["ranks"]
        self.assertEqual([(rank["gpu"], rank["tiers"]) for rank in ranks[::2]], [(0, "ipc to 1-2"), (0, "ipc to 0-1")])
        self.assertEqual(ranks[1]["gpu"], 1)
        table = self.output("allreduce -np 2 -e 8 -P --memory device", COMM_TRANSPORTS="tcp")
        self.assertIn("tcp to 0; GPU 1: staged to 0\n", table)

    def test_what_cuda_refuses_is_named(self):
        for fault, message in (
            ({"STANDIN_GPUS": "0"}, "CUDA_ERROR_NO_DEVICE"),
            ({"STANDIN_FAIL": "cuLaunchKernel"}, "cuLaunchKernel gave"),
            ({"STANDIN_FAIL": "cuMemcpyDtoHAsync"}, "cuMemcpyDtoHAsync"),
        ):
            result = run(f"allreduce -np 2 -e 8 {QUICK} --memory device", **fault)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertIn(message, result.stderr)


class Against(perf_test.Case):
    def test_nccl_is_given_the_same_calls(self):
        for name in ("reduce_scatter", "reduce", "scatter", "allgather", "sendrecv"):
            with self.subTest(name), tempfile.TemporaryDirectory() as folder:
                trace = Path(folder, "trace.json")
                arguments = f"{name} -np 2 -e 4000 -r 1 -d half -o max -c 0 -n 3 -w 0 --against nccl --json"
                report = json.loads(self.output(arguments, COMM_TRACE=str(trace), **WITH_NCCL))
                self.assertGreater(report["rows"][0]["out_of_place"]["nccl_us"], 0)
                calls = {}
                for event in json.loads(trace.read_text()):
                    if "float16" in (call := event.get("args", {}).get("call", "")):
                        calls.setdefault(event["pid"], set()).add(call)
                # Two ranks of libcomm's communicator, and two of the other.
                made = sorted(map(sorted, calls.values()))
                self.assertEqual(len(made), 4)
                self.assertEqual(made[::2], made[1::2])

    def test_each_form_has_its_time_unless_it_lacks_the_type_and_says_whose_it_is(self):
        arguments = f"allreduce -np 2 -e 64 -d int32,int16 {QUICK} --against nccl"
        table = self.output(arguments, **WITH_NCCL)
        self.assertIn("# against libcomm's own libnccl, not NCCL", table)
        both, alone = (line.split() for line in table.splitlines() if not line.startswith("#"))
        self.assertAlmostEqual(float(both[10]), float(both[9]) / float(both[5]), delta=0.011)
        self.assertEqual(alone[9:11], ["N/A", "N/A"])
        lines = csv.DictReader(self.output(f"{arguments} --csv", **WITH_NCCL).splitlines())
        self.assertEqual([line["nccl_us"] != "" for line in lines], [True, True, False, False])


class NcclTests(nccl_tests_test.Case):
    def test_a_script_gets_gpus_and_a_rank_on_each(self):
        table = self.table("all_reduce", f"-b 8 -e 256K -f 32768 -g 2 -y 1 -R 1 -u 1 {QUICK}", memory="")
        self.assertRegex(table, r"Rank  1 Group  0 .* device  1 \[0000:11:00\] stand-in 1\n")
        self.assertEqual([(row[8], row[12]) for row in rows(table)], [("0", "0")] * 2)
        table = self.table("hypercube", f"-e 1K -np 2 {QUICK}", memory="", NCCL_TESTS_DEVICE="1")
        self.assertEqual(table.count(" device  1 "), 2)

    def test_broken_gpus_fail_and_do_not_pass_on_host_memory(self):
        for fault, message in (({"STANDIN_GPUS": "0"}, "NO_DEVICE"), ({"NCCL_TESTS_DEVICE": "9"}, "no GPU 9")):
            result = self.start("all_reduce", "-e 8", memory="", **fault)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(message, result.stderr)

    def test_calls_in_graphs_are_right_and_a_failed_capture_or_launch_is_named(self):
        arguments = "-np 2 -e 64 -d int32 -w 0 -n 3 -m 2 -G 4 -o mulsum"
        self.assertEqual(rows(self.table("all_reduce", arguments, memory=""))[0][8::4], ["0", "0"])
        for function in ("cuStreamBeginCapture", "cuGraphLaunch"):
            result = run(f"allreduce {arguments} -c 0", STANDIN_FAIL=function)
            self.assertEqual(result.returncode, 1)
            self.assertIn(function, result.stderr)


class Doctor(unittest.TestCase):
    def report(self, *arguments, **environment):
        options = {"env": os.environ | environment, "capture_output": True, "text": True, "timeout": LIMIT}
        return subprocess.run([DOCTOR, *arguments], **options).stdout

    def test_each_gpus_tiers_are_listed_with_their_reasons(self):
        tiers = r"GPU 1  stand-in 1\n +staged +works\n +ipc +works\n +gpudirect +does not work: .*COMM_TRANSPORTS"
        self.assertRegex(self.report(COMM_TRANSPORTS="shm,tcp"), tiers)
        unshared = r"ipc +does not work: cuIpcGetMemHandle.*\n  PROBLEM: GPU 0 shares no memory.*\n +cure: "
        self.assertRegex(self.report(STANDIN_FAIL="cuIpcGetMemHandle"), unshared)
        unusable = r"staged +does not work: cuModuleLoadData.*\n  PROBLEM: libcomm cannot use GPU 0\n +cure: "
        self.assertRegex(self.report(STANDIN_FAIL="cuModuleLoadData"), unusable)
        self.assertRegex(self.report(STANDIN_GPUS="0"), r"GPUs\n  none: .*CUDA_ERROR_NO_DEVICE")

    def test_the_host_is_not_blamed_for_a_setting(self):
        for setting in ({"COMM_DEVICE_TIERS": "staged"}, {"COMM_TIMEOUT": "soon"}):
            report = self.report(**setting)
            self.assertRegex(report, rf"ipc +does not work: .*{next(iter(setting))}")
            self.assertNotRegex(report, "PROBLEM: (GPU|libcomm cannot use)")

    def test_each_pairs_tier_is_listed_with_its_reason(self):
        self.assertIn("rank 1 on GPU 1: ipc to rank 0 and 1 more\n", self.report("-np", "3"))
        fallen = self.report("-np", "2", STANDIN_FAIL="cuIpcOpenMemHandle")
        self.assertRegex(fallen, r"rank 0 on GPU 0: staged to rank 1 \(ipc: cuIpcOpenMemHandle.*; gpudirect: .+\)\n")
        self.assertNotIn("GPU tiers", self.report("-np", "2", STANDIN_GPUS="0"))


if __name__ == "__main__":
    unittest.main()
