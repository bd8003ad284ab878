"""What cuobjdump shows of the kernel, for every architecture that it is compiled for."""

import re
import shutil
import subprocess
import sys
import unittest

FATBIN = sys.argv.pop(1)
# A reduction keeps up to 9 partial results of 16 floats on its stack. Any more would be spills.
OPERAND_STACK = 9 * 16 * 4


def dump(*options):
    return subprocess.run(["cuobjdump", *options, FATBIN], capture_output=True, text=True, check=True).stdout


def functions(architecture):
    """The instructions of each function. All are parts of the one kernel, whose own code comes first."""
    code = re.findall(r"/\*([0-9a-f]+)\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", dump("-sass", "-arch", architecture))
    symbols = re.findall(r"0x\w+\s+(0x\w+)\s+(0x\w+)\s.*\$comm_kernel\$(\S+)", dump("-elf", "-arch", architecture))
    ranges = {name: (int(start, 16), int(start, 16) + int(size, 16)) for start, size, name in symbols}
    ranges["comm_kernel"] = (0, min(start for start, _ in ranges.values()))
    code = [(int(address, 16), name) for address, name in code]
    return {name: {op for address, op in code if start <= address < end} for name, (start, end) in ranges.items()}


class MachineCode(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.usage = re.findall(r"arch = (\w+)[^F]*Function comm_kernel:\s+REG:(\d+) STACK:(\d+)", dump("-res-usage"))
        cls.functions = {architecture: functions(architecture) for architecture, _, _ in cls.usage}

    def test_nothing_is_spilled(self):
        self.assertTrue(self.usage)
        for architecture, _, stack in self.usage:
            self.assertLessEqual(int(stack), OPERAND_STACK)
            for name, instructions in self.functions[architecture].items():
                if "6reduce" not in name and "average_again" not in name:
                    self.assertFalse([op for op in instructions if op.startswith(("LDL", "STL"))], name)

    def test_copies_and_reductions_load_and_store_16_bytes(self):
        for architecture, all_functions in self.functions.items():
            bulk = {name: code for name, code in all_functions.items() if re.search(r"kernels(4copy|6reduce)", name)}
            self.assertEqual(len(bulk), 23, architecture)  # the copy, and a reduction for each type
            for name, instructions in bulk.items():
                self.assertLessEqual({"LD.E.128", "ST.E.128", "ST.E.128.STRONG.SYS"}, instructions, name)


if __name__ == "__main__":
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        print("cuobjdump or nvdisasm is not on the path")
        sys.exit(77)
    unittest.main()
