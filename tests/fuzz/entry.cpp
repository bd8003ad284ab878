#include "tests/fuzz/fuzz.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
    comm::may_refuse([&] { comm::fuzz({data, size}); });
    return 0;
}
