"""The settings in which libcomm is timed beside its peers."""

import os
from dataclasses import dataclass

Cell = tuple[str, int]  # collective and bytes

KIB, MIB = 2**10, 2**20
COLLECTIVES = ("barrier", "allreduce", "broadcast", "allgather", "reduce_scatter", "alltoall")
SIZES = (8, KIB, 16 * KIB, 256 * KIB, 4 * MIB, 64 * MIB)


@dataclass(frozen=True)
class Scenario:
    ranks: int = 2
    collectives: tuple[str, ...] = COLLECTIVES
    sizes: tuple[int, ...] = SIZES
    pool: bool = False
    tcp: bool = False

    @property
    def crowded(self) -> bool:
        return self.ranks > 2

    @property
    def shares_cores(self) -> bool:
        """Only then should a peer yield while it waits. On a larger machine that would be a handicap."""
        return self.crowded and self.ranks > len(os.sched_getaffinity(0))

    @property
    def cells(self) -> list[Cell]:
        return [(name, size) for name in self.collectives for size in ((0,) if name == "barrier" else self.sizes)]


SCENARIOS = {
    "host": Scenario(),
    "pool": Scenario(collectives=("allreduce",), sizes=(4 * MIB, 16 * MIB, 64 * MIB), pool=True),
    "crowded": Scenario(ranks=8, sizes=SIZES[:-1]),
    "crowded32": Scenario(ranks=32, sizes=SIZES[:-1]),
    "tcp": Scenario(tcp=True),
}
