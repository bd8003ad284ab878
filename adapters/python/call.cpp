#include "adapters/python/call.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

namespace comm_python {
namespace {

constexpr auto operations = std::to_array<std::pair<std::string_view, comm_op_t>>({{"sum", COMM_SUM},
                                                                                   {"prod", COMM_PROD},
                                                                                   {"min", COMM_MIN},
                                                                                   {"max", COMM_MAX},
                                                                                   {"avg", COMM_AVG},
                                                                                   {"band", COMM_BAND},
                                                                                   {"bor", COMM_BOR},
                                                                                   {"bxor", COMM_BXOR},
                                                                                   {"land", COMM_LAND},
                                                                                   {"lor", COMM_LOR},
                                                                                   {"lxor", COMM_LXOR},
                                                                                   {"minloc", COMM_MINLOC},
                                                                                   {"maxloc", COMM_MAXLOC}});

comm_op_t operation_named(const nb::str& name) {
    const std::string_view typed = name.c_str();
    for (const auto& [known, op] : operations) {
        if (typed == known) return op;
    }
    const auto plain = nb::borrow<nb::str>(name.attr("strip")().attr("lower")());
    if (typed != plain.c_str()) return operation_named(plain);
    std::string names;
    for (const auto& [known, op] : operations) names += fmt::format("{}, ", known);
    refuse("op is '{}': give one of {}or a function", typed, names);
}

std::vector<size_t> sizes_of(nb::handle given, size_t ranks, const std::string& name) {
    if (!nb::isinstance<nb::iterable>(given) || PyDict_Check(given.ptr()) || PyAnySet_Check(given.ptr()))
        refuse("{} is {}, but must list a number for each rank, in order", name, nb::repr(given).c_str());
    std::vector<size_t> sizes;
    sizes.reserve(ranks);
    for (const nb::handle entry : given) {
        if (sizes.size() == ranks) refuse("{} has more entries than the {} ranks", name, ranks);
        if (!nb::try_cast(entry, sizes.emplace_back()))
            refuse("{} holds {}, which is no whole number from 0 up", name, nb::repr(entry).c_str());
    }
    if (sizes.size() < ranks) refuse("{} has {} entries, for {} ranks", name, sizes.size(), ranks);
    return sizes;
}

template <class Number>
std::vector<std::byte> bytes_of(Number number) {
    std::vector<std::byte> bytes(sizeof number);
    std::memcpy(bytes.data(), &number, sizeof number);
    return bytes;
}

}  // namespace

void Call::take_stream(nb::handle given) {
    if (given.is_none()) return;
    if (handle->device == COMM_HOST) refuse("a stream is given, but the communicator has no GPU");
    const nb::object number =
        nb::hasattr(given, "__cuda_stream__") ? nb::object(given.attr("__cuda_stream__")()[1]) : nb::borrow(given);
    if (!nb::try_cast(number, stream_))
        refuse("stream is {}: give its handle, or an object with __cuda_stream__", nb::repr(given).c_str());
    stream_ = std::max(stream_, legacy_stream);  // which DLPack forbids to call 0
    stream = reinterpret_cast<void*>(stream_);
}

Array& Call::take(std::optional<Array>& place, nb::handle array, const char* name) {
    try {
        place.emplace(array, stream_);
    } catch (const Failure& failure) {
        refuse("{} {}", name, failure.what());
    }
    if (place->gpu && *place->gpu != handle->device) {
        refuse("{} is on GPU {}, but the communicator has {}: make it with device={}", name, *place->gpu,
               handle->device == COMM_HOST ? "none" : fmt::format("GPU {}", handle->device), *place->gpu);
    }
    if (place->gpu) stream = reinterpret_cast<void*>(stream_);
    if (element_ && *element_ != place->element)
        refuse("{} holds {}, but the other array holds {}", name, place->element.name(), element_->name());
    element_ = place->element;
    if (!first_array_.is_valid()) first_array_ = array;
    return *place;
}

size_t Call::take_send(nb::handle array, const char* name) {
    send = take(send_array_, array, name).data;
    return send_array_->count;
}

size_t Call::take_recv(nb::handle array, const char* name) {
    recv = take(recv_array_, array, name).data;
    if (!recv_array_->writable) refuse("{} is read-only, but must take the result", name);
    return recv_array_->count;
}

void Call::take_both(nb::handle input, nb::handle output) {
    if (output.is_none()) {
        count = take_recv(input, "send");
        send = recv;
        return;
    }
    count = take_send(input);
    if (take_recv(output) != count) refuse("recv has {} elements, but must have {}", recv_array_->count, count);
}

void Call::take_source(nb::handle input, nb::handle output) {
    if (!output.is_none()) return take_both(input, output);
    count = take_send(input);
    recv = send;
    if (send_array_->writable) return;
    if (send_array_->gpu) refuse("send is read-only and on a GPU, so give a recv too");
    scratch_.resize(send_array_->bytes());
    recv = scratch_.data();
}

Blocks Call::take_blocks(nb::handle counts, nb::handle offsets, size_t elements, const char* side) const {
    const auto ranks = static_cast<size_t>(handle->size);
    Blocks blocks{sizes_of(counts, ranks, fmt::format("the list of {}'s counts", side)), {}};
    if (!offsets.is_none()) blocks.offsets = sizes_of(offsets, ranks, fmt::format("the list of {}'s offsets", side));
    for (size_t rank = 0, end = 0; rank < ranks; end += blocks.counts[rank++]) {
        if (offsets.is_none()) blocks.offsets.push_back(end);
        const size_t length = blocks.counts[rank];
        if (length > 0 && (length > elements || blocks.offsets[rank] > elements - length)) {
            refuse("{} has {} elements, too few for rank {}'s block of {} at offset {}", side, elements, rank, length,
                   blocks.offsets[rank]);
        }
    }
    return blocks;
}

void Call::take_op(nb::handle given) {
    if (nb::isinstance<nb::str>(given)) {
        op = operation_named(nb::borrow<nb::str>(given));
        if (element_->dtype) return;
        refuse(
            "only a function can reduce {}. Numbers must have this machine's byte order, and minloc and maxloc take "
            "an aligned structure of a value and an int32",
            element_->name());
    }
    if (PyCallable_Check(given.ptr()) == 0) refuse("op is {}: give a name or a function", nb::repr(given).c_str());
    const nb::object bound = nb::module_::import_("libcomm._reduction").attr("bind")(given, first_array_);
    function_ = bound[0];
    custom_ = {element_->bytes, combine, this, nb::cast<bool>(bound[1]) ? 1 : 0};
    reduction = &custom_;
}

// The function gets copies, since it could keep what it is given.
int Call::combine(void* context, const void* in, void* inout, size_t count) {
    const Call& call = *static_cast<Call*>(context);
    const size_t bytes = count * call.custom_.element_bytes;
    const nb::gil_scoped_acquire held;
    if (!held) return 1;
    const Handle::Reducing reducing(*call.handle);
    try {
        const auto result = nb::cast<nb::bytes>(call.function_(nb::bytes(in, bytes), nb::bytes(inout, bytes)));
        if (result.size() != bytes) refuse("op returned {} bytes for operands of {}", result.size(), bytes);
        std::memcpy(inout, result.data(), bytes);
        return 0;
    } catch (const std::exception&) {
        call.handle->note_raised(std::current_exception());
        return 1;
    }
}

void Call::take_weight(nb::handle given) {
    if (given.is_none()) return;
    if (reduction != nullptr || op != COMM_SUM) refuse("a weight goes only with op='sum'");
    const bool is_number = nb::isinstance<nb::float_>(given) || nb::isinstance<nb::int_>(given);
    if (is_number && (element_->dtype == COMM_FLOAT32 || element_->dtype == COMM_FLOAT64)) {
        const auto number = nb::cast<double>(given);
        scratch_ = element_->dtype == COMM_FLOAT64 ? bytes_of(number) : bytes_of(static_cast<float>(number));
        weight = scratch_.data();
        return;
    }
    if (is_number || take(weight_array_, given, "weight").count != 1)
        refuse("weight must be an array of one {}", element_->name());
    weight = weight_array_->data;
}

void Call::finish() {
    first_array_ = {};
    if (!element_ || reduction != nullptr) return;
    dtype = element_->dtype.value_or(COMM_UINT8);
    if (element_->dtype) return;
    count *= element_->bytes;
    for (Blocks* const blocks : {&send_blocks, &recv_blocks}) {
        for (size_t& elements : blocks->counts) elements *= element_->bytes;
        for (size_t& elements : blocks->offsets) elements *= element_->bytes;
    }
}

}  // namespace comm_python
