#include "lib/reduce/reduce.hpp"

#include "lib/reduce/variants.hpp"

namespace comm {

std::vector<KernelVariant> kernel_variants() {
    std::vector<KernelVariant> variants{{"portable", &portable_kernels}};
#ifdef __x86_64__
    __builtin_cpu_init();
    // F16C is older than AVX2 and comes with it; not every compiler can ask for it by name.
    if (__builtin_cpu_supports("avx2")) variants.push_back({"avx2", &avx2_kernels});
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        variants.push_back({"avx512", &avx512_kernels});
    }
#endif
    return variants;
}

Kernel find_kernel(comm_dtype_t dtype, comm_op_t op) {
    static const KernelTable& fastest = *kernel_variants().back().kernels;
    return fastest[static_cast<size_t>(dtype)][static_cast<size_t>(op)];
}

}  // namespace comm
