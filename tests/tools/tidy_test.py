"""Sources that tidy.py checks as one unit draw the findings that they would alone. CLANG_TIDY names the program."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER = "#pragma once\nnamespace shared {\nstruct Thing {};\n}\n"
INCLUDE = '#include "shared.hpp"\n'


class Units(unittest.TestCase):
    def findings(self, sources, header=HEADER):
        """The file, line and check of each finding, and how often clang-tidy ran."""
        with tempfile.TemporaryDirectory(prefix="tidy test ") as folder:
            root = Path(folder).resolve()
            shutil.copy(ROOT / ".clang-tidy", root)
            (root / "shared.hpp").write_text(header)
            for name, text in sources.items():
                (root / name).write_text(INCLUDE + text)
            commands = [
                {"directory": str(root), "file": name, "command": f"c++ -std=c++20 -c {name}", "output": f"t/{name}.o"}
                for name in sources
            ]
            (root / "compile_commands.json").write_text(json.dumps(commands))
            (root / "counted").write_text('#!/bin/sh\necho >>runs\nexec "$CLANG_TIDY" "$@"\n')
            (root / "counted").chmod(0o755)
            command = [sys.executable, ROOT / "tools/dev.d/tidy.py", root / "counted", root, "1", "24", *sources]
            result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
            found = re.findall(r"(\w+\.[ch]pp):(\d+):\d+: error: .*\[([\w-]+)", result.stdout)
            self.assertEqual((result.returncode, result.stderr), (int(bool(found)), ""), result.stdout)
            return {" ".join(finding) for finding in found}, len((root / "runs").read_text())

    def test_clean_sources_take_one_run(self):
        self.assertEqual(self.findings({"a.cpp": "void a() {}\n", "b.cpp": "void b() {}\n"}), (set(), 1))

    def test_findings_are_told_in_their_own_files_even_those_of_checks_for_the_main_file(self):
        sources = {
            "a.cpp": "using shared::Thing;\nThing a() { return {}; }\n",
            "b.cpp": "using shared::Thing;\n",
            "c.cpp": "#include <stddef.h>\n",
            "d.cpp": INCLUDE,
            "e.cpp": "using shared::Thing;\nThing* e() { return 0; }\n",
        }
        expected = {
            "b.cpp 2 misc-unused-using-decls",
            "c.cpp 2 modernize-deprecated-headers",
            "d.cpp 2 readability-duplicate-include",
            "e.cpp 3 modernize-use-nullptr",
            "shared.hpp 5 modernize-use-using",
        }
        self.assertEqual(self.findings(sources, HEADER + "typedef int Number;\n")[0], expected)

    def test_names_that_collide_only_in_the_unit_are_no_finding_and_hide_none(self):
        private = "namespace {\nconstexpr int limit = 1;\n}\n"
        sources = {"a.cpp": private, "b.cpp": private, "c.cpp": "int* c() { return 0; }\n"}
        self.assertEqual(self.findings(sources)[0], {"c.cpp 2 modernize-use-nullptr"})


if __name__ == "__main__":
    if "CLANG_TIDY" not in os.environ:
        sys.exit("CLANG_TIDY is not set: run this with `tools/dev test lint`")
    unittest.main()
