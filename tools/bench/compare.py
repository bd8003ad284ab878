"""Times libcomm beside its peers in one run, on an idle machine.

scenarios:
  host     2 ranks on one host, malloc buffers
  pool     the same, libcomm's buffers from comm_mem_alloc (large allreduce)
  crowded  8 ranks on this machine's cores
  tcp      2 ranks over TCP on loopback

With no arguments it runs them all, and rewrites the tables and plot in README.md and docs/performance.md.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tools.bench import page, peers

COLLECTIVES = "barrier,allreduce,broadcast,allgather,reduce_scatter,alltoall"
SCENARIOS = {
    "host": (COLLECTIVES, "8,1024,16384,262144,4194304,67108864"),
    "pool": ("allreduce", "4194304,16777216,67108864"),
    "crowded": (COLLECTIVES, "8,1024,16384,262144,4194304"),
    "tcp": (COLLECTIVES, "8,1024,16384,262144,4194304,67108864"),
}


def measure(runner: peers.Runner, arguments: list[str]) -> dict[page.Cell, float]:
    with tempfile.TemporaryDirectory() as store:
        output = peers.run("env", f"GLOO_STORE={store}", "timeout", "300", *runner.command, *arguments)
    rows = [line.split() for line in output.splitlines()]
    return {(row[0], int(row[1])): float(row[2]) for row in rows if len(row) == 3 and row[0] in COLLECTIVES.split(",")}


def compare(runners: list[peers.Runner], arguments: list[str], rounds: int) -> page.Times:
    times: page.Times = {runner.name: {} for runner in runners}
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        for runner in runners:
            best = times[runner.name]
            for cell, time in measure(runner, arguments).items():
                best[cell] = min(time, best.get(cell, time))
    return times


def main() -> None:
    work, libcomm, *words = sys.argv[1:]
    parser = argparse.ArgumentParser(
        "tools/dev bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenario", nargs="?", choices=SCENARIOS)
    parser.add_argument("--only", help=f"collectives, from {COLLECTIVES}")
    parser.add_argument("--sizes", help="bytes, separated by commas")
    parser.add_argument("--rounds", type=int, default=5, help="interleaved runs; each cell keeps its best (5)")
    args = parser.parse_args(words)
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    folders = peers.Folders(Path(work), Path(libcomm))
    folders.work.mkdir(parents=True, exist_ok=True)
    results = {}
    for scenario in [args.scenario] if args.scenario else SCENARIOS:
        collectives, sizes = SCENARIOS[scenario]
        arguments = [args.only or collectives, args.sizes or sizes] + (["pool"] if scenario == "pool" else [])
        results[scenario] = compare(peers.runners(folders, scenario), arguments, args.rounds)
        print(f"{scenario}\n{page.details(results[scenario])}\n", flush=True)
    print(page.summary(results))
    if not words:
        page.publish(results, Path.cwd())


if __name__ == "__main__":
    main()
