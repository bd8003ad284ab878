"""comm-growth runs every pattern, and fails beyond its limit. `tools/dev test benchmark` enforces the real limit."""

import os
import subprocess
import unittest

GROWTH = os.environ.pop("COMM_GROWTH")


def run(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [GROWTH, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=250, check=False)


def rows_of(result: subprocess.CompletedProcess[str]) -> list[list[str]]:
    return [line.split() for line in result.stdout.splitlines()[2:]]


class Growth(unittest.TestCase):
    def test_every_pattern_of_the_help_has_its_rows(self) -> None:
        names = [line.split()[0] for line in run("--help").stdout.split("all:\n")[1].splitlines()]
        self.assertIn("communicators", names)
        result = run("--items=3", "--rounds", "1", "--limit=1000000")
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        local = ("pool", "registrations")
        expected = [[name, way, "3"] for name in names for way in (["-"] if name in local else ["shm", "tcp"])]
        self.assertEqual([row[:3] for row in rows_of(result)], expected)

    def test_ten_times_the_items_take_more_time_and_memory(self) -> None:
        [row] = rows_of(run("--items=3000", "--rounds=1", "--limit=1000000", "registrations"))
        time, larger_time, ratio, memory, larger_memory = map(float, row[3:])
        self.assertGreater(larger_time, time)
        self.assertGreater(ratio, 1)
        self.assertGreater(larger_memory, memory + 1)

    def test_a_missed_limit_is_marked_and_fails_the_run(self) -> None:
        result = run("--items=3", "--limit=0", "Queued_Sends")
        self.assertEqual((result.returncode, result.stderr), (1, ""), result.stdout)
        self.assertEqual([row[-1] for row in rows_of(result)], ["over"] * 2)

    def test_a_bad_argument_is_named(self) -> None:
        for argument in ("poool", "", "--items", "--items=0", "--items=99999999", "--rounds=x", "--limit=-1"):
            result = run(argument)
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn(argument.split("=")[0], result.stderr)


if __name__ == "__main__":
    unittest.main()
