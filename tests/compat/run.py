"""Holds a build to every release in releases.txt, and prints a line for each check, as tools/dev counts them.

python3 tests/compat/run.py BUILD_FOLDER
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import checks
from checks import CHECKS, ROOT

# To show that each check can fail, the oldest release is made to promise what today's build does not keep.
# For each check: a file, its text, what replaces that, and words of the complaint that must follow.
FORGERIES = {
    checks.symbols: [
        ("include/comm/comm.h", "comm_barrier(", "comm_fence(", "comm_fence"),
        ("adapters/nccl/unsupported.cpp", "ncclSignal", "ncclWave", "pncclWave"),
    ],
    checks.declarations: [
        ("include/comm/comm.h", "COMM_SUM = 0", "COMM_SUM = 1", "COMM_BXOR has changed"),
        ("include/comm/comm.h", "COMM_NO_COLOR (-1)", "COMM_NO_COLOR (-3)", "COMM_NO_COLOR has changed"),
        ("include/comm/comm.h", "const char* timeout;", "long gap; const char* timeout;", "_t.root has changed"),
        ("include/comm/comm.h", "bytes[128];", "bytes[64];", "the size of comm_unique_id_t"),
        ("include/comm/comm.h", "comm_abort(comm_t comm)", "comm_abort(int comm)", "comm_abort"),
        ("include/comm/transport.h", "short direction", "long direction", "comm_plugin_t.arm has changed"),
    ],
    checks.settings: [
        ("lib/base/settings.cpp", '"COMM_TRACE"', '"COMM_TRACK"', "variable COMM_TRACK"),
        ("lib/base/settings.cpp", '"COMM_DEBUG"', '"COMM_DEBUT"', "documented setting COMM_DEBUT"),
        ("adapters/nccl/settings.cpp", '"NCCL_HOSTID"', '"NCCL_GUESTID"', "NCCL_GUESTID"),
    ],
    checks.flags: [
        ("tools/perf/options.cpp", "-n,--iters", "-n,--laps", "--laps"),
        ("tools/perf/collectives.cpp", '"gather"', '"glean"', "glean"),
        ("tools/perf/types.hpp", '"float64"', '"real8"', "real8"),
        ("tools/doctor/main.cpp", 'word == "--version"', 'word == "--age"', "--age"),
        ("tools/failures/main.cpp", '"freeze"', '"melt"', "melt"),
    ],
    checks.output_fields: [
        ("tools/perf/report_json.cpp", '"p99_us"', '"p95_us"', "p95_us"),
        ("tools/perf/report_csv.cpp", "size,count", "count,size", "CSV"),
        ("tools/perf/report_table.cpp", "busbw", "carbw", "carbw"),
        ("tools/failures/main.cpp", '"median"', '"mean"', "mean"),
    ],
    checks.python_names: [
        ("adapters/torch/libcomm/__init__.py", "def empty", "def hollow", "hollow"),
        ("adapters/torch/libcomm/__init__.py", "(peer: int", "(rank: int", "get_transport(rank at 0)"),
    ],
    checks.c_examples: [("include/comm/comm.h", "COMM_SUM = 0", "COMM_SUM = 3", "the sum is 3")],
    checks.plugin: [("include/comm/transport.h", "COMM_PLUGIN_VERSION 1", "COMM_PLUGIN_VERSION 999", "999")],
    checks.cpp_header: [("include/comm/comm.h", "COMM_SUM = 0", "COMM_SUM = 3", "sum 2")],
}


def complaints(check, release, build):
    try:
        return list(check(release, build))
    except (checks.Broken, OSError, subprocess.TimeoutExpired) as error:
        return [str(error)]


def unnoticed_forgeries(check, release, build):
    with tempfile.TemporaryDirectory() as folder:
        forged = shutil.copytree(release, Path(folder) / "forged")
        for file, text, replacement, _ in FORGERIES[check]:
            (forged / file).write_text((forged / file).read_text().replace(text, replacement))
        noticed = "\n".join(complaints(check, forged, build))
    return [f"it misses {forgery} in {file}" for file, _, forgery, words in FORGERIES[check] if words not in noticed]


def report(name, failures):
    for failure in failures:
        print(f"{name}: {failure}", file=sys.stderr)
    first = " ".join(failures[0].split())[:200] if failures else ""
    print("failed" if failures else "passed", f"compat: {name}", first, sep="\t")


def main(build):
    lines = (ROOT / "tests/compat/releases.txt").read_text().splitlines()
    commits = [line for line in lines if line and not line.startswith("#")]
    for commit in commits:
        git = ["git", "-C", ROOT]
        if not shutil.which("git") or checks.run(*git, "cat-file", "-e", commit).returncode != 0:
            reason = "git history lacks this release, as in a shallow clone or an archive"
            print("skipped", f"compat: {commit[:7]}", reason, sep="\t")
            continue
        with tempfile.TemporaryDirectory() as folder:
            archive = subprocess.check_output([*git, "archive", commit])
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            for check, promise in CHECKS.items():
                report(f"{commit[:7]}: {promise}", complaints(check, Path(folder), build))
                if commit == commits[0]:
                    report(f"the check that {promise} can fail", unnoticed_forgeries(check, Path(folder), build))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
