"""How groups are named, and what they leave behind."""

import os
import signal
from datetime import timedelta

import libcomm
import pytest
import torch
import torch.distributed as dist
from ranks import fails, heap_bytes, meet, on_ranks, over_tcp, run

SHORT = timedelta(seconds=1)


@on_ranks(3)
def test_a_late_rank_is_named_by_its_global_rank_and_its_group(rank, size):
    group = dist.new_group([1, 2], group_desc="pipeline")
    if rank == 1:
        with fails(r"rank 2 \[1 in the group\].* has not entered") as failure:
            dist.barrier(group, timeout=SHORT)
        assert "process group 1 (pipeline) of global ranks 1, 2" in str(failure.value)
    meet("timed out")


@on_ranks(3)
def test_a_rank_that_does_not_come_to_make_a_group_is_named_by_its_global_rank(rank, size):
    if rank == 1:
        with fails(r"process group 1 .*rank 2 \[1 in the group\] did not come"):
            dist.new_group([1, 2], timeout=SHORT)
    meet("timed out")


@on_ranks(4, init=False, killed=[3])
def test_a_part_of_a_part_names_global_ranks(rank, size, store):
    dist.init_process_group("libcomm", store=store, rank=rank, world_size=size, device_id=torch.device("cpu", 0))
    part = dist.split_group(split_ranks=[[1, 2, 3]])
    pair = dist.split_group(part, [[1, 2]], group_desc="pair") if rank > 0 else None
    meet("split")
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 2:
        with fails(r"rank 3 \[1 in the group\].* is lost") as failure:
            dist.barrier(pair)
        assert f"process group {pair.group_name}" in str(failure.value)


@on_ranks(3)
def test_refusals_and_mismatches_name_global_ranks(rank, size):
    group = dist.new_group([1, 2])
    if rank > 0:
        with fails(rf"process group 1 .* on rank {rank} \[{rank - 1} in the group\]: .*share memory"):
            dist.all_reduce(torch.ones(1).expand(4), group=group)
        with fails(r"rank 2 \[1 in the group\].* called allreduce\(1002"):
            dist.all_reduce(torch.ones(1000 + rank), group=group)


@pytest.mark.parametrize(
    ("description", "ranks", "message", "expected"),
    [
        ("undefined", [0, 1], "rank 1 is lost", "process group 7: rank 1 is lost"),
        (
            "tp",
            [5, 4],
            "rank 0, not rank 2",
            "process group 7 (tp) of global ranks 5, 4: rank 5 [0 in the group], not rank 2",
        ),
        ("", range(3, 300, 8), "rank 10", "process group 7 of global ranks 3, 11, ..., 299: rank 83 [10 in the group]"),
        (
            "",
            [*range(1, 10), 20],
            "a rank ",
            "process group 7 of global ranks 1, 2, 3, 4, 5, 6, 7, 8 and 2 more: a rank ",
        ),
        (
            "rank 0",
            [3],
            "rank 0 of process group 7 (rank 0) of global ranks 3",
            "rank 3 [0 in the group] of process group 7 (rank 0) of global ranks 3",
        ),
        (
            "",
            [5, 4],
            'rank 0 waits for rank 1 on communicator "process group 8"; '
            'rank 1 waits for rank 0 on communicator "process group 7 of global ranks 5, 4"',
            'rank 0 waits for rank 1 on communicator "process group 8"; rank 4 [1 in the group] waits for '
            'rank 5 [0 in the group] on communicator "process group 7 of global ranks 5, 4"',
        ),
    ],
)
def test_a_message_gets_its_group_s_name_once_and_global_ranks(description, ranks, message, expected):
    assert libcomm._C.Identity("7", description, list(ranks)).translate(message) == expected


@pytest.mark.parametrize("kind", ["file", "tcp"])
def test_groups_that_are_made_and_destroyed_leave_nothing_behind(kind, monkeypatch):
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "0")  # PyTorch's flight recorder keeps something of every group
    cycles = int(os.environ.get("GROUP_CYCLES", "40"))

    def body(rank, size, store):
        if kind == "tcp":
            store = over_tcp(store, rank)
        dist.init_process_group("libcomm", store=store, rank=rank, world_size=size)

        def held_after(count):
            for _ in range(count):
                group = dist.new_group()
                dist.all_reduce(torch.ones(1), group=group)
                dist.destroy_process_group(group)
            dist.barrier()
            store.check(["anything"])  # a FileStore catches up with its file
            held = heap_bytes(), store.num_keys(), len(os.listdir("/proc/self/fd"))
            dist.barrier()
            return held

        held_after(5)
        before, after = held_after(5), held_after(cycles)
        assert after[1:] == before[1:]
        # PyTorch keeps an entry in a dictionary for each group. The rest varies with the load, by up to 26 KiB.
        assert after[0] - before[0] < (40 << 10) + 100 * cycles

    run(3, body, init=False)


@on_ranks(2, init=False)
def test_a_store_that_cannot_delete_serves_too(rank, size, store):
    class Plain(dist.Store):
        def set(self, key, value):
            store.set(key, value)

        def get(self, key):
            return store.get(key)

        def check(self, keys):
            return store.check(keys)

    dist.init_process_group("libcomm", store=(_alive := Plain()), rank=rank, world_size=size)
    dist.all_reduce(tensor := torch.ones(1))
    assert tensor == size
