// What a communicator can be asked.
#include <nanobind/stl/optional.h>

#include "adapters/python/bindings.hpp"

namespace comm_python {
namespace {

nb::str text_answer(const char* answer) {
    if (answer == nullptr) check(COMM_ERR_ARGUMENT);
    return text_of(answer);
}

template <class Number>
Number number_answer(Number answer) {
    if (answer < 0) check(COMM_ERR_ARGUMENT);
    return answer;
}

template <const char* (*query)(comm_t, int)>
nb::str about_rank(const Member& self, int rank) {
    const Handle::Use while_text_is_read(*self.handle);
    return text_answer(self.handle->use([&](comm_t comm) { return query(comm, rank); }));
}

nb::object counters_of(const Member& self, int peer) {
    comm_counters_t counters{};
    counters.size = sizeof counters;
    check(self.handle->use([&](comm_t comm) { return comm_get_counters(comm, peer, &counters); }));
    return nb::module_::import_("libcomm._types")
        .attr("Counters")(counters.bytes_sent, counters.bytes_received, counters.bytes_copied, counters.messages_sent,
                          counters.nanoseconds_stalled);
}

std::optional<int> device_of(const Member& self) {
    return self.handle->device == COMM_HOST ? std::nullopt : std::optional(self.handle->device);
}

// -1 stands for a newcomer and for a refusal alike. Rank 0 is never a newcomer.
std::optional<int> parent_rank_of(const Member& self, int rank) {
    const auto ask = [&](int asked) {
        return self.handle->use([&](comm_t comm) { return comm_get_parent_rank(comm, asked); });
    };
    number_answer(ask(0));
    const int answer = ask(rank);
    if (answer < 0 && rank > 0 && rank < self.handle->size) return std::nullopt;
    return number_answer(answer);
}

void set_timeout(const Member& self, std::optional<double> seconds) {
    if (seconds == 0) refuse("seconds is 0: give 0.001 or more, or None for the communicator's setting");
    check(self.handle->use([&](comm_t comm) { return comm_set_timeout(comm, seconds.value_or(0)); }));
}

void check_unbroken(const Member& self) {
    self.handle->require_open();
    self.handle->check_unbroken();
}

}  // namespace

void bind_queries(nb::class_<Member>& member) {
    const nb::arg rank("rank");
    const nb::arg peer("peer");
    member.def_prop_ro("rank", [](const Member& self) { return self.handle->rank; });
    member.def_prop_ro("size", [](const Member& self) { return self.handle->size; });
    member.def_prop_ro("closed", [](const Member& self) { return self.handle->closed(); });
    member.def_prop_ro("device", device_of, "The ordinal of its GPU, or None.");
    member.def_prop_ro(
        "device_bytes", [](const Member& self) { return number_answer(self.handle->use(comm_get_device_bytes)); },
        "The GPU memory through which it passes data.");
    member.def_prop_ro(
        "algorithm", [](const Member& self) { return text_answer(self.handle->use(comm_get_algorithm)); },
        "The algorithm of the latest collective that this rank began.");
    member.def_prop_ro(
        "parent_completed",
        [](const Member& self) { return number_answer(self.handle->use(comm_get_parent_completed)); },
        "After a shrink, how many of the parent's collectives every survivor completed.");
    member.def("parent_rank", parent_rank_of, rank,
               "That rank's number in the communicator that this one was made from, or None for a newcomer.");
    member.def("host", about_rank<comm_get_host>, rank, "The name of that rank's host.");
    member.def("transport", about_rank<comm_get_transport>, peer, "'shm', 'rdma', 'tcp', a plug-in's name or 'self'.");
    member.def("device_tier", about_rank<comm_get_device_tier>, peer,
               "The way that GPU arrays take: 'ipc', 'gpudirect', 'staged', 'self' or 'none'.");
    member.def("device_tier_reason", about_rank<comm_get_device_tier_reason>, peer, "Why that tier is no better one.");
    member.def("counters", counters_of, peer, nb::sig("def counters(self, peer: int) -> libcomm._types.Counters"),
               "What has crossed the links to that peer.");
    member.def("set_timeout", set_timeout, nb::arg("seconds").none(),
               "Replaces the timeout on this rank. None goes back to the setting.");
    member.def("check", check_unbroken, "Raises what has broken the communicator, if anything has.");
}

}  // namespace comm_python
