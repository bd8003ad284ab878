"""Plain C and Fortran programs under comm-run, on the MPI whose commands are in MPICC, MPIFORT and MPIRUN."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import jobs

HERE = Path(__file__).parent
SOURCES = [HERE / f"{name}.c" for name in ("program", "data", "communicators", "requests", "failures", "gpu")]
BLOCKING = {
    *("Bcast", "Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv"),
    *("Alltoall", "Alltoallv", "Alltoallw", "Reduce", "Allreduce", "Reduce_scatter", "Reduce_scatter_block"),
    *("Scan", "Exscan"),
}


class Case(unittest.TestCase):
    folder = None

    @classmethod
    def build(cls, compiler, name, *arguments):
        Case.folder = Case.folder or tempfile.TemporaryDirectory()
        product = Path(Case.folder.name, name)
        if not product.exists():
            subprocess.run([compiler, *arguments, "-o", product], check=True, cwd=Case.folder.name)
        return product

    def program(self):
        return self.build(os.environ["MPICC"], "program", "-Wall", "-Wextra", *SOURCES, "-pthread", "-ldl")

    def launch(self, ranks, *command, **options):
        return jobs.run(os.environ["MPIRUN"], ranks, jobs.COMM_RUN, *command, **options)

    def cases(self, ranks, *names, **options):
        return self.launch(ranks, self.program(), *names, **options)


class Host(Case):
    def test_every_blocking_collective_is_taken_and_gives_what_the_mpi_gives(self):
        names = ("moves", "uneven_moves", "absolute_addresses", "predefined_reductions", "users_reductions")
        job = self.cases(3, *names, "large_counts", "allocated_memory")
        for rank in range(3):
            taken, passed_on = job.calls(rank)
            self.assertEqual(set(taken), BLOCKING)
            self.assertEqual(set(passed_on), {"I" + name.lower() for name in BLOCKING})  # the reference

    def test_ranks_of_several_hosts_get_the_same(self):
        script = 'COMM_HOST_ID=$((${OMPI_COMM_WORLD_RANK:-$PMI_RANK} / 2)) exec "$@"'
        names = ("moves", "uneven_moves", "users_reductions", "groups_of_ranks")
        job = self.launch(3, "sh", "-c", script, "sh", self.program(), *names, COMM_TRANSPORTS="shm,tcp")
        self.assertIn("tcp", job.errors)

    def test_a_thousand_communicators_take_no_threads_or_descriptors(self):
        self.assertEqual(self.cases(2, "many_communicators").calls()[0], {"Allreduce": 1301, "Bcast": 1000})

    def test_only_inter_communicators_and_lone_ranks_are_passed_on(self):
        taken, passed_on = self.cases(3, "groups_of_ranks", "callback_in_finalize").calls()
        self.assertEqual(taken, {"Allgather": 4, "Allreduce": 1, "Scan": 1})
        self.assertEqual(passed_on, {"Allgather": 2, "Allreduce": 1})

    def test_a_job_of_one_rank_runs(self):
        self.assertEqual(self.cases(1, "callback_in_finalize").calls(), [{}, {"Scan": 1}])

    def test_threads_make_and_use_communicators_at_once(self):
        job = self.cases(2, "threads", "freed_by_another_thread")
        self.assertEqual(job.calls(), [{"Allreduce": 401, "Barrier": 1, "Bcast": 1}, {}])

    def test_a_first_collective_may_come_while_its_communicator_is_duplicated(self):
        self.assertEqual(self.cases(3, "first_collective_during_idup").calls(), [{"Allreduce": 12}, {}])

    def test_the_mpi_moves_on_while_a_rank_is_in_libcomm(self):
        taken, _ = self.cases(2, "progress").calls()
        self.assertEqual((taken["Barrier"], taken["Ibcast"]), (4, 1))

    def test_long_non_blocking_and_persistent_collectives_are_taken(self):
        taken, passed_on = self.cases(2, "non_blocking", "persistent").calls()
        once = ("Barrier", "Iallgather", "Ialltoall", "Ibcast", "Ireduce", "Ireduce_scatter_block")
        self.assertEqual(
            taken, dict.fromkeys((*once, "Allreduce_init", "Bcast_init"), 1) | {"Allreduce": 9, "Iallreduce": 9}
        )
        self.assertEqual(passed_on, {"Ibarrier": 9, "Ibcast": 1, "Iallreduce": 1, "Allreduce": 1, "Allreduce_init": 1})

    def test_bad_arguments_and_mismatches_reach_the_communicators_handler(self):
        job = self.cases(2, "bad_arguments", "mismatch")
        self.assertRegex(job.errors, r"libcomm error \[rank 1\] .*differs.*allreduce\(2 x int32")

    def test_a_fatal_error_names_the_function(self):
        self.assertIn("MPI_Bcast has failed", self.cases(2, "fatal_argument", status=None).errors)

    def test_a_timeout_names_the_late_rank(self):
        job = self.cases(2, "late_rank", COMM_TIMEOUT="2s")
        self.assertRegex(job.errors, r"libcomm error \[rank 0\] .*timed out.*rank 1")
        self.assertIn("not all of its 2 ranks have entered it", job.errors)

    def test_mpi_abort_ends_the_job_with_its_code(self):
        self.cases(3, "aborting_rank", status=42)

    def test_a_bad_setting_fails_mpi_init(self):
        self.assertIn("COMM_TIMEOUT is 'soon'", self.cases(2, "moves", COMM_TIMEOUT="soon", status=None).errors)

    def test_nothing_is_printed_unless_asked(self):
        job = self.cases(2, "callback_in_finalize", COMM_DEBUG="")
        self.assertNotIn("libcomm", job.output + job.errors)

    def test_all_three_fortran_bindings_are_taken(self):
        flags = ("-cpp", "-w", "-ffree-line-length-none", "-fallow-argument-mismatch")
        program = self.build(os.environ["MPIFORT"], "fortran", *flags, HERE / "program.f90")
        self.assertEqual(self.launch(2, program).calls(), [{"Allreduce": 9, "Barrier": 3, "Bcast": 3, "Scan": 3}, {}])

    def test_an_mpi_that_is_loaded_late_is_found(self):
        module = self.build(os.environ["MPICC"], "module.so", "-shared", "-fPIC", HERE / "module.c")
        script = f"import ctypes, sys; sys.exit(ctypes.CDLL({str(module)!r}).run())"
        job = self.launch(2, sys.executable, "-c", script)
        self.assertEqual(job.calls(), [{"Barrier": 1, "Allgatherv": 1}, {"Allgatherv": 1}])

    def test_a_profiler_stays_in_front(self):
        profiler = self.build(os.environ["MPICC"], "libprofiler.so", "-shared", "-fPIC", HERE / "profiler.c")
        job = self.launch(2, self.build(os.environ["MPICC"], "profiled", "-Drun=main", HERE / "module.c", profiler))
        self.assertEqual((job.output.count("profiled"), job.calls()[0]["Barrier"]), (2, 1))


class Device(Case):
    def test_gpu_buffers_are_complete_on_return(self):
        job = self.cases(2, "gpu_buffers")
        self.assertEqual(job.calls(), [{"Allreduce": 7, "Iallreduce": 1, "Bcast": 1}, {}])
        self.assertIn("ipc", job.errors)
        self.assertNotIn("libcomm warning", job.errors)

    def test_gpu_buffers_go_through_the_host_where_libcomm_cannot_use_the_gpu(self):
        job = self.cases(2, "gpu_buffers", STANDIN_FAIL="cuModuleLoadData")
        self.assertIn("GPU buffers are copied through the host", job.errors)


class Installed(Case):
    def test_an_installation_that_has_been_moved_takes_calls(self):
        program = self.program()
        staged = program.with_name("staged")
        install = ["meson", "install", "-C", os.environ["BUILD_FOLDER"], "--no-rebuild", "--quiet", "--destdir", staged]
        subprocess.run(install, check=True)
        (comm_run,) = staged.rename(program.with_name("moved here")).rglob("comm-run")
        job = jobs.run(os.environ["MPIRUN"], 2, comm_run, program, "callback_in_finalize", LD_LIBRARY_PATH="")
        self.assertEqual(job.calls(), [{"Scan": 1}, {}])


class Long(Case):
    def test_buffers_of_over_two_gibibytes(self):
        self.assertEqual(self.cases(2, "over_two_gibibytes").calls()[0]["Bcast"], 2)


if __name__ == "__main__":
    unittest.main()
