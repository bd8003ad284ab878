"""Runs clang-tidy side by side on C++ files: tidy.py CLANG_TIDY BUILD_FOLDER JOBS FILE..."""

import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The build's flags are gcc's, and its warnings are gcc's to give.
CLANG_FLAGS = ["--extra-arg=-w", "--extra-arg=-Wno-error", "--extra-arg=-Qunused-arguments"]
FINDING = re.compile(r"^(?=\S+:\d+:\d+: (?:error|warning): )", re.MULTILINE)


def compile_commands(build: Path) -> dict[Path, dict[str, str]]:
    """One command for each source, which clang-tidy would otherwise check once for each target that has it."""
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["directory"], entry["file"]).resolve(): entry for entry in reversed(entries)}


def translation_units(files: list[Path], built: set[Path]) -> list[Path]:
    """The sources that are built, and the headers that none of them brings along."""
    sources = [file for file in files if file.suffix == ".cpp"]
    for source in sources:
        if source not in built:
            print(f"clang-tidy: {source} is not built on this machine, so it is not checked")
    # The headers of a source that is not built may need what this machine lacks, such as cuda.h.
    included = set()
    for file in sources + [file for file in files if file.suffix == ".hpp"]:
        for name in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
            included |= {Path(name).resolve(), Path("include", name).resolve(), file.parent / name}
    sources = [source for source in sources if source in built]
    return sources + [file for file in files if file.suffix == ".hpp" and file not in included]


def main(clang_tidy: str, build: str, jobs: str, *files: str) -> int:
    commands = compile_commands(Path(build))
    units = translation_units([Path(file).resolve() for file in files], set(commands))
    failed = False
    shown = set()
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(int(jobs)) as pool:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))

        def check(unit: Path) -> subprocess.CompletedProcess[str]:
            command = [clang_tidy, "--quiet", "-p", database, *CLANG_FLAGS, str(unit)]
            return subprocess.run(command, capture_output=True, text=True, errors="replace")

        for result in pool.map(check, units):
            if result.returncode == 0:
                continue
            failed = True
            # A header's finding comes from every source that includes it.
            for finding in FINDING.split(result.stdout or result.stderr):
                if finding not in shown:
                    shown.add(finding)
                    print(finding, end="", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
