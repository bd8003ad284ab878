"""Holds libnccl.so.2 to the headers of NCCL's newest release, in the folder that NEWEST_NCCL names.

Arguments: the library, and the CUDA Toolkit's headers. The environment selects the stand-in for the CUDA driver.
"""

import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIBRARY = Path(sys.argv[1]).resolve()
CUDA_HEADERS = sys.argv[2]
HEADERS = Path(os.environ.get("NEWEST_NCCL", ""))
HERE = Path(__file__).parent

# nccl_device.h needs nvcc, but the part that declares this does not.
PROPERTIES = r"""
#include <nccl.h>
#include <nccl_device/host.h>

int main() {
    ncclComm_t comms[2];
    const int devices[] = {-1, -1};
    ncclCommProperties_t found = NCCL_COMM_PROPERTIES_INITIALIZER;
    found.deviceApiSupport = found.hostRmaSupport = found.cftCountedSupport = true;
    if (ncclCommInitAll(comms, 2, devices) != ncclSuccess || ncclCommQueryProperties(comms[1], &found)) return 1;
    return found.rank != 1 || found.nRanks != 2 || found.cudaDev != -1 || found.nLsaTeams != 2 ||
           found.deviceApiSupport || found.hostRmaSupport || found.cftCountedSupport;
}
"""


def code_of(*paths):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", "".join(path.read_text() for path in paths), flags=re.DOTALL)


class Newest(unittest.TestCase):
    def build(self, compiler, *sources):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        program = Path(folder.name, "program")
        headers = ["-isystem", HEADERS, "-idirafter", CUDA_HEADERS]
        libraries = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", "-ldl"]
        subprocess.run([*shlex.split(compiler), *headers, *sources, "-o", program, *libraries], check=True)
        return program

    def test_every_function_is_exported(self):
        declared = set(re.findall(r"\b(p?nccl\w+)\s*\(", code_of(HEADERS / "nccl.h")))
        declared |= set(re.findall(r"NCCL_EXTERN_C \w+ (nccl\w+)\(", code_of(*HEADERS.glob("nccl_device/*.h"))))
        self.assertLessEqual({"pncclParamDumpAll", "ncclDevCommCreate"}, declared)
        library = ctypes.CDLL(str(LIBRARY))
        self.assertEqual({name for name in declared if not hasattr(library, name)}, set())

    def test_a_program_gets_what_the_header_promises(self):
        sources = [HERE / name for name in ("newest.c", "grow.c", "ranks.c", "memory.c")]
        program = self.build(os.environ.get("CC", "cc"), "-D_GNU_SOURCE", *sources)
        for memory, environment in ("host", {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}), ("device", {}):
            result = subprocess.run([program, memory], env=os.environ | environment, text=True, capture_output=True)
            self.assertEqual((result.returncode, result.stdout), (0, ""), result.stderr)
            self.assertIn("NCCL_IB_HCA=mlx5_0\n", result.stderr)

    def test_the_properties_deny_the_device_api(self):
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as source:
            print(PROPERTIES, file=source, flush=True)
            subprocess.run([self.build(os.environ.get("CXX", "c++"), source.name)], check=True)


if __name__ == "__main__":
    if "NEWEST_NCCL" not in os.environ:
        print("NEWEST_NCCL names no folder of headers; tools/dev test installs them")
        sys.exit(77)
    unittest.main(argv=sys.argv[:1])
