"""comm-failures runs, and its status agrees with its table. Whether the limits are met is for an idle machine."""

import os
import subprocess
import unittest


def run(*arguments):
    command = [os.environ["COMM_FAILURES"], *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, check=False)


class Benchmark(unittest.TestCase):
    def test_each_chosen_failure_has_a_row_for_each_transport(self):
        failures = ["kill", "kill-shrink", "leave", "abort", "count"]
        result = run("3", *failures)
        self.assertEqual(result.stderr, "")
        rows = [line.split() for line in result.stdout.splitlines()[2:]]
        self.assertEqual([row[:2] for row in rows], [[name, way] for name in failures for way in ("shm", "tcp")])
        for row in rows:
            self.assertTrue(0 <= float(row[3]) <= float(row[4]), row)
        self.assertEqual(result.returncode, int("over" in result.stdout))

    def test_a_bad_argument_is_named(self):
        for argument in ("1", "257", "8x", "", "99999999999", "kil"):
            result = run(argument)
            self.assertEqual(result.returncode, 2)
            self.assertIn(f"cannot take '{argument}'", result.stderr)


if __name__ == "__main__":
    unittest.main()
