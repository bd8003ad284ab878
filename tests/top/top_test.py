"""Runs comm-top on jobs with a late rank, and on jobs without. TOP, STEPS and FAULTY say where the programs are."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import threading
import time
from pathlib import Path

from jobs import TOP, Case, Job, eventually, main, output, run, survey

NOBODY = 65534
ODD_NAME = 'a"b\\c\n\x1b[2Jé'


def states(shown):
    return [rank["state"] for rank in shown["ranks"]]


class Blaming(Case):
    def check_named(self, job, shown):
        self.assertEqual((shown["straggler"], shown["first"]), (job.late, job.late), shown)
        self.assertRegex(shown["verdict"], rf"^rank {job.late} \(.*, pid {job.ranks[job.late].pid}\) .* straggler")
        waited = [rank["seconds_waited_for"] for rank in shown["ranks"]]
        late = waited.pop(job.late)
        self.assertGreater(late, shown["seconds"] / 4, shown)
        self.assertLess(late, shown["seconds"], shown)
        self.assertLess(max(waited), late / 5, shown)

    def check_warned(self, job):
        eventually(lambda: self.assertTrue(job.warnings()))
        self.assertEqual(len(job.warnings()), 1, job.warnings())
        self.assertRegex(job.warnings()[0], rf"rank {job.late} \(.*, pid {job.ranks[job.late].pid}\) is a straggler")

    def check_all(self, jobs, host=()):
        for job in jobs.values():
            self.check_warned(job)
        shown = survey(host)
        for name, job in jobs.items():
            with self.subTest(name):
                self.check_named(job, shown[job.key])
                self.check_warned(job)
        return shown


class Hosts(Blaming):
    def test_the_late_one_of_eight_ranks_on_two_hosts_is_named_from_the_other_host_and_warns_once(self):
        near, far = self.two_hosts()
        hosts = [near] * 4 + [far] * 4
        algorithms = {"direct": 5, "tree": 7, "two_level_knomial": 6}
        jobs = {name: Job(self, "allreduce", late, hosts, COMM_ALGORITHM=name) for name, late in algorithms.items()}
        shown = self.check_all(jobs, near)
        self.assertEqual(shown.keys(), survey(far).keys())
        self.assertEqual(survey(), {})

        direct = jobs["direct"]
        for rank, process in zip(shown[direct.key]["ranks"], direct.ranks, strict=True):
            self.assertEqual((rank["host"], rank["pid"]), (f"node{rank['rank'] // 4}", process.pid))
            self.assertRegex(rank["call"] or rank["last_call"], r"^allreduce(\(256 x float32, sum\))? #\d+$")
            self.assertEqual(rank["transports"].keys(), {"shm", "tcp"})
            for traffic in rank["transports"].values():
                # At most 20 steps a second, in each of which half of the peers get two eighths of the kilobyte.
                self.assertTrue(0 < traffic["sent_per_second"] <= 24 * 1024, rank)


class Origins(Blaming):
    def test_a_wait_is_laid_at_its_origin_however_it_is_passed_on(self):
        jobs = {
            "segment": Job(self, "allreduce", 2),
            "ring": Job(self, "allreduce", 1, COMM_ALGORITHM="ring"),
            "root": Job(self, "broadcast", 1, COMM_ALGORITHM="chain"),
            "messages": Job(self, "chain", 2),
            "receives posted ahead": Job(self, "requests", 2),
            "parts": Job(self, "grid", 3),
        }
        shown = self.check_all(jobs)
        for name in ("segment", "parts"):
            for rank in shown[jobs[name].key]["ranks"]:
                self.assertGreater(rank["transports"]["shm"]["received_per_second"], 0, name)
        calls = [rank["call"] for rank in shown[jobs["messages"].key]["ranks"]]
        self.assertTrue(any(call.startswith("recv(1 x float32 from rank") for call in calls), calls)

    def test_an_early_rank_makes_no_straggler_of_the_rest_unless_they_go_their_own_way(self):
        early = [Job(self, "allreduce", -1, [()] * 5, COMM_ALGORITHM=name) for name in ("", "ring")]
        apart = Job(self, "rows", -1)
        for job in (*early, apart):
            job.ranks[2].send_signal(signal.SIGUSR1)
        apart.late = 3
        shown = self.check_all({"apart": apart})
        for job in early:
            self.assertIsNone(shown[job.key]["straggler"], shown[job.key])
            self.assertIn("rank 2 is early", shown[job.key]["verdict"])
            self.assertEqual(job.warnings(), [])

    def test_a_rank_that_polls_counts_as_waiting(self):
        job = Job(self, "polls", 1, [()] * 2)
        eventually(lambda: self.assertEqual(survey()[job.key]["straggler"], 1))

    def test_a_new_straggler_comes_first_and_the_old_one_keeps_its_total(self):
        job = Job(self, "allreduce", 1)
        before = survey()[job.key]["ranks"][1]["seconds_waited_for"]
        for rank in (1, 3):
            job.ranks[rank].send_signal(signal.SIGUSR1)
        shown = survey()[job.key]
        self.assertEqual((shown["straggler"], shown["first"]), (3, 3), shown)
        self.assertGreater(shown["ranks"][1]["seconds_waited_for"], before / 2, shown)
        self.assertGreater(shown["ranks"][3]["seconds_waited_for"], 0, shown)


class Innocent(Case):
    def test_without_a_watcher_or_a_straggler_the_control_threads_sleep(self):
        job = Job(self, "allreduce", -1, [()] * 2, milliseconds=200)

        def wakeups():
            tasks = [task for rank in job.ranks for task in Path(f"/proc/{rank.pid}/task").iterdir()]
            statuses = [(task / "status").read_text() for task in tasks]
            return [re.findall(r"ctxt_switches:\s+(\d+)", text) for text in statuses if "comm-control" in text]

        time.sleep(0.5)
        before = wakeups()
        time.sleep(2.5)
        self.assertEqual(len(before), 2)
        self.assertEqual(wakeups(), before)
        self.assertIsNone(survey()[job.key]["straggler"])
        self.assertNotEqual(wakeups(), before)

    def test_no_rank_warns_for_a_shared_core_a_slow_network_or_being_late_to_a_split(self):
        hosts = self.two_hosts()
        for host in hosts:
            output(*host, "sh", "-c", "tc qdisc add dev eth0 root tbf rate 200mbit burst 64k limit 4m")
        one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))), "nice")
        jobs = [
            Job(self, "splits", 1),
            Job(self, "bulk", 9, [hosts[0]] * 2 + [hosts[1]] * 2),
            Job(self, "bulk", 9, [one_core] * 4),
        ]
        time.sleep(4)
        self.assertEqual([job.warnings() for job in jobs], [[]] * 3)
        self.assertEqual([rank.poll() for job in jobs for rank in job.ranks], [None] * 12)


class Absent(Case):
    def test_frozen_ranks_show_as_such_and_hide_no_other(self):
        near, far = self.two_hosts()
        job = Job(self, "allreduce", -1, [near] * 3 + [far] * 5)
        frozen = (1, 2, 4)  # the first that the tool tries, and two of rank 0's five relays
        for rank in frozen:
            job.ranks[rank].send_signal(signal.SIGSTOP)

        def check(expected):
            shown = survey(near)[job.key]
            self.assertEqual(states(shown), expected)
            return shown

        shown = eventually(lambda: check(["frozen" if rank in frozen else "running" for rank in range(8)]))
        self.assertIn(shown["straggler"], frozen)
        self.assertIn("is frozen", shown["verdict"])
        self.assertEqual([rank["pid"] for rank in shown["ranks"]], [rank.pid for rank in job.ranks])

        job.ranks[0].send_signal(signal.SIGSTOP)
        self.assertIn("another of its hosts", check(["frozen"] * 3 + ["unknown"] * 5)["verdict"])
        for rank in job.ranks:
            rank.send_signal(signal.SIGCONT)
        eventually(lambda: check(["running"] * 8))

    def test_a_hang_a_death_and_a_shrink_show(self):
        hung = Job(self, "allreduce", -1, COMM_ALGORITHM="ring")
        hung.ranks[2].send_signal(signal.SIGUSR2)
        killed = Job(self, "survive", 3)
        killed.ranks[0].kill()
        deserted = Job(self, "desert", -1, COMM_TIMEOUT="2")

        def check():
            shown = survey()
            self.assertIn("holds up the job: it is in no call", shown[hung.key]["verdict"])
            self.assertEqual(states(shown[killed.key]), ["gone"] + ["running"] * 3)
            self.assertEqual(shown[killed.key]["straggler"], 3)
            self.assertIn("the survivors of the job", [rank["communicator"] for rank in shown[killed.key]["ranks"]])
            self.assertEqual(states(shown[deserted.key]), ["failed"] + ["running"] * 3)
            return shown

        shown = eventually(check)
        self.assertIn("aborted", shown[deserted.key]["ranks"][0]["failure"])
        ranks = shown[hung.key]["ranks"]
        late = ranks.pop(2)
        self.assertEqual((shown[hung.key]["first"], late["call"]), (2, ""))
        self.assertGreater(late["seconds_waited_for"], 1)
        for rank in ranks:
            self.assertGreater(rank["call_seconds"], 1)
            self.assertLess(rank["seconds_waited_for"], late["seconds_waited_for"] / 4)


class Formats(Case):
    def test_without_a_job_each_format_says_so(self):
        self.assertIn("no libcomm job", output(TOP))
        self.assertEqual(output(TOP, "--json"), '{"jobs": []}\n')
        self.assertIn("\nlibcomm_jobs 0\n", output(TOP, "--prometheus"))

    def test_a_bad_command_line_is_refused_by_name(self):
        for arguments, words in [(["--jsn"], "'--jsn'"), (["--json", "--prometheus"], "either"), (["--trace"], "file")]:
            result = run(TOP, *arguments)
            self.assertEqual((result.returncode, result.stdout), (2, ""))
            self.assertIn(words, result.stderr)

    def test_names_stay_text_and_a_degraded_link_shows(self):
        host, _ = self.two_hosts([ODD_NAME, "other"])
        transports = os.environ["FAULTY"] + ",tcp"
        job = Job(self, "allreduce", 1, [host] * 2, COMM_NAME=ODD_NAME, COMM_TRANSPORTS=transports, FAULT="connect")
        job.ranks[1].send_signal(signal.SIGUSR2)
        tools = [self.start(*host, TOP, *options) for options in ([], ["--json"], ["--prometheus"])]
        table, text, metrics = (tool.stdout.read() for tool in tools)

        self.assertNotIn("\x1b", table)
        self.assertEqual(len(table.splitlines()), 6, table)
        self.assertIn('on communicator "a"b\\c??[2Jé"', table)
        self.assertIn("the link between ranks 0 and 1 uses tcp in place of unix", table)

        waiter = json.loads(text)["jobs"][0]["ranks"][1]
        self.assertEqual((waiter["host"], waiter["communicator"]), (ODD_NAME, f'communicator "{ODD_NAME}"'))
        self.assertEqual(waiter["degraded_links"], [{"peer": 1, "transport": "tcp", "preferred": "unix"}])
        self.assertEqual(waiter["waiting_for"], [1])

        self.assertIn(',rank="1",host="a\\"b\\\\c\\n\x1b[2Jé"} 1\n', metrics)
        self.assertRegex(metrics, r'libcomm_straggler\{job_id="\w+",rank="1",.*\} 1\n')
        self.assertRegex(metrics, r'libcomm_sent_bytes_total\{.*transport="tcp"\} [1-9]')
        if not shutil.which("promtool"):
            self.skipTest("the metrics were not shown to promtool, which is not installed")
        checked = run("promtool", "check", "metrics", input=metrics)
        self.assertEqual((checked.returncode, checked.stdout + checked.stderr), (0, ""))


def framed(text):
    return struct.pack("<I", len(text)) + text.encode()


def endpoints():
    return re.findall(r"@(libcomm-status-0-\w{12}-\S+)", Path("/proc/net/unix").read_text())


HELLO = framed('{"version":1,"ranks":[{"host":"forged","pid":1}]}')


class Strangers(Case):
    def as_nobody(self, action):
        try:
            os.seteuid(NOBODY)
        except OSError:
            self.skipTest("only root can act as another user")
        try:
            return action()
        finally:
            os.seteuid(0)

    def unix_socket(self):
        opened = socket.socket(socket.AF_UNIX)
        self.addCleanup(opened.close)
        opened.settimeout(60)
        return opened

    def pose_as_a_rank(self, job, reply, listen=lambda action: action()):
        listener = self.unix_socket()
        listener.bind(f"\0libcomm-status-0-{job}-0-1-0")
        listen(listener.listen)

        def serve():
            try:
                while True:
                    connection = listener.accept()[0]
                    self.addCleanup(connection.close)
                    connection.sendall(reply)
            except OSError:
                pass

        threading.Thread(target=serve, daemon=True).start()

    def test_another_user_is_told_nothing_and_is_not_believed(self):
        self.pose_as_a_rank("abc", HELLO, self.as_nobody)
        self.assertEqual(survey(), {})

        Job(self, "allreduce", -1, [()] * 2)
        names = endpoints()
        owner, stranger = self.unix_socket(), self.unix_socket()
        owner.connect("\0" + names[0])
        self.assertIn(b'"ranks"', owner.recv(4096))
        self.as_nobody(lambda: stranger.connect("\0" + names[0]))
        self.assertEqual(stranger.recv(4096), b"")

    def test_garbage_harms_neither_the_tool_nor_the_job(self):
        job = Job(self, "allreduce", -1, [()] * 2)
        names = endpoints()
        for request in [b"\xff" * 8, framed("hello"), framed("survey") * 100, b"\6"] * 10:
            for name in names:
                client = self.unix_socket()
                client.connect("\0" + name)
                client.sendall(request)
        deep = '{"a":' + "[" * 200000 + "]" * 200000 + ',"b":0,"c":0}'
        replies = [b"\xff" * 8, framed(deep), framed('{"version":1}'), HELLO + framed('{"rank":7}')]
        for number, reply in enumerate(replies):
            self.pose_as_a_rank(f"bad{number}", reply)
        shown = survey()
        self.assertEqual(shown.keys(), {job.key})
        self.assertEqual(states(shown[job.key]), ["running"] * 2)

    def test_a_job_of_another_version_is_shown_as_such(self):
        self.pose_as_a_rank("def", framed('{"version":2}'))
        (shown,) = survey().values()
        self.assertEqual(states(shown), ["unknown"])
        self.assertIn("another version of libcomm", shown["verdict"])


class Terminal(Case):
    def tmux(self, *command):
        return output("tmux", "-u", "-f", "/dev/null", "-S", str(self.folder / "tmux"), *command)

    def shows(self, pattern):
        def look():
            screen = self.tmux("capture-pane", "-p")
            self.assertRegex(screen, re.compile(pattern, re.MULTILINE))
            return screen

        return eventually(look)

    def test_the_view_refreshes_follows_the_size_and_leaves_the_terminal_as_it_was(self):
        if not shutil.which("tmux"):
            self.skipTest("tmux is not installed")
        self.tmux("new-session", "-d", "-x", "130", "-y", "20", "env PS1='ready> ' sh")
        self.addCleanup(self.tmux, "kill-server")
        self.shows("^ready>")
        watch = f"modes=$(stty -g); {TOP}; echo status $? $([ $modes = $(stty -g) ] && echo restored)"
        self.tmux("send-keys", watch, "Enter")
        self.shows("no libcomm job")

        Job(self, "allreduce", 2, [()] * 6)
        self.shows(r"^rank 2 .* is the straggler.*\nRANK +HOST .*CALL\n +2 .* \d+% .*\n( +[013-5] .*\n){5}")
        self.tmux("resize-window", "-x", "30", "-y", "6")
        self.shows(r"\Ajob \w+: 6 ranks.*\nrank 2 .*\n(.*\n){3}q quits; arrows scroll \(1-5")
        self.tmux("send-keys", "Down", "j")
        self.shows(r"scroll \(3-7")
        self.tmux("resize-window", "-x", "1", "-y", "1")
        self.tmux("resize-window", "-x", "130", "-y", "20")
        self.shows("^q quits$")

        for key in ("q", "C-c"):
            self.tmux("send-keys", key)
            self.assertNotIn("RANK", self.shows("^status 0 restored$"))
            self.assertEqual(self.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"), "0 1 1\n")
            self.tmux("send-keys", "clear; " + watch, "Enter")
            self.shows("^RANK")


if __name__ == "__main__":
    main()
