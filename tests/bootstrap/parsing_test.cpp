// What needs no process: the launchers' variables, the messages and the registry.
#include <doctest/doctest.h>

#include <random>

#include "bootstrap/launcher.hpp"
#include "bootstrap/registry.hpp"

using namespace comm;
using namespace comm::bootstrap;
using doctest::Contains;
using Names = std::vector<std::string>;

namespace {

Names operator+(Names first, const Names& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

// The process's own variables, then its ancestors'.
LaunchInfo launch(const std::vector<Names>& generations, const Settings& settings = {}, int first_pid = 100) {
    std::vector<bootstrap::Environment> ancestry;
    for (const Names& entries : generations) ancestry.push_back({first_pid++, entries});
    ancestry.push_back({first_pid, {}});
    return read_launch_info(ancestry, settings);
}

const Names srun{"SLURM_PROCID=1",  "SLURM_STEP_NUM_TASKS=4",         "SLURM_JOB_ID=77",
                 "SLURM_STEP_ID=0", "SLURM_STEP_NODELIST=gpu[08-09]", "SLURM_STEP_TASKS_PER_NODE=2(x2)"};
const Names torchrun{"RANK=9", "WORLD_SIZE=32", "MASTER_ADDR=head", "MASTER_PORT=29500", "TORCHELASTIC_RUN_ID=none"};
const Names mpirun{"OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=3", "OMPI_COMM_WORLD_LOCAL_SIZE=3",
                   "PMIX_NAMESPACE=5"};
const Names hydra{"PMI_RANK=5", "PMI_SIZE=6", "MPI_LOCALNRANKS=6"};

ClientHello hello(int rank, int size) {
    return {.nonce = 1, .rank = rank, .size = size, .timeout = forever, .process = "here", .payload = Message(3)};
}

}  // namespace

TEST_CASE("the innermost launcher gives the rank") {
    CHECK(launch({torchrun + srun, srun}).rank == 9);
    CHECK(launch({mpirun + srun, srun}).rank == 2);
    CHECK(launch({hydra + srun, srun}).rank == 5);
    CHECK(launch({torchrun + mpirun + srun, mpirun + srun, srun}).rank == 9);
    CHECK(launch({srun + hydra, hydra}).rank == 1);
    // A container cluster gives each container RANK and WORLD_SIZE, and mpirun runs inside, here through a script.
    const Names container{"RANK=0", "WORLD_SIZE=2"};
    CHECK(launch({mpirun + container, mpirun + container, container}).rank == 2);
    // srun --mpi=pmi2 sets both kinds.
    CHECK(launch({Names{"PMI_RANK=1", "PMI_SIZE=4"} + srun}).root.names == Names{"gpu08"});
}

TEST_CASE("every launcher's ranks meet on one host, and across hosts once they are told where") {
    struct Start {
        Names variables;
        std::string on_one_host;
    };
    const std::vector<Start> starts{
        {{"FLUX_TASK_RANK=2", "FLUX_JOB_SIZE=3", "PMI_RANK=2", "PMI_SIZE=3", "PALS_RANKID=2"}, "FLUX_JOB_NNODES=1"},
        {{"MV2_COMM_WORLD_RANK=2", "MV2_COMM_WORLD_SIZE=3", "PMI_ID=2"}, "MV2_COMM_WORLD_LOCAL_SIZE=3"},
        {{"JSM_NAMESPACE_RANK=2", "JSM_NAMESPACE_SIZE=3", "PMIX_RANK=2"}, "JSM_NAMESPACE_LOCAL_SIZE=3"},
        {{"MPI_RANKID=2", "MPI_NRANKS=3"}, "MPI_LOCALNRANKS=3"},
        {{"MP_CHILD=2", "MP_PROCS=3"}, ""},
        {{"HOROVOD_RANK=2", "HOROVOD_SIZE=3"}, "HOROVOD_LOCAL_SIZE=3"},
        {{"PALS_RANKID=2", "PMI_RANK=2", "PMI_SIZE=3"}, "PALS_LOCAL_SIZE=3"},
        {{"PALS_RANKID=2", "PMIX_RANK=2", "WORLD_SIZE=3"}, "PALS_LOCAL_SIZE=3"},
        {{"PMIX_RANK=2", "WORLD_SIZE=3"}, ""},
        {{"PMI_ID=2", "WORLD_SIZE=3"}, ""},
        {{"ALPS_APP_PE=2", "WORLD_SIZE=3"}, ""},
        {{"_CONDOR_PROCNO=2", "_CONDOR_NPROCS=3"}, ""}};
    for (const Start& start : starts) {
        CAPTURE(start.variables.front());
        CHECK_THROWS_WITH_AS(launch({start.variables}), Contains("set COMM_ROOT"), Error);
        const LaunchInfo told = launch({start.variables + Names{"MASTER_ADDR=head"}});
        CHECK((told.rank == 2 && told.size == 3 && told.root.names == Names{"head"}));
        if (start.on_one_host.empty()) continue;
        CHECK(launch({start.variables + Names{start.on_one_host}}).root.names == this_host());
    }
}

TEST_CASE("one of several processes never runs alone, unless it is told to") {
    const Names one_task{"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"};
    for (const std::string sign :
         {"PALS_RANKID=1", "PMIX_RANK=1", "ALPS_APP_PE=1", "FLUX_TASK_RANK=1", "LOCAL_RANK=1", "PBS_VNODENUM=1",
          "LSF_PM_TASKID=2", "AWS_BATCH_JOB_NUM_NODES=2", "SM_HOST_COUNT=2", "NEW_MPI_COMM_WORLD_SIZE=2", "NODE_RANK=1",
          "MPT_LRANK=1", "LWS_GROUP_SIZE=2", "PADDLE_TRAINERS_NUM=2"}) {
        CAPTURE(sign);
        const std::string cause = sign.substr(0, sign.find('=')) + " is set";
        CHECK_THROWS_WITH_AS(launch({{sign}}), Contains(cause.c_str()), Error);
        CHECK_THROWS_WITH_AS(launch({one_task + Names{sign}, one_task}), Contains(cause.c_str()), Error);
        CHECK(launch({one_task + Names{sign}, {sign}}).size == 1);
        CHECK(launch({{"RANK=0", "WORLD_SIZE=1", sign}}).size == 1);
    }
    CHECK_THROWS_WITH_AS(launch({{"PALS_RANKID=0"}}), Contains("set WORLD_SIZE to that number"), Error);
    CHECK_THROWS_AS(launch({{"SLURM_PROCID=1", "SLURM_NTASKS=2"}}), Error);
}

TEST_CASE("a process that no launcher started is alone") {
    CHECK(launch({{}}).size == 1);
    CHECK(launch({{"SLURM_PROCID=0", "SLURM_NTASKS=8", "SLURM_JOB_ID=77"}}).size == 1);
    CHECK(launch({{"RANK=0", "WORLD_SIZE=1"}}).size == 1);
    CHECK(launch({{"RANK=", "WORLD_SIZE=1", "RANKS=3"}}).size == 1);
    CHECK(launch({{"PBS_NODENUM=0", "LOCAL_RANK=-1", "LORA_RANK=8", "SLURM_ARRAY_TASK_ID=3"}}).size == 1);
}

TEST_CASE("the rank that Open MPI gives a process without a launcher counts for nothing") {
    const Names singleton{"OMPI_MCA_ess=singleton", "PMIX_RANK=0", "PMIX_NAMESPACE=1211629569"};
    CHECK(launch({singleton}).size == 1);
    const Names step = srun + Names{"WORLD_SIZE=4"};
    CHECK(launch({singleton + step, step}).rank == 1);
}

TEST_CASE("variables that are wrong or missing are named with the cure") {
    const auto refused = [](const Names& own, const char* words) {
        CHECK_THROWS_WITH_AS(launch({own}), Contains(words), Error);
    };
    refused({"RANK=1"}, "set RANK and WORLD_SIZE");
    refused({"WORLD_SIZE=4"}, "set RANK and WORLD_SIZE");
    refused({"PMIX_RANK=1"}, "PMIX_RANK is set");
    refused({"RANK=4", "WORLD_SIZE=4"}, "RANK is '4': give a whole number from 0 to 3");
    refused({"RANK=0", "WORLD_SIZE=65537"}, "WORLD_SIZE is '65537'");
    refused({"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=a"}, "set COMM_ROOT");
    refused({"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=a", "MASTER_PORT=0"}, "MASTER_PORT is '0'");
    refused({"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=a:1", "MASTER_PORT=1"}, "give the port in MASTER_PORT");
    refused(Names{"OMPI_COMM_WORLD_LOCAL_SIZE=1"} + mpirun, "set COMM_ROOT");
    refused(Names{"MPI_LOCALNRANKS=3"} + hydra, "set COMM_ROOT");
}

TEST_CASE("a job's identity is the same on all its ranks and differs from other jobs'") {
    const auto job = [](const Names& own, int first_pid = 100) { return launch({own}, {}, first_pid).root.job; };
    CHECK(job(torchrun) == job(Names{"RANK=1", "MASTER_ADDR=10.0.0.1", "TORCHELASTIC_RESTART_COUNT=2"} + torchrun));
    CHECK(job(torchrun) != job(Names{"TORCHELASTIC_RUN_ID=b"} + torchrun));
    CHECK(job(torchrun) != job(Names{"MASTER_PORT=29501"} + torchrun));
    CHECK(job(srun) != job(Names{"SLURM_STEP_ID=1"} + srun));
    CHECK(job(mpirun) != job(Names{"PMIX_NAMESPACE=6"} + mpirun));
    CHECK(job(hydra, 100) != job(hydra, 200));
    CHECK(job(hydra, 100) == launch({hydra, hydra}, {}, 99).root.job);
}

TEST_CASE("the settings override the launcher") {
    Settings settings;
    settings.port_range = {50000, 50002};
    CHECK(launch({torchrun}, settings).root.ports == std::vector<uint16_t>{50002, 50001, 50000});
    settings.root = {"there", 7};
    settings.job_id = "mine";
    const RootAddress root = launch({srun}, settings).root;
    CHECK(root.names == Names{"there"});
    CHECK(root.ports == std::vector<uint16_t>{7});
    CHECK(root.job == launch({torchrun}, settings).root.job);
}

TEST_CASE("the first node is read from Slurm's lists") {
    CHECK(first_node("solo") == "solo");
    CHECK(first_node("a-1,b") == "a-1");
    CHECK(first_node("gpu[008-011,020],cpu1") == "gpu008");
    CHECK(first_node("n[7,9]") == "n7");
    CHECK(first_node("rack[2-3]-n[01-16]-ib,x[1]") == "rack2-n01-ib");
    for (const char* list : {"", ",", "n[", "n[]", "n[1-2", "n[a]"}) CHECK_THROWS_AS(first_node(list), Error);
}

TEST_CASE("the absent are listed briefly, however many") {
    Registry registry;
    for (const int rank : {0, 2, 5, 9}) CHECK(registry.add(hello(rank, 11)));
    CHECK_FALSE(registry.add(hello(5, 11)));
    CHECK(registry.absence() == "ranks 1, 3, 4, 6-8, 10 of 11 have not come");

    Registry sparse;
    for (int rank = 0; rank < 4000; rank += 2) sparse.add(hello(rank, 4000));
    CHECK(sparse.absence().size() < longest_text);
    CHECK(sparse.absence().ends_with(" more of 4000 have not come"));
}

TEST_CASE("a damaged message is refused or within bounds") {
    const Message whole = encode(hello(1, 2));
    CHECK(encode(decode_client_hello(whole)) == whole);
    for (size_t length = 0; length < whole.size(); ++length) {
        CHECK_THROWS_AS(decode_client_hello(Bytes(whole).first(length)), Error);
    }
    std::mt19937 random(1);  // NOLINT(*-random-generator-seed): a test must repeat
    const auto damaged = [&](Message message) {
        message[random() % message.size()] = static_cast<std::byte>(random());
        return message;
    };
    for (int i = 0; i < 2000; ++i) {
        try {
            const ClientHello read = decode_client_hello(damaged(whole));
            CHECK((read.rank >= 0 && read.rank < read.size && read.size <= COMM_MAX_RANKS && read.timeout <= forever));
            const Reply reply = decode_reply(damaged(encode(Reply{Reply::Kind::failure, COMM_ERR_TIMEOUT, "late"})));
            CHECK((reply.kind == Reply::Kind::failure && reply.status != COMM_OK));
        } catch (const Error& error) {
            CHECK(error.status() == COMM_ERR_SYSTEM);
        }
    }
}
