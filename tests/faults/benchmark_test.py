"""comm-failures passes within a limit and fails beyond it. `tools/dev test benchmark` enforces the real limits."""

import os
import subprocess
import unittest


def run(*arguments):
    command = [os.environ["PROGRAM"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, check=False)


class Benchmark(unittest.TestCase):
    def test_each_chosen_failure_has_a_row_for_each_transport(self):
        failures = ["kill", "kill-shrink", "kill-grow", "leave", "abort", "count"]
        result = run("--limit=600000", "3", *failures)
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        rows = [line.split() for line in result.stdout.splitlines()[2:]]
        self.assertEqual([row[:2] for row in rows], [[name, way] for name in failures for way in ("shm", "tcp")])
        for row in rows:
            self.assertTrue(0 <= float(row[3]) <= float(row[4]), row)
            self.assertEqual(row[5:], ["600000"])

    def test_only_the_named_transports_are_timed(self):
        result = run("--limit=600000", "--transports=TCP", "2", "abort")
        self.assertEqual([line.split()[:2] for line in result.stdout.splitlines()[2:]], [["abort", "tcp"]])

    def test_an_unknown_transport_is_named(self):
        result = run("--transports=tpc", "2", "abort")
        self.assertEqual(result.returncode, 1)
        self.assertIn("tpc", result.stderr)

    def test_a_missed_limit_is_marked_and_fails_the_run(self):
        result = run("--limit=0", "2", "abort")
        self.assertEqual((result.returncode, result.stderr), (1, ""), result.stdout)
        self.assertEqual([line.split()[5:] for line in result.stdout.splitlines()[2:]], [["0", "over"]] * 2)

    def test_a_failure_is_otherwise_held_to_its_own_limit(self):
        result = run("2", "abort")
        self.assertEqual([line.split()[5] for line in result.stdout.splitlines()[2:]], ["100"] * 2)

    def test_a_bad_argument_is_named(self):
        for argument in (
            "1",
            "257",
            "8x",
            "",
            "99999999999",
            "kil",
            "--limit=",
            "--limit=-1",
            "--limit=1s",
            "--transports=",
        ):
            result = run(argument)
            self.assertEqual(result.returncode, 2)
            self.assertIn(f"cannot take '{argument}'", result.stderr)


if __name__ == "__main__":
    unittest.main()
