// nccl-tests' program names, and the environment variables that its programs read.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/perf/traffic.hpp"

namespace comm::perf {

struct NcclTests {
    // What "all" means there, in its order.
    static constexpr std::string_view all_types =
        "int8,uint8,int32,uint32,int64,uint64,half,float,double,bfloat16,f8e4m3,f8e5m2";
    static constexpr std::string_view all_operations = "sum,prod,max,min,avg,mulsum";

    // Nothing, unless the path ends in a name such as all_reduce_perf or all_reduce_perf_mpi.
    [[nodiscard]] static std::optional<NcclTests> called(std::string_view path);

    [[nodiscard]] int group_of(int process) const { return split ? split(process) : 0; }
    // Nothing, if no bandwidth was demanded.
    [[nodiscard]] std::optional<bool> passes(double bus_bandwidth) const;

    // Gives NCCL's variables the effect that they have in libnccl.so.2, by setting libcomm's. Before any thread starts.
    void adopt_nccl_variables();

    std::string program;
    std::string collective;
    std::function<int(int)> split;
    std::optional<int> first_gpu;
    std::optional<double> least_bandwidth;
    std::optional<Traffic> traffic;      // of alltoallv
    std::vector<std::string> variables;  // what has become of each of NCCL's
};

}  // namespace comm::perf
