"""libcomm beside PyTorch, and in Gloo's place. Each program is a new interpreter, as the order of imports counts."""

import re
import textwrap

from jobs import output_of, python

# Forked after the import, which is most of the cost.
PREAMBLE = """
import datetime, multiprocessing, os, sys, tempfile
import torch, torch.distributed as dist

def on_two_ranks(body):
    with tempfile.TemporaryDirectory() as folder:
        def main(rank):
            patience = datetime.timedelta(minutes=1)
            body(rank, dict(init_method=f"file://{folder}/store", rank=rank, world_size=2, timeout=patience))
        ranks = [multiprocessing.get_context("fork").Process(target=main, args=[rank]) for rank in range(2)]
        [rank.start() for rank in ranks]
        [rank.join() for rank in ranks]
        assert [rank.exitcode for rank in ranks] == [0, 0]

def server(group=None, device="cpu"):
    dist.all_reduce(ones := torch.ones(1), group=group)
    assert ones == dist.get_world_size(group)
    backend = type((group or dist.group.WORLD)._get_backend(torch.device(device)))
    return {"Backend": "libcomm", "ProcessGroupGloo": "gloo"}[backend.__name__]
"""


def passes_quietly(program, first="", **variables):
    result = python(first + PREAMBLE + textwrap.dedent(program), GLOO_SOCKET_IFNAME="lo", **variables)
    assert result.returncode == 0, result.stderr
    assert "COMM_" not in result.stderr


def test_the_variable_gives_libcomm_the_groups_of_gloo_and_of_no_backend():
    program = """
        import torch._dynamo  # or else each rank would
        from torch.distributed.device_mesh import init_device_mesh
        for name in (None, "gloo", "GLOO", "cpu:gloo"):
            @on_two_ranks
            def named(rank, options):
                dist.init_process_group(name, **options)
                mesh = init_device_mesh("cpu", (2, 1))
                groups = [None, dist.new_group(), dist.new_group(backend="gloo"), *mesh.get_all_groups()]
                assert {server(group) for group in groups} == {"libcomm"}
                dist.monitored_barrier()
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
                model(torch.full([1], 4.0 * rank)).backward()
                assert model.module.weight.grad == 2

        @on_two_ranks
        def beside_another_added_backend(rank, options):
            dist.init_process_group("cpu:gloo,cuda:libcomm", **options)
            assert [server(), server(device="cuda")] == ["gloo", "libcomm"]

        @on_two_ranks
        def one_rank_has_a_gpu(rank, options):
            torch.cuda.is_available = lambda: rank == 0
            dist.init_process_group("gloo", **options)
            assert dist.get_backend() == "gloo"
            assert [server(), server(device="cuda")] == ["libcomm", "libcomm" if rank else "gloo"]
    """
    passes_quietly(program, COMM_TORCH_DEFAULT=" On ")


def test_without_the_variable_gloo_stays_until_the_function_is_called():
    program = """
        assert "libcomm" not in sys.modules
        @on_two_ranks
        def switched(rank, options):
            import libcomm
            assert dist.Backend.LIBCOMM == "libcomm"
            dist.init_process_group("gloo", **options)
            libcomm.set_torch_default()
            assert [server(), server(dist.new_group())] == ["gloo", "libcomm"]
            assert server(dist.new_group(backend="gloo_original")) == "gloo"

        import libcomm, pytest
        del dist.distributed_c10d._create_gloo_process_group  # as in older releases
        with pytest.warns(match="has no effect, since torch"):
            libcomm.set_torch_default()
    """
    passes_quietly(program, COMM_TORCH_DEFAULT="")


def test_an_earlier_import_registers_the_backend_and_tensors_are_arrays():
    program = """
        assert dist.Backend.LIBCOMM == "libcomm"
        id = libcomm.unique_id(socket_ifname="lo")
        @on_two_ranks
        def tensors(rank, options):
            comm = libcomm.Communicator.from_unique_id(id, rank, 2, socket_ifname="lo")
            for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64):
                comm.allreduce((values := torch.tensor([1, 2, 3]).to(dtype))[1:])
                assert values.tolist() == [1, 4, 6]
            # The backend's pool is the communicator's.
            pooled = libcomm.empty(1 << 18) if rank else torch.from_dlpack(libcomm.allocate(1 << 18, torch.float32))
            copied = comm.counters(1 - rank).bytes_copied
            comm.send(pooled, 0) if rank else comm.recv(pooled, 1)
            assert comm.counters(1 - rank).bytes_copied == copied

        import pytest
        from torch.multiprocessing.reductions import StorageWeakRef
        comm, tensor = libcomm.Communicator(), torch.ones(8)
        storage = StorageWeakRef(tensor.untyped_storage())
        with libcomm.record() as recording:
            comm.allreduce(tensor)
        tensor.data = torch.ones(8)
        assert not storage.expired()
        del recording
        assert storage.expired()
        (freed := torch.ones(8)[4:]).untyped_storage().resize_(0)
        for words, tensor in {"larger than its storage": freed, "negated": torch.tensor([1j]).conj().imag}.items():
            with pytest.raises(libcomm.ArgumentError, match=words):
                comm.allreduce(tensor)
    """
    passes_quietly(program, first="import libcomm", COMM_TORCH_DEFAULT="0")


def test_a_function_may_be_what_imports_torch():
    assert output_of("import libcomm; print(libcomm.empty(2, 3).shape)") == "torch.Size([2, 3])"


def test_a_value_that_is_no_boolean_is_named():
    result = python("import torch", COMM_TORCH_DEFAULT="libcomm")
    assert result.returncode != 0
    assert re.search("COMM_TORCH_DEFAULT is 'libcomm': give 1", result.stderr)
