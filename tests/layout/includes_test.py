"""A folder includes only folders below it. To add a folder to the library, give it a place in ORDER."""

import os
import re
import tempfile
import unittest
from pathlib import Path, PurePosixPath

ORDER = [
    "lib/api",
    "lib/communicator",
    "lib/gpu",
    "lib/collective",
    "lib/p2p",
    "lib/control",
    "lib/join",
    "lib/job",
    "bootstrap",
    "lib/trace",
    "lib/call",
    "collectives",
    "lib/segment",
    "lib/transport",
    "lib/topology",
    "lib/memory",
    "lib/reduce",
    "lib/net",
    "lib/base",
    "include",
]
SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
STANDARD_HEADER = re.compile(r"[a-z_]+")
CUDA_HEADER = re.compile(r"(cuda|cublas|cufile|cupti|cooperative_groups|nvml|nvrtc|nvtx|cub/|thrust/).*")


def place_of(file):
    return next((place for place, folder in enumerate(ORDER) if file.is_relative_to(folder)), None)


def client_of(file):
    """The folder that holds an adapter's or a tool's own files. The tools share theirs."""
    if file.is_relative_to("adapters"):
        return PurePosixPath(*file.parts[:2])
    return PurePosixPath("tools") if file.is_relative_to("tools") else None


def resolve(root, file, name):
    """The project's file that an include names, or None for any other header."""
    for folder in (file.parent, "", "include"):
        path = PurePosixPath(os.path.normpath(PurePosixPath(folder, name)))
        if not path.is_absolute() and (root / path).is_file():
            return path
    return None


def fault_of_outside_header(file, name):
    if CUDA_HEADER.fullmatch(name) and not file.is_relative_to("lib/gpu/cuda"):
        return "only lib/gpu/cuda may include CUDA"
    if file.is_relative_to("collectives") and not STANDARD_HEADER.fullmatch(name):
        return "an algorithm may include no system header"
    return None


def fault_of_project_header(file, header):
    if client := client_of(file):
        allowed = header.is_relative_to(client) or header.is_relative_to("include")
        return None if allowed else "it may use only the public API and its own files"
    if place_of(header) is None or place_of(header) < place_of(file):
        return "that is not below it"
    if header.is_relative_to("lib/transport") and len(header.parts) > 3 and not file.is_relative_to("lib/transport"):
        return "only lib/transport may know one transport from another"
    if header.is_relative_to("lib/gpu/cuda") and not file.is_relative_to("lib/gpu/cuda"):
        return "only lib/gpu/cuda may include CUDA"
    return None


def faults(root):
    found = []
    for top in ("adapters", "tools", "lib", "bootstrap", "collectives", "include"):
        for path in sorted((root / top).rglob("*")):
            if path.suffix not in SUFFIXES:
                continue
            file = PurePosixPath(path.relative_to(root))
            if place_of(file) is None and client_of(file) is None:
                found.append(f"{file} is in a folder that the order does not list")
                continue
            for name in INCLUDE.findall(path.read_text()):
                header = resolve(root, file, name)
                fault = fault_of_project_header(file, header) if header else fault_of_outside_header(file, name)
                if fault:
                    found.append(f"{file} includes {name}, but {fault}")
    return found


class Includes(unittest.TestCase):
    def test_the_project_keeps_the_order(self):
        root = Path(__file__).resolve().parents[2]
        self.assertTrue((root / "include/comm/comm.h").exists())
        if found := faults(root):
            self.fail("\n" + "\n".join(found))

    def faults_with(self, file, include):
        headers = ["include/comm/comm.h", "lib/api/a.hpp", "lib/base/b.hpp", "lib/gpu/cuda/c.hpp", "tests/t.hpp"]
        headers += ["lib/transport/t.hpp", "lib/transport/shm/s.hpp", "adapters/nccl/n.hpp", "tools/common/c.hpp"]
        with tempfile.TemporaryDirectory() as root:
            for name, text in {**dict.fromkeys(headers, ""), file: f"#include {include}\n"}.items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
            return faults(Path(root))

    def test_each_rule_finds_fault_with_a_tree_that_breaks_it(self):
        for file, include, words in [
            ("lib/job/x.cpp", '"lib/api/a.hpp"', "not below"),
            ("lib/job/x.cpp", "<lib/api/a.hpp>", "not below"),
            ("lib/job/x.cpp", '"../api/a.hpp"', "not below"),
            ("lib/job/x.cpp", '"tools/common/c.hpp"', "not below"),
            ("lib/job/x.cpp", '"tests/t.hpp"', "not below"),
            ("include/comm/x.h", '"lib/base/b.hpp"', "not below"),
            ("lib/core/x.cpp", "<vector>", "does not list"),
            ("lib/x.cpp", "<vector>", "does not list"),
            ("tools/perf/x.cpp", '"lib/base/b.hpp"', "public API"),
            ("adapters/torch/x.cpp", '"lib/base/b.hpp"', "public API"),
            ("adapters/torch/x.cpp", '"adapters/nccl/n.hpp"', "public API"),
            ("collectives/x.cpp", "<unistd.h>", "system header"),
            ("collectives/x.cpp", "<sys/mman.h>", "system header"),
            ("lib/gpu/x.cpp", "<cuda.h>", "CUDA"),
            ("lib/reduce/x.hpp", "<cuda/atomic>", "CUDA"),
            ("lib/communicator/x.cpp", '"lib/gpu/cuda/c.hpp"', "CUDA"),
            ("lib/job/x.cpp", '"lib/transport/shm/s.hpp"', "one transport"),
        ]:
            with self.subTest(file=file, include=include):
                self.assertRegex("\n".join(self.faults_with(file, include)), rf"\A{file} .*{words}.*\Z")

    def test_what_the_rules_allow_draws_no_fault(self):
        for file, include in [
            ("lib/job/x.cpp", '"lib/transport/t.hpp"'),
            ("lib/transport/x.cpp", '"lib/transport/shm/s.hpp"'),
            ("lib/gpu/cuda/x.cpp", "<cuda.h>"),
            ("collectives/x.cpp", "<string_view>"),
            ("collectives/x.cpp", "<comm/comm.h>"),
            ("tools/perf/x.cpp", '"tools/common/c.hpp"'),
            ("adapters/nccl/x.cpp", '"n.hpp"'),
        ]:
            with self.subTest(file=file, include=include):
                self.assertEqual(self.faults_with(file, include), [])


if __name__ == "__main__":
    unittest.main()
