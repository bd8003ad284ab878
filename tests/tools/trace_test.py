"""Runs comm-top --trace on the timelines of real jobs in which one rank is 50 ms late at each of six steps."""

import gzip
import json
import os
import tempfile
import time
import unittest
from pathlib import Path

from programs import LIMIT, finish, spawn

TOP = os.environ["COMM_TOP"]
LATE_RANK = os.environ["LATE_RANK"]


def top(*arguments):
    return finish(spawn(TOP, "--trace", *arguments))


def by_host(events):
    hosts = {event["pid"]: event["args"]["host_id"] for event in events if event.get("name") == "thread_name"}
    first = next(event for event in events if event.get("args", {}).get("job_rank") == 0)["args"]["host_id"]
    return [[event for event in events[1:] if (hosts[event["pid"]] == first) == wanted] for wanted in (True, False)]


class Case(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def record(self, pattern, ranks=8, late=5, name=None, **environment):
        path = self.folder / (name or f"{len(list(self.folder.iterdir()))}.json")
        result = finish(spawn(LATE_RANK, pattern, str(ranks), str(late), COMM_TRACE=str(path), **environment))
        self.assertEqual(result.returncode, 0, result.stderr)
        return path

    def write(self, name, content):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    def jobs(self, *paths):
        result = top(*paths, "--json")
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)["jobs"]

    def check_blame(self, job, late, waiters):
        first, second = job["ranks"][:2]
        self.assertEqual(first["rank"], late, job)
        self.assertGreater(first["seconds_waited_for"], 2 * second["seconds_waited_for"], job)
        self.assertGreater(first["seconds_late"], first["seconds_waited_for"] / 2)
        self.assertLessEqual(set(waiters), {each["rank"] for each in first["waiters"] if each["seconds"] > 0.1}, job)


OTHERS = [0, 1, 2, 3, 4, 6, 7]


class Blame(Case):
    def test_the_late_rank_is_blamed_and_not_those_who_pass_its_wait_on(self):
        cases = [
            ("allreduce", {}),
            ("allreduce", {"TWO_HOSTS": "1"}),
            ("allreduce", {"COMM_ALGORITHM": "ring"}),
            ("allreduce", {"COMM_ALGORITHM": "tree", "COMM_TRANSPORTS": "tcp"}),
            ("broadcast", {"COMM_ALGORITHM": "tree"}),
            ("messages", {}),
            ("parts", {}),
            ("inits", {}),
        ]
        for pattern, environment in cases:
            with self.subTest(pattern, **environment):
                path = self.record(pattern, **environment)
                if algorithm := environment.get("COMM_ALGORITHM"):
                    self.assertIn(f'"algorithm":"{algorithm}"', path.read_text())
                (job,) = self.jobs(path)
                self.assertEqual(len(job["ranks"]), 8)
                self.check_blame(job, 5, OTHERS)

    def test_a_root_that_waits_for_more_ranks_than_a_wait_names_finds_the_late_one(self):
        (job,) = self.jobs(self.record("reduce", ranks=12, late=11))
        self.check_blame(job, 11, [0])

    def test_the_text_names_the_straggler_its_calls_and_no_escape(self):
        text = top(self.record("parts", ranks=4, late=1)).stdout
        self.assertRegex(text, r"^A job of 4 ranks, .*\nThe straggler is rank 1 \(.*pid \d+\): it kept ranks 0, 2-3 ")
        self.assertIn("It came late to the calls.", text)
        self.assertNotIn("send", text)
        self.assertIn('allreduce(256 x float32, sum) of communicator "pair "?[2J\\"\n', text)

    def test_jobs_that_share_a_file_are_told_apart(self):
        for ranks, late in (4, 2), (2, 0), (1, 0):
            path = self.record("allreduce", ranks, late, name="shared.json")
        self.assertEqual(
            [(len(job["ranks"]), job["straggler"]) for job in self.jobs(path)], [(4, 2), (2, 0), (1, None)]
        )

    def test_a_hung_job_shows_whom_it_waits_for(self):
        path = self.folder / "hung.json"
        job = spawn(LATE_RANK, "hang", "4", "2", COMM_TRACE=str(path), COMM_ALGORITHM="ring")
        self.addCleanup(finish, job)
        self.addCleanup(job.kill)
        words = "The timeline ends with ranks 0-1, 3 waiting in allreduce(256 x float32, sum) #7 for rank 2 ("
        deadline = time.monotonic() + LIMIT / 4
        while words not in (text := top(path).stdout):
            self.assertLess(time.monotonic(), deadline, text)
            time.sleep(0.1)

    def test_hosts_may_have_their_own_files_and_clocks(self):
        for pattern in "allreduce", "messages":
            first, second = by_host(json.loads(self.record(pattern, TWO_HOSTS="1").read_text()))
            for offset in 2.5, -0.04:
                shifted = [event | {"ts": event["ts"] + offset * 1e6} for event in second]
                (job,) = self.jobs(self.write("first", first), self.write("second", shifted))
                self.check_blame(job, 5, OTHERS)
                self.assertAlmostEqual(job["clock_correction_seconds"], abs(offset), delta=0.025)
        self.assertIn("(whose timeline is missing)", top(self.folder / "first").stdout)

    def test_a_clock_may_drift(self):
        """The job is slowed down to take minutes, during which one clock gains the length of several steps."""
        events = json.loads(self.record("allreduce", ranks=4, late=3, TWO_HOSTS="1", MANY_STEPS="1").read_text())
        start = min(event["ts"] for event in events[1:])

        def summary(*speeds):
            hosts = zip(by_host(events), speeds, strict=True)
            slowed = [event | {"ts": (event["ts"] - start) * speed} for host, speed in hosts for event in host]
            return self.jobs(self.write("slowed", slowed))[0]["ranks"][0]

        steady, drifting = summary(100, 100), summary(100, 120)
        self.assertEqual(drifting["rank"], 3)
        self.assertGreater(drifting["seconds_late"], 0.8 * steady["seconds_late"])


class Files(Case):
    def test_a_timeline_may_be_saved_in_other_ways(self):
        path = self.record("parts", ranks=4, late=1)
        events = json.loads(path.read_text())
        half = len(events) // 2
        forms = {
            "windows": b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"),
            "pretty": json.dumps(events, indent=2, sort_keys=True).encode(),
            "wrapped": {"otherData": {"name": "x"}, "traceEvents": events, "displayTimeUnit": "ms"},
            "lines": "\n".join(map(json.dumps, events)).encode(),
            "joined": (json.dumps(events[:half]) + json.dumps(events[half:])).encode(),
            "sorted": sorted(events, key=lambda event: event.get("ts", 0)),
            "unclosed": path.read_bytes()[:-2],
        }
        expected = top(path).stdout
        for name, content in forms.items():
            self.assertEqual(top(self.write(name, content)).stdout, expected, name)
        twice = top(path, path)
        self.assertEqual(twice.stdout, expected)
        self.assertIn("count once", twice.stderr)
        cut = top(self.write("cut", path.read_bytes()[:-100]))
        self.assertIn("The straggler is rank 1", cut.stdout)
        self.assertIn("cut is cut off", cut.stderr)

    def test_a_file_that_cannot_be_used_is_named_with_the_cause(self):
        good = self.record("allreduce", ranks=1, late=-1)
        text = good.read_bytes()
        causes = {
            self.folder / "absent": "No such file",
            self.folder: "Is a directory",
            self.write("empty", b" \n"): "it is empty",
            self.write("log", b"step 1: loss 0.5\n"): "not JSON: parse error at line 1",
            self.write("damaged", text.replace(b'"ph":"E"', b'"ph"E"')): "not JSON: parse error at line",
            self.write("foreign", [{"ph": "M", "name": "thread_name", "args": {"name": "x"}}]): "not a timeline",
            self.write("old", text.replace(b'"job":', b'"other":')): "an older libcomm",
            self.write("unused", text.splitlines()[0] + b"]"): "no communicator has written",
            self.write("packed", gzip.compress(text)): "compressed",
            self.write("wide", text.decode().encode("utf-16")): "UTF-16",
        }
        for path, cause in causes.items():
            result = top(good, path)
            self.assertEqual((result.returncode, result.stdout), (1, ""), path)
            self.assertIn(f"{path}: ", result.stderr)
            self.assertIn(cause, result.stderr)


if __name__ == "__main__":
    unittest.main()
