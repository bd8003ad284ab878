"""mpi4py's collectives, on arrays and on pickled objects."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
everyone = list(range(ranks))

values = np.arange(100_000, dtype=np.float32) + rank
total = np.empty_like(values)
world.Iallreduce(values, total).Wait()
world.Allreduce(MPI.IN_PLACE, values)
assert (values == total).all() and (total == ranks * np.arange(100_000) + sum(everyone)).all()

first = MPI.Op.Create(lambda left, right, _: right.__setitem__(slice(None), left), commute=False)
part = world.Split(0, -rank)
mine = np.array([rank])
part.Scan(MPI.IN_PLACE, mine, first)
assert mine[0] == ranks - 1
part.Free()

assert world.bcast({"from": rank}, root=1) == {"from": 1}
assert world.allgather("x" * rank) == ["x" * peer for peer in everyone]
assert world.alltoall([[rank] * peer for peer in everyone]) == [[peer] * rank for peer in everyone]
assert world.scatter(everyone if rank == 0 else None) == rank
assert world.gather(rank) == (everyone if rank == 0 else None)
assert MPI.COMM_SELF.allgather(rank) == [rank]
world.Barrier()

try:
    world.Bcast(values, root=ranks)
    raise AssertionError("a bad root was accepted")
except MPI.Exception as error:
    assert error.Get_error_class() == MPI.ERR_ROOT
