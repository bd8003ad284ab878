"""comm-run itself, around programs that have no MPI."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

COMM_RUN = Path(os.environ["TESTED_COMM_RUN"])
PRELOAD = COMM_RUN.with_name("libcomm-preload.so")
SET_BY_IT = ("LD_PRELOAD", "COMM_TORCH_DEFAULT", "DDP_DISABLE_COMM_MEM")


def run(*words, command=COMM_RUN, **variables):
    unset = (*SET_BY_IT, "LD_LIBRARY_PATH")  # which Meson points at the build's preload
    environment = {name: value for name, value in os.environ.items() if name not in unset} | variables
    return subprocess.run([command, *words], env=environment, input="typed", capture_output=True, text=True, timeout=60)


class Run(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_arguments_input_and_status_pass_through(self):
        words = ["--help", "", "two words", "$HOME", "*"]
        done = run("sh", "-c", 'printf "%s|" "$@"; cat; exit 7', "sh", *words)
        self.assertEqual((done.returncode, done.stdout, done.stderr), (7, "|".join([*words, "typed"]), ""))

    def test_the_program_takes_its_place_so_signals_reach_it(self):
        with subprocess.Popen(
            [COMM_RUN, "--", "sh", "-c", "echo $$; exec sleep 60"], stdout=subprocess.PIPE
        ) as process:
            self.assertEqual(int(process.stdout.readline()), process.pid)
            process.terminate()
        self.assertEqual(process.returncode, -signal.SIGTERM)

    def test_it_sets_its_variables_unless_the_user_has(self):
        self.assertEqual(run("printenv", *SET_BY_IT).stdout.splitlines(), [str(PRELOAD.resolve()), "1", "0"])
        own = dict(zip(SET_BY_IT, ("libm.so.6", "0", "1"), strict=True))
        twice = run(COMM_RUN, "printenv", *SET_BY_IT, **own)
        self.assertEqual(twice.stdout.splitlines(), [f"libm.so.6:{PRELOAD.resolve()}", "0", "1"])

    def test_it_loads_nothing_else_into_a_program_without_mpi(self):
        maps = run("cat", "/proc/self/maps").stdout
        self.assertIn(PRELOAD.name, maps)
        self.assertNotRegex(maps, r"libstdc\+\+|libcomm\.so")

    def test_mistakes_are_named(self):
        for words, status, message in [
            ((), 125, "give a program"),
            (("-np", "2", "true"), 125, "-np is no option"),
            (("no-such-program",), 127, "cannot run no-such-program: No such file"),
            ((self.folder,), 126, "Permission denied"),
        ]:
            done = run(*words)
            self.assertEqual(done.returncode, status)
            self.assertIn(message, done.stderr)
        self.assertIn("Usage: comm-run", run("--help").stdout)

    def test_it_finds_its_preload_wherever_both_are_moved(self):
        home = self.folder / "with space"
        home.mkdir()
        link = self.folder / "link"
        link.symlink_to(shutil.copy(COMM_RUN, home))
        self.assertIn("is in neither", run("true", command=link).stderr)
        shutil.copy(PRELOAD, home)
        done = run("cat", "/proc/self/maps", command=link)
        self.assertIn(f"{home.resolve()}/{PRELOAD.name}", done.stdout)
        self.assertEqual(done.stderr, "")

    def test_a_serial_stand_in_for_mpi_keeps_its_calls(self):
        source, library = self.folder / "serial.c", self.folder / "libserial.so"
        source.write_text("int MPI_Barrier(int comm) { return comm + 1; }\nint run(void) { return MPI_Barrier(8); }\n")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
        done = run(sys.executable, "-c", f"import ctypes; print(ctypes.CDLL({str(library)!r}).run())")
        self.assertEqual((done.stdout, done.stderr), ("9\n", ""))


if __name__ == "__main__":
    unittest.main()
