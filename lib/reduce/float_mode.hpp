#pragma once

#include <cfenv>
#include <cstdint>

namespace comm {

// While it lives this thread rounds to nearest even, keeps subnormals and traps on nothing, whatever its caller chose.
// Reading the mode is cheap and writing it is not, so the usual caller pays for one read.
class DefaultFloatMode {
public:
    DefaultFloatMode(const DefaultFloatMode&) = delete;
    DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__) || defined(__aarch64__)
    [[gnu::always_inline]] DefaultFloatMode() : callers_(read()) {
        if ((callers_ & ~flags) != standard) write(standard);
    }
    [[gnu::always_inline]] ~DefaultFloatMode() {
        if ((callers_ & ~flags) != standard) write(callers_);
    }

private:
    // The memory clobbers keep the loads and stores of a kernel, and so its arithmetic, between the two writes.
#ifdef __x86_64__
    using Mode = uint32_t;
    static constexpr Mode standard = 0x1f80;
    static constexpr Mode flags = 0x3f;
    [[gnu::always_inline]] static Mode read() { return __builtin_ia32_stmxcsr(); }
    [[gnu::always_inline]] static void write(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
    using Mode = uint64_t;
    static constexpr Mode standard = 0;
    static constexpr Mode flags = 0;
    static Mode read() {
        Mode mode = 0;
        asm volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif
    Mode callers_;
#else
    DefaultFloatMode() {
        std::fegetenv(&callers_);
        std::fesetenv(FE_DFL_ENV);
    }
    ~DefaultFloatMode() { std::fesetenv(&callers_); }

private:
    std::fenv_t callers_{};
#endif
};

}  // namespace comm
