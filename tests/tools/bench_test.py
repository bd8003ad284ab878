"""How `tools/dev bench` turns the timers' lines into the performance page."""

import contextlib
import io
import shutil
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from tools.bench import compare, page  # noqa: E402
from tools.bench.comparison import Comparison, run_rounds  # noqa: E402
from tools.bench.peers import Runner, intel_mpi, open_mpi  # noqa: E402
from tools.bench.samples import Samples  # noqa: E402
from tools.bench.scenarios import MIB, Scenario  # noqa: E402

NEAR, FAR, MOVED, UNKNOWN = "80 90", "400 380", "80 400", "0 0"


def result_of(**libraries):
    samples = Samples()
    for library, times in libraries.items():
        samples.add(library, "".join(f"allreduce 8 {time:.3f} {trips}\n" for time, trips in times))
    return samples.result(("allreduce", 8))


def comparison(**outputs):
    """Of libraries whose timers print these lines."""
    runners = [Runner(name, ["sh", "-c", 'echo "$0"', output]) for name, output in outputs.items()]
    return Comparison("host", Scenario(collectives=("allreduce",), sizes=(8, 4 * MIB)), runners)


def measured():
    return comparison(
        peer=f"a warning\nallreduce 8 3.000 {FAR}\nallreduce {4 * MIB} 300.000 {NEAR}",
        libcomm=f"allreduce 8 0.500 {FAR}\nallreduce {4 * MIB} 450.000 {NEAR}\nmemcpy {4 * MIB} 90.000 {FAR}",
    )


class Bench(unittest.TestCase):
    def setUp(self):
        redirection = contextlib.redirect_stderr(io.StringIO())
        self.said = redirection.__enter__()
        self.addCleanup(redirection.__exit__, None, None, None)

    def test_luck_with_the_cores_does_not_count(self):
        result = result_of(
            peer=[(8, FAR), (6, FAR), (30, FAR), (2, NEAR)],
            libcomm=[(1, NEAR), (1, NEAR), (1, MOVED), (3, FAR), (5, FAR)],
        )
        self.assertEqual((result.placement, result.times, result.ratio), ("far", {"peer": 8, "libcomm": 4}, 2))

    def test_without_a_common_placement_all_samples_count(self):
        result = result_of(peer=[(8, FAR), (6, MOVED)], libcomm=[(1, NEAR)])
        self.assertEqual((result.placement, result.ratio), ("mixed", 7))
        result = result_of(slow=[(9, UNKNOWN)], fast=[(6, UNKNOWN)], libcomm=[(2, UNKNOWN)])
        self.assertEqual((result.placement, result.ratio), ("", 3))

    def test_a_scenario_rewrites_its_table_and_the_summaries_alone(self):
        run_rounds([host := measured()], 2, 1000)
        with tempfile.TemporaryDirectory() as folder:
            (docs := Path(folder) / "docs").mkdir()
            shutil.copy(ROOT / "README.md", folder)
            before = Path(shutil.copy(ROOT / "docs/performance.md", docs)).read_text()
            page.publish(Path(folder), {"host": host.section()})
            after, readme = (docs / "performance.md").read_text(), (docs.parent / "README.md").read_text()
        self.assertIn("| allreduce, 8 B | far | 3.00 | 0.500 | 6.00 |  |\n", after)
        self.assertIn("| allreduce, 4 MiB | near | 300 | 450 | **0.67** | 20% |\n\nMedians of 2 rounds", after)
        self.assertIn("| `host`: allreduce, 4 MiB | peer | 300 | 450 | **0.67** |", after)
        for text in (after, readme):
            self.assertIn("| `host` | 2.00 | **0.67** (allreduce, 4 MiB) | 1 of 2 |", text)
            self.assertIn("| `tcp` | ", text)
        self.assertEqual(after.partition("## `pool`")[2], before.partition("## `pool`")[2])

    def test_every_scenario_gets_one_round_however_short_the_time(self):
        run_rounds(both := [measured(), measured()], 5, 0)
        self.assertEqual([one.rounds for one in both], [1, 1])

    def test_a_missing_time_fails_the_round(self):
        partial = comparison(peer=f"allreduce 8 3.000 {FAR}")
        with self.assertRaisesRegex(SystemExit, "peer gave no time for allreduce, 4 MiB"):
            partial.run_round()
        self.assertEqual(partial.samples.results(), {})

    def test_peers_are_told_to_yield_only_where_ranks_outnumber_cores(self):
        for cores, yields in ((2, True), (7, True), (8, False), (64, False)):
            with self.subTest(cores), mock.patch("os.sched_getaffinity", return_value=range(cores)):
                self.assertEqual("mpi_yield_when_idle" in open_mpi("mpirun", Scenario(ranks=8)), yields)
                self.assertEqual("I_MPI_SPIN_COUNT=1" in intel_mpi(Path("intel"), Scenario(ranks=8)), yields)

    def test_bad_arguments_are_named(self):
        for words, cause in [
            ("hots", "'hots' is none of the scenarios"),
            ("--only allreduce,sum", "'sum' is none of"),
            ("--sizes 8,4M", "'4M' is not a whole number"),
            ("--ranks 2", "from 3 to 256"),
            ("host --ranks 4", "--ranks is for the crowded scenarios"),
            ("--prefix /nowhere", "libcomm is not installed in /nowhere"),
        ]:
            with self.subTest(words):
                self.assertRaises(SystemExit, compare.parse, words.split())
                self.assertIn(cause, self.said.getvalue().splitlines()[-1])


if __name__ == "__main__":
    unittest.main()
