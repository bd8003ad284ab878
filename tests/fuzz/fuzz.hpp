// What the libFuzzer targets share. Each defines `fuzz`, in which any exception but an Error is a crash.
#pragma once

#include <cstdlib>
#include <string_view>

#include "lib/base/wire.hpp"

namespace comm {

void fuzz(Bytes input);

inline void expect(bool promise) {
    if (!promise) std::abort();
}

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// Runs `parse`, which may refuse its input, but only with a failure's status and a reason.
template <class Parse>
void may_refuse(Parse parse) {
    try {
        parse();
    } catch (const Error& error) {
        expect(error.status() > COMM_OK && error.status() <= COMM_ERR_UNSUPPORTED && *error.what() != '\0');
    }
}

}  // namespace comm
