// ncclParam*: the variables of NCCL's that have an effect here, as the environment and the files give them.
#include <cstdio>
#include <cstring>
#include <internal/nccl_variables.hpp>
#include <utility>

#include "adapters/nccl/errors.hpp"
#include "adapters/nccl/settings.hpp"

namespace comm::nccl {
namespace {

// A handle points to one of these.
using Key = const char*;

constexpr auto keys = [] {
    std::array<Key, twins.size() + 1> all{blocking_variable};
    std::ranges::transform(twins, all.begin() + 1, &Twin::nccl);
    return all;
}();

// Of a fixed size, since glibc aborts if it has no memory to register the destructor of a thread_local.
using TextBuffer = std::array<char, 4096>;

const Key& find_key(const char* key) {
    const std::string_view name = &required(key, "key");
    const auto* const found = std::ranges::find(keys, name);
    if (found != keys.end()) return *found;
    throw Failure(Result::invalid_argument, std::string(name) + " is no parameter of libcomm's libnccl");
}

// With the terminating zero. Returns the length without it.
int copy_value(Key key, char* to, size_t room) {
    const std::string value = variable(key);
    if (value.size() >= room) {
        throw Failure(Result::invalid_argument,
                      std::string(key) + " does not fit in " + std::to_string(room) + " bytes");
    }
    std::memcpy(to, value.c_str(), value.size() + 1);
    return static_cast<int>(value.size());
}

template <class Integer>
Result get_integer(const Key* handle, Integer* out) {
    return guarded([&] {
        const Key key = required(handle, "h");
        const std::string value = variable(key);
        const std::optional<long long> number = translate::integer(value);
        if (!number || !std::in_range<Integer>(*number)) {
            throw Failure(Result::invalid_argument,
                          key + (value.empty() ? " is not set" : " is " + value + ", which is no number of that type"));
        }
        required(out, "out") = static_cast<Integer>(*number);
    });
}

}  // namespace

NCCL_FUNCTION(Result, ncclParamBind, const Key** handle, const char* key) {
    return guarded([&] { required(handle, "out") = &find_key(key); });
}

NCCL_FUNCTION(Result, ncclParamGetI8, const Key* handle, int8_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetI16, const Key* handle, int16_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetI32, const Key* handle, int32_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetI64, const Key* handle, int64_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetU8, const Key* handle, uint8_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetU16, const Key* handle, uint16_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetU32, const Key* handle, uint32_t* out) { return get_integer(handle, out); }
NCCL_FUNCTION(Result, ncclParamGetU64, const Key* handle, uint64_t* out) { return get_integer(handle, out); }

NCCL_FUNCTION(Result, ncclParamGetStr, const Key* handle, const char** out) {
    return guarded([&] {
        thread_local TextBuffer text{};
        copy_value(required(handle, "h"), text.data(), text.size());
        required(out, "out") = text.data();
    });
}

NCCL_FUNCTION(Result, ncclParamGet, const Key* handle, char* out, int room, int* length) {
    return guarded([&] {
        required(length, "len") = 0;
        *length = copy_value(required(handle, "h"), &required(out, "out"), static_cast<size_t>(std::max(room, 0))) + 1;
    });
}

NCCL_FUNCTION(Result, ncclParamGetParameter, const char* key, const char** value, int* length) {
    return guarded([&] {
        thread_local TextBuffer text{};
        required(value, "value") = nullptr;
        required(length, "valueLen") = 0;
        *length = copy_value(find_key(key), text.data(), text.size());
        *value = text.data();
    });
}

NCCL_FUNCTION(Result, ncclParamGetAllParameterKeys, const Key** table, int* length) {
    return guarded([&] {
        required(table, "table") = keys.data();
        required(length, "tableLen") = static_cast<int>(keys.size());
    });
}

NCCL_FUNCTION(void, ncclParamDumpAll) {
    guarded([] {
        for (const Key key : keys)
            static_cast<void>(std::fprintf(stderr, "libcomm info [nccl] %s=%s\n", key, variable(key).c_str()));
    });
}

}  // namespace comm::nccl
