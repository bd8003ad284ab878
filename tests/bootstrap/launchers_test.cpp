// Real launchers, with no settings. A case is skipped where its launcher is not installed.
#include <algorithm>
#include <cstdio>

#include "tests/bootstrap/support.hpp"

namespace {

bool missing(const std::string& program) { return std::system(("command -v " + program + " >/dev/null").c_str()) != 0; }

// The lines that a command prints, in order of the alphabet. $PROGRAM is sum_ranks.
std::string output_of(const std::string& command) {
    const std::string script =
        "export COMM_TIMEOUT=1min OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1; { " + command +
        " || echo failed; wait; } </dev/null | sort";
    FILE* pipe = popen(script.c_str(), "r");
    REQUIRE(pipe != nullptr);
    std::string output(4096, '\0');
    output.resize(std::fread(output.data(), 1, output.size(), pipe));
    pclose(pipe);
    return output;
}

constexpr std::string_view three = "0 of 3: 6\n1 of 3: 6\n2 of 3: 6\n";
constexpr std::string_view two_and_three = "0 of 2: 3\n0 of 3: 6\n1 of 2: 3\n1 of 3: 6\n2 of 3: 6\n";

}  // namespace

TEST_CASE("two jobs of Open MPI's mpirun run side by side" * doctest::skip(missing("ompi_info"))) {
    // Each has its own folder: two mpiruns that begin together race to make the default one.
    const std::string mpirun = "TMPDIR=$(mktemp -d -p \"$FOLDER\") mpirun --oversubscribe";
    CHECK(output_of("FOLDER=$(mktemp -d); " + mpirun + " -np 2 \"$PROGRAM\" & " + mpirun +
                    " -np 3 \"$PROGRAM\"; wait; rm -r \"$FOLDER\"") == two_and_three);
}

TEST_CASE("mpirun wins over the variables that it inherited" * doctest::skip(missing("ompi_info"))) {
    CHECK(output_of("RANK=0 WORLD_SIZE=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 "
                    "mpirun --oversubscribe -np 3 sh -c '\"$PROGRAM\"; exit'") == three);
}

TEST_CASE("a misspelt setting draws one warning for the job, whichever ranks have it") {
    const auto job_with = [](const std::string& slips) {
        return output_of(
            fmt::format("export WORLD_SIZE=3 COMM_ROOT=127.0.0.1:{}; for RANK in 0 1 2; do "
                        "(export RANK; {}; exec \"$PROGRAM\" twice 2>&1 >/dev/null) & done",
                        support::free_port(), slips));
    };
    const std::string words = "COMM_TIMOUT is no setting and is ignored (the nearest is COMM_TIMEOUT)\n";
    CHECK(job_with("export COMM_TIMOUT=5") == "libcomm warning [rank 0] " + words);
    CHECK(job_with("[ $RANK = 0 ] || export COMM_TIMOUT=5") == "libcomm warning [rank 1] " + words);
    CHECK(job_with("export COMM_TIMOUT=").empty());
}

TEST_CASE("two jobs of MPICH's mpiexec run side by side" * doctest::skip(missing("mpiexec.hydra"))) {
    const std::string mpiexec = "mpiexec.hydra -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1";
    CHECK(output_of(mpiexec + " -np 2 \"$PROGRAM\" & " + mpiexec + " -np 3 sh -c '\"$PROGRAM\"; exit'") ==
          two_and_three);
}

TEST_CASE("torchrun starts a job" * doctest::skip(missing("torchrun"))) {
    CHECK(output_of(fmt::format("torchrun --master-port {} --nproc-per-node 3 --no-python \"$PROGRAM\"",
                                support::free_port())) == three);
}

TEST_CASE("the maker of a unique id may fork or exec the ranks") {
    CHECK(output_of("\"$PROGRAM\" fork") == three);
    CHECK(output_of("\"$PROGRAM\" exec") == three);
}
