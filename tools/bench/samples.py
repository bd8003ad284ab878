"""Collects what the timers print, and reduces it to one time for each cell and library."""

import re
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from tools.bench.scenarios import Cell

# A cache line's round trip is well under this between cores that share a cache, and well over it between dies.
FAR_NANOSECONDS = 220
LINE = re.compile(r"^(\w+) (\d+) (\d+\.\d+) (\d+) (\d+)$", re.MULTILINE)


@dataclass(frozen=True)
class Result:
    placement: str  # "near", "far", "mixed" if no one placement has every library, or "" if it was not measured
    times: dict[str, float]  # microseconds, by library
    memcpy: float  # microseconds for as many bytes, or 0 if there are none

    @property
    def ratio(self) -> float:
        return min(time for name, time in self.times.items() if name != "libcomm") / self.times["libcomm"]

    @property
    def of_memcpy(self) -> float:
        """libcomm's rate, as a share of memcpy's."""
        return self.memcpy / self.times["libcomm"]


def placement_of(round_trips: list[int]) -> str:
    seen = {"far" if trip > FAR_NANOSECONDS else "near" if trip else "" for trip in round_trips}
    return seen.pop() if len(seen) == 1 else "mixed"


def cells_in(output: str) -> set[Cell]:
    return {(name, int(size)) for name, size, *_ in LINE.findall(output)}


class Samples:
    def __init__(self) -> None:
        self.cells: dict[Cell, dict[str, list[tuple[str, float]]]] = defaultdict(lambda: defaultdict(list))
        self.copies: dict[int, list[float]] = defaultdict(list)

    def add(self, library: str, output: str) -> None:
        for name, size, time, before, after in LINE.findall(output):
            if name == "memcpy":
                self.copies[int(size)].append(float(time))
            else:
                self.cells[name, int(size)][library].append((placement_of([int(before), int(after)]), float(time)))

    def result(self, cell: Cell) -> Result:
        """Medians within the placement that every library met most often: the best would reward luck with the cores."""
        libraries = self.cells[cell]

        def fewest(placement: str) -> int:
            return min(sum(where == placement for where, _ in samples) for samples in libraries.values())

        chosen = max(["far", "near", ""], key=fewest)
        common = fewest(chosen) > 0
        times = {
            name: median(time for where, time in samples if where == chosen or not common)
            for name, samples in libraries.items()
        }
        return Result(chosen if common else "mixed", times, median(self.copies.get(cell[1], [0])))

    def results(self) -> dict[Cell, Result]:
        return {cell: self.result(cell) for cell in self.cells}
