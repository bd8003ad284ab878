"""Installs the build in BUILD_FOLDER, moves the tree elsewhere, and uses it as another project would."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["BUILD_FOLDER"])
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


def run(*command, **environment):
    # Meson points this at the build, which would hide an installed tool that cannot find its library.
    inherited = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    result = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=200)
    if result.returncode != 0:
        raise AssertionError(f"{shlex.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


class Installed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.work = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.work)
        listed = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
        cls.options = {option["name"]: option["value"] for option in listed}
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", cls.work / "staged")
        cls.prefix = Path(f"{cls.work}/staged{cls.options['prefix']}").rename(cls.work / "moved here")
        cls.libraries = cls.prefix / cls.options["libdir"]
        cls.library = cls.libraries / "libcomm.so"
        cls.headers = cls.prefix / cls.options["includedir"]

    def pkg_config(self, *arguments):
        return shlex.split(run("pkg-config", *arguments, PKG_CONFIG_PATH=str(self.libraries / "pkgconfig")))

    def test_the_example_builds_with_pkg_config(self):
        program = self.work / "allreduce"
        flags = self.pkg_config("--cflags", "--libs", "libcomm")
        run("cc", "-std=c11", *STRICT, EXAMPLES / "allreduce.c", "-o", program, *flags)
        self.assertEqual(run(program, LD_LIBRARY_PATH=str(self.libraries)), "rank 0 of 1: the sum is 1\n")
        if "MPIRUN" not in os.environ:
            print("skipped: the example under mpirun, since the build has no MPI")
            return
        lines = run(os.environ["MPIRUN"], "-np", "3", program, LD_LIBRARY_PATH=str(self.libraries)).splitlines()
        self.assertEqual(sorted(lines), [f"rank {rank} of 3: the sum is 6" for rank in range(3)])

    def test_the_example_builds_with_cmake(self):
        run("cmake", "-S", EXAMPLES, "-B", self.work / "cmake", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run("cmake", "--build", self.work / "cmake")
        self.assertEqual(run(self.work / "cmake/allreduce"), "rank 0 of 1: the sum is 1\n")

    def test_a_cpp_project_builds_with_cmakes_defaults(self):
        project = self.work / "cpp"
        project.mkdir()
        (project / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.16)\nproject(user CXX)\nfind_package(libcomm REQUIRED)\n"
            f'add_executable(statistics "{EXAMPLES}/statistics.cpp")\n'
            "target_link_libraries(statistics PRIVATE libcomm::comm)\n"
        )
        run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run("cmake", "--build", project / "build")
        self.assertEqual(run(project / "build/statistics"), "2 samples from 1 to 2, the largest on rank 0\n")

    def test_the_cpp_header_calls_every_function_of_the_c_header(self):
        declared = set(re.findall(r"^COMM_API [^(]*\b(comm_\w+)\(", (self.headers / "comm/comm.h").read_text(), re.M))
        code = re.sub(r"//.*", "", (self.headers / "comm/comm.hpp").read_text())
        self.assertIn("comm_allreduce", declared)
        self.assertEqual(declared - set(re.findall(r"\w+", code)), set())

    def test_the_tools_find_the_library_beside_them_and_every_version_agrees(self):
        if not self.options["tools"]:
            print("skipped: the installed tools, since the build has none")
            return
        tool = self.prefix / self.options["bindir"] / "comm-perf"
        self.assertIn(str(self.prefix), run("ldd", tool))
        (version,) = self.pkg_config("--modversion", "libcomm")
        for name in ("comm-perf", "comm-doctor", "comm-top"):
            self.assertEqual(run(tool.with_name(name), "--version").strip(), version)
        programs = list((self.prefix / self.options["libexecdir"] / "libcomm/nccl-tests").glob("*_perf"))
        self.assertEqual([run(program, "--version").strip() for program in programs], [version] * 11)
        self.assertIn(f"soname: [libcomm.so.{version.split('.')[0]}]", run("readelf", "-d", self.library, LC_ALL="C"))

    def test_the_library_exports_what_its_headers_declare_and_nothing_else(self):
        exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", self.library).splitlines()}
        text = "".join(header.read_text() for header in self.headers.glob("comm/*.h"))
        declared = set(re.findall(r"^COMM_API [^(]*\b(comm_\w+)\(", text, re.MULTILINE))
        self.assertEqual(exported, declared - {"comm_get_plugin"})  # which a plug-in exports

    def test_the_library_links_neither_mpi_verbs_nor_cuda(self):
        needed = set(re.findall(r"\(NEEDED\).*\[(.+?)\.so", run("readelf", "-d", self.library)))
        allowed = {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s", "libstdc++", "libfmt"}
        self.assertIn("libc", needed)
        self.assertEqual({name for name in needed - allowed if not name.startswith("ld-linux")}, set())

    def test_each_header_compiles_alone_as_c_and_cpp(self):
        headers = sorted(self.headers.glob("comm/*"))
        self.assertIn("comm.h", [header.name for header in headers])
        for header in headers:
            uses_mpi = "#include <mpi.h>" in header.read_text()
            if uses_mpi and "MPIRUN" not in os.environ:
                print(f"skipped: compiling {header.name}, since the build has no MPI")
                continue
            source = self.work / "header.c"
            source.write_text(f"#include <comm/{header.name}>\nint main(void) {{ return 0; }}\n")
            c, cpp = ("mpicc", "mpicxx") if uses_mpi else ("cc", "c++")
            compilers = [(cpp, "-xc++", "-std=c++20")]
            if header.suffix == ".h":
                compilers += [(c, "-std=c11"), (cpp, "-xc++", "-std=c++11")]
            for compiler in compilers:
                run(*compiler, *STRICT, "-DOMPI_SKIP_MPICXX", "-fsyntax-only", "-I", self.headers, source)


if __name__ == "__main__":
    unittest.main()
