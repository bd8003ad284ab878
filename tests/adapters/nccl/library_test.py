"""Checks what libnccl.so.2 exports and which variables it reads. Arguments: the library, then where nccl.h may be."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LIBRARY = sys.argv[1]
HEADER = next(path for path in sys.argv[2:] if Path(path).exists())

# Makes two ranks in one process, and prints what that returned.
INIT = """
import ctypes, sys
nccl = ctypes.CDLL(sys.argv[1])
nccl.ncclGetLastError.restype = ctypes.c_char_p
print(nccl.ncclCommInitAll((ctypes.c_void_p * 2)(), 2, (ctypes.c_int * 2)(-1, -1)), nccl.ncclGetLastError(None))
"""


def init(**environment):
    command = [sys.executable, "-c", INIT, LIBRARY]
    return subprocess.run(command, env=os.environ | environment, text=True, capture_output=True, check=True)


def init_with_file(content, **environment):
    with tempfile.TemporaryDirectory() as home:
        Path(home, ".nccl.conf").write_bytes(content)
        return init(HOME=home, **environment)


def exported():
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", LIBRARY], text=True)
    return {line.split()[-1] for line in table.splitlines()}


class Library(unittest.TestCase):
    def test_it_exports_all_of_the_header_and_nothing_foreign(self):
        code = re.sub(r"/\*.*?\*/", "", Path(HEADER).read_text(), flags=re.DOTALL)
        declared = set(re.findall(r"\b(p?nccl\w+)\s*\(", code))
        self.assertLessEqual({"ncclAllReduce", "pncclGroupEnd"}, declared)
        self.assertEqual(declared - exported(), set())
        self.assertEqual([name for name in exported() if not re.match("p?nccl", name)], [])
        self.assertIn("soname: [libnccl.so.2]", subprocess.check_output(["readelf", "-d", LIBRARY], text=True))

    def test_it_exports_the_host_side_of_the_device_api(self):
        code = "".join(path.read_text() for path in Path(HEADER).parent.glob("nccl_device/*.h"))
        declared = set(re.findall(r"NCCL_EXTERN_C __host__ \w+ (nccl\w+)\(", code))
        self.assertIn("ncclDevCommCreate", declared)
        self.assertEqual(declared - exported(), set())

    def test_nccls_lists_count_unless_libcomms_are_set(self):
        self.assertRegex(init(NCCL_SOCKET_IFNAME="nosuch0").stdout, "^4 .*nosuch0 matches no interface")
        self.assertRegex(init(NCCL_SOCKET_IFNAME="nosuch0", COMM_SOCKET_IFNAME="lo").stdout, "^0 ")
        self.assertRegex(init(NCCL_IB_HCA="mlx5_0:first").stdout, "^4 .*IB_HCA.*mlx5_0:first")
        self.assertRegex(init(NCCL_IB_HCA="^=mlx5_0:1,mlx5_1", NCCL_IB_GID_INDEX="-1").stdout, "^0 ")
        tuned = init(NCCL_IB_QPS_PER_CONNECTION="16", NCCL_IB_PCI_RELAXED_ORDERING="2", NCCL_NET_GDR_LEVEL="PHB")
        self.assertRegex(tuned.stdout, "^0 ")
        self.assertRegex(init(NCCL_IB_RETRY_CNT="many").stdout, "^4 .*IB_RETRY_COUNT")
        self.assertRegex(init(NCCL_IB_ADDR_RANGE="10/8").stdout, "^4 .*IB_ADDRESS_RANGE")
        self.assertRegex(init(NCCL_NET_GDR_LEVEL="near").stdout, "^4 .*GPUDIRECT_LEVEL")

    def test_the_values_of_nccls_manual_are_taken(self):
        manual = {
            "NCCL_IB_HCA": "=mlx5_0:1:0:0,mlx5_1::0:1",
            "NCCL_IB_TIMEOUT": "32",
            "NCCL_IB_RETRY_CNT": "7",
            "NCCL_IB_PKEY": "0",
            "NCCL_IB_SL": "017",
            "NCCL_IB_QPS_PER_CONNECTION": "128",
            "NCCL_NET_GDR_LEVEL": "10",
            "NCCL_P2P_DISABLE": "1",
        }
        self.assertRegex(init(**manual).stdout, "^0 ")
        self.assertRegex(init(NCCL_IB_PKEY="first").stdout, "^4 .*COMM_IB_PKEY comes from NCCL_IB_PKEY")

    def test_values_beyond_the_manual_that_nccl_takes_are_taken(self):
        self.assertRegex(init(NCCL_IB_RETRY_CNT="13", NCCL_NET_GDR_LEVEL="PXN", NCCL_P2P_LEVEL="NVL").stdout, "^0 ")

    def test_rdma_can_be_turned_off(self):
        self.assertIn("rdma", init(NCCL_DEBUG="INFO", NCCL_IB_DISABLE="0").stderr)
        self.assertNotIn("rdma", init(NCCL_DEBUG="INFO", NCCL_IB_DISABLE="1").stderr)
        self.assertNotIn("rdma", init(NCCL_DEBUG="INFO", NCCL_NET="socket").stderr)

    def test_a_file_is_read_as_people_save_it(self):
        for content in (
            "\ufeffNCCL_SOCKET_IFNAME==nosuch0\r\nNCCL_ALGO=Ring\r\n",
            "# NCCL_SOCKET_IFNAME=lo\r\r  NCCL_SOCKET_IFNAME = =nosuch0\t# the user's\rNCCL_SOCKET_IFNAME=lo",
            "NCCL_IB_TIMEOUT=22#long\nNCCL_SOCKET_IFNAME==nosuch0\u00a0# pasted\n",
            'export NCCL_SOCKET_IFNAME="=nosuch0"\u00a0\n',
        ):
            result = init_with_file(content.encode())
            self.assertRegex(result.stdout, r"^4 .*IFNAME==nosuch0 matches no .*NCCL_SOCKET_IFNAME in /.*/\.nccl\.conf")
            self.assertEqual(result.stderr, "")

    def test_the_environment_and_a_named_file_win_over_the_users_file(self):
        for environment in ({"NCCL_SOCKET_IFNAME": "lo"}, {"NCCL_SOCKET_IFNAME": ""}, {"NCCL_CONF_FILE": "/dev/null"}):
            self.assertRegex(init_with_file(b"NCCL_SOCKET_IFNAME=nosuch0", **environment).stdout, "^0 ")

    def test_what_cannot_be_read_draws_one_warning(self):
        for result, words in (
            (init_with_file("NCCL_IB_SL=1".encode("utf-16")), "save it as UTF-8"),
            (init_with_file(b"\r\nNCCL_IB_SL: 1"), "line 2, is ignored: write NAME=value"),
            (init(NCCL_CONF_FILE="/nosuch"), "/nosuch is ignored: No such file"),
            (init(NCCL_CONF_FILE="/"), "/ is ignored: Is a directory"),
            (init(NCCL_CONF_FILE="/dev/zero"), "longer than 1 MiB"),
        ):
            self.assertRegex(result.stdout, "^0 ")
            self.assertEqual(result.stderr.count(words), 1, result.stderr)

    def test_nccl_debug_shows_errors_and_transports(self):
        self.assertEqual(init(NCCL_DEBUG="VERSION", NCCL_SOCKET_IFNAME="nosuch0").stderr, "")
        self.assertIn("nosuch0", init(NCCL_DEBUG="Warn", NCCL_SOCKET_IFNAME="nosuch0").stderr)
        self.assertRegex(init(NCCL_DEBUG="INFO").stderr, "libcomm info .*shm")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
