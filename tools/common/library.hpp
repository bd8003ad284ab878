#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace comm::tools {

// A shared library that the tools must run without. It stays open, since it may have threads.
class Library {
public:
    Library(const char* name, std::string_view cure) : name_(name), handle_(dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
        // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message per thread
        if (handle_ == nullptr) throw std::runtime_error(fmt::format("cannot load {} ({})", dlerror(), cure));
    }

    // Also in the libraries that it links.
    [[nodiscard]] bool has(const char* symbol) const { return dlsym(handle_, symbol) != nullptr; }

    // The arguments must have the types of the function's parameters.
    template <class Result = int, class... Arguments>
    Result call(const char* symbol, Arguments... arguments) const {
        return find<Result(Arguments...)>(symbol)(arguments...);
    }

    template <class Function>
    [[nodiscard]] Function* find(const char* symbol) const {
        void* const address = dlsym(handle_, symbol);
        if (address == nullptr) throw std::runtime_error(fmt::format("{} is too old to have {}", name_, symbol));
        return reinterpret_cast<Function*>(address);
    }

private:
    const char* name_;
    void* handle_;
};

}  // namespace comm::tools
