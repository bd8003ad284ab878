"""Runs clang-tidy side by side on C++ files: tidy.py CLANG_TIDY BUILD_FOLDER JOBS UNIT_SIZE FILE...

Most of a source's time goes into the standard headers, so up to UNIT_SIZE sources of a target are checked as one unit.
Their texts are joined, not included, since some checks look only at the main file. A source that draws a finding there
is checked again alone, and that is the verdict.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The build's flags are gcc's, and its warnings are gcc's to give.
CLANG_FLAGS = ["--extra-arg=-w", "--extra-arg=-Wno-error", "--extra-arg=-Qunused-arguments"]
FINDING = re.compile(r"^(?=[^\n:]+:\d+:\d+: (?:error|warning): )", re.MULTILINE)
# A change of macros makes readability-duplicate-include forget the source before.
SEAM = "\n#undef TIDY_SEAM\n#define TIDY_SEAM\n"

Command = dict[str, str]


def compile_commands(build: Path) -> dict[Path, Command]:
    """One command for each source, which clang-tidy would otherwise check once for each target that has it."""
    commands: dict[Path, Command] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        commands.setdefault(Path(entry["directory"], entry["file"]).resolve(), entry)
    return commands


def lone_headers(files: list[Path]) -> list[Path]:
    """The headers that none of the files brings along, not even a source that this machine cannot build."""
    included = set()
    for file in files:
        for name in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
            included |= {Path(name).resolve(), Path("include", name).resolve(), file.parent / name}
    return [file for file in files if file.suffix == ".hpp" and file not in included]


def may_declare_in_vain(source: Path) -> bool:
    """Whether it has a using-declaration or namespace alias for a name that its code never has again.

    In a unit, another source's use of that name would hide this from the misc-unused checks.
    """
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", source.read_text())
    names = re.findall(r"^(?:using [\w:]+::(?=\w+;)|namespace (?=\w+ =))(\w+)", code, re.MULTILINE)
    return any(not re.search(rf"(?<![\w:.]){name}\b(?! =)", code) for name in names)


def configurations(source: Path) -> tuple[Path, ...]:
    """The .clang-tidy files that apply to it, nearest first."""
    folders = [folder for folder in source.parents if folder.is_relative_to(Path.cwd())]
    return tuple(folder / ".clang-tidy" for folder in folders if (folder / ".clang-tidy").exists())


def group(sources: list[Path], commands: dict[Path, Command], size: int) -> list[list[Path]]:
    """Units of sources with the same target and checks, in the build's order, in which they are known to join."""
    alike = defaultdict(list)
    alone = []
    for source, command in commands.items():
        if source not in sources:
            continue
        if may_declare_in_vain(source):
            alone.append([source])
        else:
            alike[Path(command["output"]).parent, configurations(source)].append(source)
    units = [same[at : at + size] for same in alike.values() for at in range(0, len(same), size)]
    return sorted(units, key=len, reverse=True) + alone


class Checker:
    def __init__(self, clang_tidy: str, commands: dict[Path, Command], database: str) -> None:
        self.clang_tidy = clang_tidy
        self.commands = commands
        self.database = database
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))

    def run(self, file: Path, database: str) -> list[str]:
        command = [self.clang_tidy, "--quiet", "-p", database, *CLANG_FLAGS, str(file)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode == 0:
            return []
        output = result.stdout or result.stderr or f"clang-tidy ended with status {result.returncode} on {file}\n"
        return [finding for finding in FINDING.split(output) if finding]

    def join(self, sources: list[Path], folder: Path) -> tuple[Path, list[Path]]:
        """Writes the unit, below copies of its configurations. Returns it, and the source of each of its lines."""
        home = folder
        for configuration in reversed(configurations(sources[0])):
            home = folder / configuration.parent.relative_to(Path.cwd())
            home.mkdir(parents=True, exist_ok=True)
            shutil.copy(configuration, home)
        unit = home / "unit.cpp"
        texts = {source: source.read_text() + SEAM for source in sources}
        unit.write_text("".join(texts.values()))

        first = self.commands[sources[0]]
        words = [str(unit) if word == first["file"] else word for word in shlex.split(first["command"])]
        words += [f"-iquote{parent}" for parent in dict.fromkeys(source.parent for source in sources)]
        entry = {"directory": first["directory"], "file": str(unit), "arguments": words}
        (folder / "compile_commands.json").write_text(json.dumps([entry]))
        return unit, [source for source, text in texts.items() for _ in range(text.count("\n"))]

    def check(self, sources: list[Path]) -> list[str]:
        if len(sources) <= 1:
            return [finding for source in sources for finding in self.run(source, self.database)]
        with tempfile.TemporaryDirectory() as folder:
            unit, owners = self.join(sources, Path(folder))
            findings = self.run(unit, folder)
        lines = re.findall(rf"^{re.escape(str(unit))}:(\d+):\d+: (?:error|warning): ", "".join(findings), re.MULTILINE)
        suspects = sorted({owners[int(line) - 1] for line in lines})
        if not any("[clang-diagnostic-error]" in finding for finding in findings):
            in_headers = [finding for finding in findings if not finding.startswith(str(unit))]
            return in_headers + [finding for source in suspects for finding in self.check([source])]
        # The unit did not compile, so its other sources have not been checked either.
        suspects = suspects or sources
        alone = [finding for source in suspects for finding in self.check([source])]
        return alone + self.check([source for source in sources if source not in suspects])


def main(clang_tidy: str, build: str, jobs: str, unit_size: str, *names: str) -> int:
    commands = compile_commands(Path(build))
    files = [Path(name).resolve() for name in names]
    sources = [file for file in files if file.suffix == ".cpp"]
    for source in sources:
        if source not in commands:
            print(f"clang-tidy: {source} is not built on this machine, so it is not checked")
    units = group(sources, commands, int(unit_size)) + [[header] for header in lone_headers(files)]
    shown = set()
    with tempfile.TemporaryDirectory() as database, ThreadPoolExecutor(int(jobs)) as pool:
        for findings in pool.map(Checker(clang_tidy, commands, database).check, units):
            # A header's finding comes from every unit that includes it.
            for finding in findings:
                if finding not in shown:
                    shown.add(finding)
                    print(finding, end="", flush=True)
    return int(bool(shown))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
