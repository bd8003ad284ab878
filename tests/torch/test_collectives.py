"""Every collective, against what one process computes from all the ranks' inputs."""

import functools
import itertools
from pathlib import Path

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import assert_same, fails, on_ranks
from torch.distributed import ReduceOp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
# torch has no arithmetic on these.
STORED = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]


def values(seed, *shape, dtype=torch.float32):
    """Small whole numbers, whose sums and products every type holds exactly."""
    numbers = torch.randint(0, 3, shape, generator=torch.Generator().manual_seed(seed))
    return (numbers * (1 + 2j) if dtype.is_complex else numbers).to(dtype)


def strided(tensor):
    """The same values, with gaps between them and at an offset."""
    return tensor.new_zeros(*tensor.shape, 3)[..., 1].copy_(tensor)


def transposed(tensor):
    return tensor.t().clone(memory_format=torch.contiguous_format).t()


def at_an_offset(tensor):
    return torch.zeros(tensor.numel() + 3, dtype=tensor.dtype)[3:].view(tensor.shape).copy_(tensor)


def inferred(tensor):
    with torch.inference_mode():
        return strided(tensor)


def leaf(tensor):
    return strided(tensor).requires_grad_(tensor.is_floating_point())


def pooled(tensor):
    return libcomm.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def bytes_of(tensor):
    return torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten()).view(torch.uint8)


def check_every_collective(rank, size, shape, dtype=torch.float32, form=torch.clone, asynchronous=False, reduces=True):
    def call(function, *arguments, **options):
        work = function(*arguments, **options, async_op=asynchronous)
        if asynchronous:
            work.wait()

    def check(actual, expected):
        assert bytes_of(actual).equal(bytes_of(expected)), (shape, dtype, form.__name__, asynchronous)

    def blank(like):
        return form(torch.full_like(like, 7))

    def joined(blocks):
        return torch.cat([torch.atleast_1d(block.cpu()) for block in blocks])

    # What each rank has for each rank.
    table = [[values(size * source + to, *shape, dtype=dtype) for to in range(size)] for source in range(size)]
    firsts = [row[0] for row in table]
    column = [row[rank] for row in table]
    mine, root = firsts[rank], size - 1

    call(dist.broadcast, tensor := form(mine), root)
    check(tensor, firsts[root])
    call(dist.all_gather, tensors := [blank(mine) for _ in firsts], form(mine))
    check(joined(tensors), joined(firsts))
    call(dist.all_gather_into_tensor, tensor := blank(joined(firsts)), form(mine))
    check(tensor, joined(firsts))
    call(dist.gather, form(mine), tensors := [blank(mine) for _ in firsts if rank == root], root)
    if rank == root:
        check(joined(tensors), joined(firsts))
    call(dist.gather_single, form(mine), tensor := blank(joined(firsts)), root)
    if rank == root:
        check(tensor, joined(firsts))
    call(dist.scatter, tensor := blank(mine), [form(block) for block in table[root] if rank == root], root)
    check(tensor, table[root][rank])
    call(dist.all_to_all, tensors := [blank(mine) for _ in column], [form(block) for block in table[rank]])
    check(joined(tensors), joined(column))
    call(dist.all_to_all_single, tensor := blank(joined(column)), form(joined(table[rank])))
    check(tensor, joined(column))
    receive = dist.P2POp(dist.irecv, tensor := blank(mine), (rank - 1) % size)
    for work in dist.batch_isend_irecv([receive, dist.P2POp(dist.isend, form(mine), (rank + 1) % size)]):
        work.wait()
    check(tensor, firsts[rank - 1])
    if not reduces:
        return

    total = functools.partial(functools.reduce, torch.add)
    call(dist.all_reduce, tensor := form(mine))
    check(tensor, total(firsts))
    call(dist.reduce, tensor := form(mine), root)
    check(tensor, total(firsts) if rank == root else mine)
    call(dist.reduce_scatter, tensor := blank(mine), [form(block) for block in table[rank]])
    check(tensor, total(column))
    call(dist.reduce_scatter_tensor, tensor := blank(mine), form(joined(table[rank])))
    check(tensor, total(column))


@on_ranks(1, 2, 3)
def test_every_collective_takes_tensors_as_they_come(rank, size):
    forms = [torch.clone, strided, transposed, at_an_offset, inferred, leaf, pooled]
    for shape, form, asynchronous in itertools.product([(), (0,), (3, 5)], forms, [False, True]):
        check_every_collective(rank, size, shape, form=form, asynchronous=asynchronous)
    for form in [torch.clone, strided, pooled]:
        check_every_collective(rank, size, (300, 1001), form=form, asynchronous=form is strided)


@on_ranks(3)
def test_every_collective_takes_every_dtype(rank, size):
    for dtype in [*INTEGERS, *FLOATS, *COMPLEX, torch.bool]:
        check_every_collective(rank, size, (7,), dtype)
    for dtype in [*STORED, torch.float8_e4m3fnuz]:
        check_every_collective(rank, size, (7,), dtype, reduces=False)
    dist.reduce_scatter_tensor(tensor := torch.tensor([0j]), torch.tensor([1 + 2j] * size).conj())
    assert tensor.item() == 3 - 6j


@on_ranks(3)
def test_every_reduction_is_what_torch_computes(rank, size):
    ordered = [*INTEGERS, *FLOATS, torch.bool]
    for op, function, dtypes in [
        (ReduceOp.PRODUCT, torch.mul, ordered),
        (ReduceOp.MIN, torch.minimum, ordered),
        (ReduceOp.MAX, torch.maximum, ordered),
        (ReduceOp.BAND, torch.bitwise_and, [*INTEGERS, torch.bool]),
        (ReduceOp.BOR, torch.bitwise_or, [*INTEGERS, torch.bool]),
        (ReduceOp.BXOR, torch.bitwise_xor, [*INTEGERS, torch.bool]),
    ]:
        for dtype in dtypes:
            inputs = [values(peer, 50, dtype=dtype) for peer in range(size)]
            dist.all_reduce(tensor := inputs[rank].clone(), op)
            assert_same(tensor, functools.reduce(function, inputs))

    total = sum(values(peer, 50, dtype=torch.float64) for peer in range(size))
    for dtype in STORED:
        dist.all_reduce(tensor := values(rank, 50, dtype=dtype))
        assert_same(tensor.double(), total)
    for dtype in INTEGERS + FLOATS:
        dist.all_reduce(tensor := values(rank, 50, dtype=dtype), ReduceOp.AVG)
        assert_same(tensor, (total / size).to(dtype))
    # The sum is beyond float16, and the average is not.
    dist.all_reduce(tensor := torch.tensor([60000], dtype=torch.float16), ReduceOp.AVG)
    assert tensor.item() == 60000
    for factor in [0.5, torch.tensor([0.5])]:
        dist.all_reduce(tensor := values(rank, 50), dist._make_nccl_premul_sum(factor))
        assert_same(tensor, total.float() / 2)


@on_ranks(3)
def test_blocks_may_be_uneven(rank, size):
    for unit in [2, 400_000]:
        blocks = [values(peer, peer * unit) for peer in range(size)]
        dist.all_gather(gathered := [torch.empty_like(block) for block in blocks], blocks[rank])
        assert_same(gathered, blocks)
        dist.reduce_scatter(tensor := torch.empty(rank * unit), [block * rank for block in blocks])
        assert_same(tensor, blocks[rank] * sum(range(size)))

    sent = [values(10 * rank + peer, rank + 2 * peer, 4) for peer in range(size)]
    expected = [values(10 * peer + rank, peer + 2 * rank, 4) for peer in range(size)]
    dist.all_to_all(received := [torch.empty_like(block) for block in expected], sent)
    assert_same(received, expected)
    tensor = torch.empty_like(torch.cat(expected))
    dist.all_to_all_single(tensor, torch.cat(sent), list(map(len, expected)), list(map(len, sent)))
    assert_same(tensor, torch.cat(expected))


@on_ranks(3)
def test_an_input_may_be_part_of_the_output(rank, size):
    for width in [4, 300_000]:
        ranks = torch.arange(size).float()[:, None].expand(size, width)
        whole = torch.full((size, width), float(rank))
        dist.all_gather_into_tensor(whole, whole[rank])
        assert_same(whole, ranks)
        dist.reduce_scatter_tensor(whole[rank], whole)
        assert_same(whole[rank], ranks[rank] * size)
        dist.all_gather(list(whole.fill_(rank)), whole[0])
        assert_same(whole, ranks)
        dist.all_to_all_single(whole, whole.fill_(rank))
        assert_same(whole, ranks)


@on_ranks(3)
def test_an_output_may_overlap_its_input_anywhere(rank, size):
    def check(function, inputs, expected, split=lambda output: output):
        """Slides the input across the output, by a step that meets every block's edge and falls between them."""
        mine, length = inputs[rank], len(inputs[rank])
        for start in range(0, length + len(expected) + 1, width // 2):
            memory = torch.zeros(2 * length + len(expected))
            output = memory[length : length + len(expected)]
            function(split(output), memory[start : start + length].copy_(mine))
            assert output.equal(expected), (function.__name__, width, start)

    def gather_everywhere(output, tensor):
        original = tensor.clone()
        for root in range(size):
            dist.gather_single(tensor if root == rank else original, output, root)

    def all_to_all_as_complex(output, tensor):
        dist.all_to_all_single(output.view(torch.complex64), tensor.view(torch.complex64))

    for width in [4, 300_000]:
        table = torch.rand(size, size, width, generator=torch.Generator().manual_seed(0)).mul(1000).round()
        check(dist.all_gather_into_tensor, table[0], table[0].flatten())
        check(dist.all_gather, table[0], table[0].flatten(), lambda output: list(output.chunk(size)))
        check(gather_everywhere, table[0], table[0].flatten())
        check(dist.reduce_scatter_tensor, table.flatten(1), table.sum(0)[rank])
        check(dist.all_to_all_single, table.flatten(1), table[:, rank].flatten())
        check(all_to_all_as_complex, table.flatten(1), table[:, rank].flatten())


@on_ranks(3)
def test_calls_can_be_coalesced(rank, size):
    def inputs(peer):
        return [values(peer, size * 2), strided(values(peer, size, 5))]

    everyones = list(zip(*map(inputs, range(size)), strict=True))
    sums = [sum(tensors) for tensors in everyones]
    assert_same(dist.all_reduce_coalesced(inputs(rank), async_op=True).wait(), sums)
    dist.all_gather_coalesced(gathered := [inputs(size) for _ in range(size)], inputs(rank))
    assert_same(gathered, [inputs(peer) for peer in range(size)])

    for device in [None, torch.device("cpu")]:
        expected = [torch.cat(tensors) for tensors in everyones]
        outputs = [torch.empty_like(tensor) for tensor in expected]
        with dist._coalescing_manager(device=device):
            for output, tensor in zip(outputs, inputs(rank), strict=True):
                dist.all_gather_into_tensor(output, tensor)
        assert_same(outputs, expected)

        expected = [total.chunk(size)[rank] for total in sums]
        outputs = [torch.empty_like(tensor) for tensor in expected]
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for output, tensor in zip(outputs, inputs(rank), strict=True):
                dist.reduce_scatter_tensor(output, tensor)
        manager.wait()
        assert_same(outputs, expected)

    with dist._coalescing_manager(device=torch.device("cpu")):
        dist.irecv(tensor := torch.empty(size * 2), (rank - 1) % size)
        dist.isend(inputs(rank)[0], (rank + 1) % size)
    assert_same(tensor, everyones[0][rank - 1])


@on_ranks(3)
def test_sparse_tensors_are_summed(rank, size):
    dense = [values(peer, 6, 4) * peer for peer in range(size)]
    for sparse_dimensions in [1, 2]:
        dist.all_reduce(tensor := dense[rank].to_sparse(sparse_dimensions))
        assert_same(tensor.to_dense(), sum(dense))


@on_ranks(3)
def test_messages_match_by_tag_and_may_be_batched(rank, size):
    ahead, behind = (rank + 1) % size, (rank - 1) % size
    for length in [3, 500_000]:
        sends = [dist.isend(values(rank + tag, length), ahead, tag=tag) for tag in (1, 2)]
        for tag in (2, 1):
            dist.recv(tensor := torch.empty(length), behind, tag=tag)
            assert_same(tensor, values(behind + tag, length))
        batch = [dist.P2POp(dist.isend, values(rank, length), behind), dist.P2POp(dist.irecv, tensor, ahead)]
        for work in sends + dist.batch_isend_irecv(batch):
            work.wait()
        assert_same(tensor, values(ahead, length))


@on_ranks(3)
def test_objects_travel_and_subgroups_are_separate(rank, size):
    dist.all_gather_object(everyones := [None] * size, {"rank": "x" * rank})
    assert everyones == [{"rank": "x" * peer} for peer in range(size)]
    dist.gather_object(rank, gathered := [None] * size if rank == 1 else None, 1)
    assert gathered == (list(range(size)) if rank == 1 else None)
    dist.scatter_object_list(mine := [None], everyones, 0)
    assert mine == [everyones[rank]]
    dist.broadcast_object_list(objects := [rank, str(rank)], 2)
    assert objects == [2, "2"]

    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(tensor := torch.tensor(rank + 1), group=pair)
        assert tensor == 4
        assert libcomm.get_transport(1, pair) == ("shm" if rank == 0 else "self")
        (dist.send_object_list if rank == 0 else dist.recv_object_list)(objects := [rank], 2 - rank, pair)
        assert objects == [0]
        dist.destroy_process_group(pair)
    dist.monitored_barrier()


@on_ranks(3, init=False)
def test_a_group_that_is_bound_to_a_device_can_be_split(rank, size, store):
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, device_id=torch.device("cpu", 0))
    for group, members in [(dist.split_group(split_ranks=[[0, 2]]), [0, 2]), (dist.new_group([1, 2]), [1, 2])]:
        if rank in members:
            dist.all_gather_object(everyones := [None] * 2, rank, group)
            assert everyones == members


@on_ranks(2, init=False)
def test_the_options_of_other_backends_are_ignored(rank, size, store):
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    place = torch.device("cpu", 0)
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, pg_options=options, device_id=place)
    gloo = dist.new_group(pg_options=dist.ProcessGroupGloo._Options())
    for group in [None, gloo, dist.split_group(split_ranks=[[0, 1]], pg_options=options)]:
        dist.all_reduce(tensor := torch.ones(1), group=group)
        assert tensor == size
    with pytest.raises(ValueError, match="COMM_"):
        dist.new_group(pg_options={"transports": "tcp"})


@on_ranks(2)
def test_what_cannot_be_done_raises_and_leaves_the_group_usable(rank, size):
    four = torch.ones(4)
    freed = torch.ones(4)
    freed_with_gaps = freed[::2]
    freed.untyped_storage().resize_(0)
    for pattern, function, *arguments in [
        ("not defined on dtype float32", dist.all_reduce, four, ReduceOp.BAND),
        ("cannot be reduced", dist.all_reduce, four.to(torch.float8_e4m3fnuz)),
        ("only be summed", dist.reduce, four.cfloat(), 0, ReduceOp.MAX),
        ("floating-point", dist.all_reduce, four.int(), dist._make_nccl_premul_sum(0.5)),
        ("can only sum", dist.all_reduce, four.to_sparse(), ReduceOp.MAX),
        (f"rank {1 - rank}'s differs", dist.all_reduce, torch.ones(4 + rank).to_sparse()),
        ("sparse_dim", dist.all_reduce, torch.ones(2, 2).to_sparse(1 + rank)),
        ("share memory", dist.all_reduce, torch.ones(1).expand(4)),
        ("larger than its storage", dist.all_reduce, freed),
        ("larger than its storage", dist.all_reduce, freed_with_gaps),
        ("no rank 5", dist.group.WORLD.broadcast, four, 5),
        ("has 7 elements and needs 8", dist.all_gather_into_tensor, torch.ones(7), four),
        ("both double and float", dist.all_gather_into_tensor, torch.ones(8).double(), four),
        ("has 1 tensors and needs 2", dist.all_gather, [four], four),
        ("has 4 elements and needs 8", dist.reduce_scatter_tensor, four, four),
        ("do not divide", dist.all_to_all_single, torch.ones(3), torch.ones(3)),
        ("split sizes", dist.all_to_all_single, torch.ones(4), four, [2, 2], [5, -1]),
        ("no config", functools.partial(dist.all_reduce, config={"algorithm": "ring"}), four),
        ("no rank -1", dist.group.WORLD.recv, [four], -1, 0),
        ("peer", dist.send, four, 2),
    ]:
        with fails(pattern):
            function(*arguments)
    dist.all_reduce(four)
    assert_same(four, torch.full((4,), 2.0))


@on_ranks(2)
def test_a_peer_reads_a_pool_tensor_in_place(rank, size):
    def maps_a_pool():
        return "libcomm-pool" in Path("/proc/self/maps").read_text()

    dist.broadcast(tensor := torch.ones(100_000), 0)
    assert not maps_a_pool()
    dist.broadcast(libcomm.empty(100_000).fill_(5) if rank == 0 else tensor, 0)
    assert rank == 0 or (maps_a_pool() and tensor.eq(5).all())


@on_ranks(1)
def test_pool_tensors_are_ordinary_tensors(rank, size):
    tensor = libcomm.empty(2, 3, dtype=torch.bfloat16, requires_grad=True)
    assert (tensor.shape, tensor.dtype, tensor.is_leaf, tensor.requires_grad) == ((2, 3), torch.bfloat16, True, True)
    view = libcomm.empty((4, 5)).fill_(3)[1]
    libcomm.empty(4, 5).fill_(0)
    assert_same(view, torch.full((5,), 3.0))
    with pytest.raises(RuntimeError, match="negative"):
        libcomm.empty(-1)
    with pytest.raises(ValueError, match="cpu or cuda"):
        libcomm.empty(1, device="meta")
