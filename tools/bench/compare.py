"""Times libcomm beside its peers, on an idle machine.

scenarios:
  host       2 ranks on one host, malloc buffers
  pool       the same, libcomm's buffers from comm_mem_alloc (large allreduce)
  crowded    8 ranks on this machine's cores
  crowded32  32 ranks on them
  tcp        2 ranks over TCP on loopback

It rewrites the chosen scenarios' tables in docs/performance.md, the plot and the summaries, and leaves the other
scenarios' tables as they are. With --only, --sizes or --ranks it writes nothing.
"""

import argparse
import dataclasses
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from tools.bench import page, peers
from tools.bench.comparison import Comparison, run_rounds
from tools.bench.scenarios import COLLECTIVES, MIB, SCENARIOS, Scenario

ROOT = peers.HERE.parents[1]
MOST_RANKS = 256  # the timer's check needs sums that are exact in float32
MOST_BYTES = 1024 * MIB


def number(least: int, most: int) -> Callable[[str], int]:
    def parse_number(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse_number


def sizes(text: str) -> tuple[int, ...]:
    return tuple(map(number(1, MOST_BYTES), text.split(",")))


def collectives(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if unknown := [name for name in names if name not in COLLECTIVES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(COLLECTIVES)}")
    return names


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/dev bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="all, if none is named")
    parser.add_argument("--prefix", type=Path, help="time the libcomm that is installed here, and do not build one")
    parser.add_argument("--rounds", type=number(1, 1000), default=5, help="runs of each library (5)")
    parser.add_argument("--minutes", type=number(1, 1000), help="leave out later rounds that would end after this")
    parser.add_argument("--only", type=collectives, help=f"collectives, from {','.join(COLLECTIVES)}")
    parser.add_argument("--sizes", type=sizes, help="bytes, separated by commas")
    parser.add_argument("--ranks", type=number(3, MOST_RANKS), help="for the crowded scenarios")
    args = parser.parse_intermixed_args(words)
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"{unknown[0]!r} is none of the scenarios: {', '.join(SCENARIOS)}")
    args.scenarios = list(dict.fromkeys(args.scenarios or SCENARIOS))
    if args.ranks and not any(SCENARIOS[name].crowded for name in args.scenarios):
        parser.error("--ranks is for the crowded scenarios, and none is chosen")
    if not args.prefix or not peers.library_folder(args.prefix, "comm"):
        parser.error(f"libcomm is not installed in {args.prefix}")
    return args


def adjusted(usual: Scenario, args: argparse.Namespace) -> Scenario:
    return dataclasses.replace(
        usual,
        ranks=(usual.crowded and args.ranks) or usual.ranks,
        collectives=args.only or usual.collectives,
        sizes=args.sizes or usual.sizes,
    )


def report(sections: dict[str, str], publish: bool) -> None:
    for name, body in sections.items():
        print(f"{name}:\n\n{body}\n")
    print(page.summary({name: page.rows_of(body) for name, body in sections.items()}))
    if publish:
        from tools.bench import plot  # nothing else needs matplotlib

        plot.draw(page.publish(ROOT, sections), ROOT / "docs/performance.svg")


def main() -> None:
    peers_folder, *words = sys.argv[1:]
    args = parse(words)
    scenarios = {name: adjusted(SCENARIOS[name], args) for name in args.scenarios}
    with tempfile.TemporaryDirectory() as scratch:
        folders = peers.Folders(Path(peers_folder), Path(scratch), args.prefix.resolve())
        comparisons = [Comparison(name, one, peers.runners(folders, one)) for name, one in scenarios.items()]
        try:
            run_rounds(comparisons, args.rounds, 60 * (args.minutes or math.inf))
        finally:  # the whole rounds count, even if a later one has failed or was interrupted
            if sections := {one.name: one.section() for one in comparisons if one.rounds}:
                report(sections, publish=not (args.only or args.sizes or args.ranks))


if __name__ == "__main__":
    main()
