#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "lib/reduce/reduce.hpp"
#include "lib/reduce/types.hpp"

namespace comm {

// By type, then operation.
using KernelTable = std::array<std::array<Kernel, op_names.size()>, type_table.size()>;

// kernels.cpp, compiled once for each instruction set. The last two exist on x86-64 only.
extern const KernelTable portable_kernels;
extern const KernelTable avx2_kernels;
extern const KernelTable avx512_kernels;

struct KernelVariant {
    std::string_view name;
    const KernelTable* kernels;
};

// Those that this processor can run, the fastest last.
std::vector<KernelVariant> kernel_variants();

}  // namespace comm
