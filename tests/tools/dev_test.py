"""The verdicts of tools/dev: a copy of it runs on small projects, and with stand-ins for the package manager."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

TOOLS = Path(__file__).resolve().parents[2] / "tools"


class Dev(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp(prefix="dev test "))
        self.addCleanup(shutil.rmtree, self.root)
        shutil.copytree(TOOLS / "dev.d", self.root / "tools/dev.d")
        shutil.copy(TOOLS / "dev", self.root / "tools")
        (self.root / "bin").mkdir()

    def stand_in(self, name, script):
        program = self.root / "bin" / name
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def run_stages(self, *bodies):
        with open(self.root / "tools/dev.d/test.sh", "a") as script:
            script.writelines(f"stage_s{index}() {{ {body}; }}\n" for index, body in enumerate(bodies))
        return self.run_dev("test", *(f"s{index}" for index in range(len(bodies))))

    def run_dev(self, *arguments):
        command = [self.root / "tools/dev", *arguments]
        environment = os.environ | {"PATH": f"{self.root}/bin:{os.environ['PATH']}"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(command, env=environment, text=True, timeout=200, **pipes)
        return result.returncode, result.stdout

    def run_meson(self, tests, options=""):
        lines = [f"test('{name}', find_program('sh'), args: ['-c', '{script}'])" for name, script in tests.items()]
        (self.root / "meson.build").write_text("\n".join(["project('small')", *lines]))
        return self.run_stages(f"configure build; meson_tests build {options}")

    def assert_ends(self, result, status, last_line):
        self.assertEqual((result[0], result[1].splitlines()[-1]), (status, last_line), result[1])

    def test_passes_and_skips_are_counted_and_skips_say_why(self):
        result = self.run_meson({"a": "true", "b": "echo no card; exit 77", "c": "echo skipped: needs root"})
        self.assert_ends(result, 0, "2 passed, 0 failed, 2 skipped")
        self.assertIn("b: no card", result[1])
        self.assertIn("c: needs root", result[1])

    def test_a_failure_a_silent_skip_and_an_empty_test_all_fail(self):
        tests = {
            "a": "echo $((6 * 7)) is wrong; false",
            "b": "exit 77",
            "c": 'echo "[doctest] test cases: 0 | 0 passed"',
        }
        result = self.run_meson(tests)
        self.assert_ends(result, 1, "0 passed, 3 failed, 0 skipped")
        self.assertIn("42 is wrong", result[1])

    def test_a_stage_that_finds_no_test_fails(self):
        self.assert_ends(self.run_meson({"a": "true"}, "--suite absent"), 1, "0 passed, 1 failed, 0 skipped")

    def test_a_broken_stage_stops_there_and_the_next_one_runs(self):
        result = self.run_stages("false; check unreached true", "check bad false; check good true")
        self.assert_ends(result, 1, "1 passed, 2 failed, 0 skipped")

    def test_every_stage_is_listed(self):
        scripts = "".join(script.read_text() for script in (TOOLS / "dev.d").glob("*.sh"))
        defined = re.findall(r"^stage_([\w-]+)\(\)", scripts, re.MULTILINE)
        self.assertCountEqual(self.run_dev("test", "--list")[1].split(), defined)

    def test_work_that_succeeds_in_the_background_is_not_done_again_and_work_that_fails_is(self):
        result = self.run_stages(
            "good() { echo >>good; }; bad() { echo >>bad; false; echo >>bad; }; in_background 1 bad good; wait; "
            "once good; check reached true; once bad; check unreached true"
        )
        self.assert_ends(result, 1, "1 passed, 1 failed, 0 skipped")
        self.assertEqual([(self.root / name).read_text() for name in ("good", "bad")], ["\n", "\n\n"])

    def test_the_quick_loop_lints_what_a_branch_has_changed_and_counts_a_finding(self):
        git = "git -c user.name=a -c user.email=a@localhost -c commit.gpgsign=false"
        result = self.run_stages(
            f"touch same edited gone; git init -qb main; git add .; {git} commit -qm a; git switch -qc topic; "
            f"touch committed; git add .; {git} commit -qm b; echo >edited; rm gone; touch new; "
            "release_build() { :; }; use_linters() { :; }; meson_tests() { record passed short; }; "
            'linters=(one); lint_one() { echo "linted ${files[*]}."; false; }; stage_quick'
        )
        self.assert_ends(result, 1, "1 passed, 1 failed, 0 skipped")
        self.assertIn("linted committed edited new.", result[1])

    def gpu_test(self, nvidia_smi):
        self.stand_in("nvidia-smi", nvidia_smi)
        return self.run_dev("gpu-test")

    def pack_too_slow_a_gpu(self):
        (self.root / "build-dev").mkdir()
        (self.root / "build-dev/gpu").symlink_to(self.root / "bin")
        (self.root / "bin/nccl").mkdir()
        self.stand_in("device_test", '[ "$1" != --test-suite=speed ]')
        self.stand_in("python3", 'case "$*" in *nvidia.nccl*) exit 1 ;; *.py) echo "trained $1" ;; esac')
        self.stand_in("nccl/nccl_program", 'echo "NCCL from ${LD_LIBRARY_PATH%%:*}"')
        for program in ("gpu_kernels_test", "conformance", "comm-perf"):
            self.stand_in(program, "true")

    def test_gpu_test_fails_without_a_gpu_or_without_programs(self):
        for listing, words in (("echo No devices found; exit 6", "there is no GPU"), ("echo GPU 0", "has no programs")):
            status, output = self.gpu_test(listing)
            self.assertEqual(status, 2)
            self.assertIn(words, output)

    def test_gpu_test_goes_on_after_a_program_fails_and_counts_it(self):
        self.pack_too_slow_a_gpu()
        status, output = self.gpu_test("echo GPU 0")
        self.assertEqual(status, 1)
        self.assertRegex(output, r"FAILED +gpu: speeds\n[1-9]\d* passed, 1 failed")
        self.assertRegex(output, r"NCCL from .*/build-dev/gpu/nccl\n")
        self.assertIn("trained tests/torch/gpu_ddp.py", output)

    def test_gpu_test_holds_no_speed_against_a_sanitizer(self):
        self.pack_too_slow_a_gpu()
        with mock.patch.dict(os.environ, GPU_TEST_WRAPPER="env"):
            status, output = self.gpu_test("echo GPU 0")
        self.assertEqual(status, 0, output)
        self.assertIn("mean nothing under GPU_TEST_WRAPPER", output)

    def install(self, user, sudo):
        self.stand_in("dpkg-query", 'case "$*" in *" git") exit 1 ;; *) echo installed ;; esac')
        self.stand_in("apt-get", f'echo "$*" >>"{self.root}/calls"')
        self.stand_in("id", f"echo {user}")
        self.stand_in("sudo", sudo)
        (self.root / "calls").write_text("")
        output = self.run_stages("require build lint")[1]
        return output, (self.root / "calls").read_text()

    def test_only_missing_packages_are_installed_as_root_or_through_sudo(self):
        for user, sudo in ((0, "exit 1"), (1000, '[ "$1" = -n ] || exec "$@"')):
            output, calls = self.install(user, sudo)
            self.assertIn("Installing: git\n", output)
            self.assertRegex(calls, r"update\n.* install .*recommends git\n$")

    def test_a_user_without_sudo_is_told_what_to_ask_for(self):
        output, calls = self.install(1000, "exit 1")
        self.assertIn("apt-get install git\n", output)
        self.assertEqual(calls, "")


if __name__ == "__main__":
    unittest.main()
