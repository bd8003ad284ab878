// Making and ending communicators, for libcomm/_communicator.py.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>
#include <string_view>

#include "adapters/python/bindings.hpp"
#include "adapters/python/request.hpp"

namespace comm_python {
namespace {

using Text = const char* comm_config_t::*;

// A test holds these to the members of comm_config_t.
constexpr auto texts = std::to_array<std::pair<std::string_view, Text>>({
    {"transports", &comm_config_t::transports},
    {"timeout", &comm_config_t::timeout},
    {"socket_ifname", &comm_config_t::socket_ifname},
    {"socket_streams", &comm_config_t::socket_streams},
    {"port_range", &comm_config_t::port_range},
    {"ib_hca", &comm_config_t::ib_hca},
    {"ib_gid_index", &comm_config_t::ib_gid_index},
    {"ib_tc", &comm_config_t::ib_tc},
    {"ib_sl", &comm_config_t::ib_sl},
    {"ib_pkey", &comm_config_t::ib_pkey},
    {"ib_timeout", &comm_config_t::ib_timeout},
    {"ib_relaxed_ordering", &comm_config_t::ib_relaxed_ordering},
    {"root", &comm_config_t::root},
    {"job_id", &comm_config_t::job_id},
    {"host_id", &comm_config_t::host_id},
    {"reproducible", &comm_config_t::reproducible},
    {"algorithm", &comm_config_t::algorithm},
    {"debug", &comm_config_t::debug},
    {"trace", &comm_config_t::trace},
    {"device_tiers", &comm_config_t::device_tiers},
    {"ib_retry_count", &comm_config_t::ib_retry_count},
    {"ib_qps_per_rail", &comm_config_t::ib_qps_per_rail},
    {"ib_register", &comm_config_t::ib_register},
    {"ib_address_range", &comm_config_t::ib_address_range},
    {"gpudirect_level", &comm_config_t::gpudirect_level},
    {"hold_streams", &comm_config_t::hold_streams},
    {"job_file", &comm_config_t::job_file},
    {"name", &comm_config_t::name},
    {"shm_single_copy", &comm_config_t::shm_single_copy},
});

class Config {
public:
    // `settings` maps names to text, and must not change afterwards.
    Config(int device, nb::dict settings) : settings_(std::move(settings)) {
        config_.device = device;
        for (const auto [name, text] : settings_) config_.*member_named(name) = nb::cast<const char*>(text);
    }

    [[nodiscard]] const comm_config_t* get() const { return &config_; }

private:
    static Text member_named(nb::handle name) {
        const std::string_view typed = nb::cast<const char*>(name);
        std::string names = "device";
        for (const auto& [known, member] : texts) {
            if (typed == known) return member;
            names += fmt::format(", {}", known);
        }
        refuse("{} is no setting: they are {}", typed, names);
    }

    nb::dict settings_;
    comm_config_t config_ = COMM_CONFIG_INIT;
};

class Cancellation {
public:
    Cancellation() {
        comm_cancellation_t made = nullptr;
        check(comm_cancellation_create(&made));
        cancellation_.reset(made);
    }

    [[nodiscard]] comm_cancellation_t get() const { return cancellation_.get(); }

private:
    std::unique_ptr<comm_cancellation, comm_status_t (*)(comm_cancellation_t)> cancellation_{nullptr,
                                                                                             comm_cancellation_free};
};

// Null if `make(&comm)` succeeds and gives none.
template <class Make>
std::shared_ptr<Handle> made_by(Make make) {
    comm_t comm = nullptr;
    check(without_gil([&] { return make(&comm); }));
    return comm == nullptr ? nullptr : std::make_shared<Handle>(comm);
}

nb::bytes unique_id(const Config& config) {
    comm_unique_id_t id;
    check(without_gil([&] { return comm_get_unique_id_with(&id, config.get()); }));
    return nb::bytes(id.bytes, sizeof id.bytes);
}

std::shared_ptr<Handle> init_rank(const nb::bytes& given, int rank, int size, const Config& config,
                                  const Cancellation& cancellation) {
    comm_unique_id_t id;
    if (given.size() != sizeof id.bytes)
        refuse("id has {} bytes, but one from unique_id() has {}", given.size(), sizeof id.bytes);
    std::memcpy(id.bytes, given.data(), sizeof id.bytes);
    return made_by([&](comm_t* comm) {
        return comm_init_rank_cancellable(comm, size, &id, rank, config.get(), cancellation.get());
    });
}

std::shared_ptr<Handle> join(const Config& config, const Cancellation& cancellation) {
    return made_by([&](comm_t* comm) { return comm_join_cancellable(comm, config.get(), cancellation.get()); });
}

// A Python function from this rank's bytes to every rank's, as the bootstrap.
struct Allgather {
    nb::handle function;
    size_t ranks;
    std::exception_ptr raised = nullptr;

    static comm_status_t call(void* context, const void* mine, void* all, size_t bytes, double /*timeout*/) {
        auto& self = *static_cast<Allgather*>(context);
        const nb::gil_scoped_acquire held;
        if (!held) return COMM_ERR_SYSTEM;
        try {
            const auto gathered = nb::cast<nb::bytes>(self.function(nb::bytes(mine, bytes)));
            if (gathered.size() != bytes * self.ranks)
                refuse("allgather gave {} bytes, not {} from each of {} ranks", gathered.size(), bytes, self.ranks);
            std::memcpy(all, gathered.data(), gathered.size());
            return COMM_OK;
        } catch (const std::exception&) {
            self.raised = std::current_exception();
            return COMM_ERR_SYSTEM;
        }
    }
};

std::shared_ptr<Handle> init_custom(nb::handle function, int rank, int size, const Config& config) {
    Allgather allgather{function, static_cast<size_t>(size)};
    const comm_bootstrap_t bootstrap{rank, size, Allgather::call, &allgather};
    try {
        return made_by([&](comm_t* comm) { return comm_init_custom(comm, &bootstrap, config.get()); });
    } catch (const Failure&) {
        if (allgather.raised) std::rethrow_exception(allgather.raised);
        throw;
    }
}

// `make(parent, &comm)` gives a communicator that is made from the parent.
template <class Make>
std::shared_ptr<Handle> derive(Handle& parent, Make make) {
    const Handle::Use used(parent);
    try {
        return made_by([&](comm_t* comm) { return make(parent.comm, comm); });
    } catch (const Failure&) {
        parent.note_if_broken();
        parent.mark_reported();
        throw;
    }
}

std::shared_ptr<Handle> split(Handle& handle, std::optional<int> color, int key, const Config& config) {
    return derive(handle, [&](comm_t parent, comm_t* part) {
        return comm_split(parent, color.value_or(COMM_NO_COLOR), key, part, config.get());
    });
}

std::shared_ptr<Handle> shrink(Handle& handle, const std::optional<std::vector<int>>& excluded, const Config& config) {
    std::shared_ptr<Handle> survivors = derive(handle, [&](comm_t parent, comm_t* made) {
        if (!excluded) return comm_shrink(parent, made, config.get());
        return comm_shrink_excluding(parent, excluded->data(), static_cast<int>(excluded->size()), made, config.get());
    });
    handle.note_if_broken();
    handle.mark_reported();
    return survivors;
}

std::shared_ptr<Handle> grow(Handle& handle, int newcomers, const Config& config) {
    return derive(handle,
                  [&](comm_t parent, comm_t* grown) { return comm_grow(parent, newcomers, grown, config.get()); });
}

void destroy(Handle& handle) {
    Request::sweep();  // first, so that the handle learns of their failures
    try {
        handle.destroy();
    } catch (const std::exception&) {
        Request::sweep();
        throw;
    }
    Request::sweep();
}

void revoke(Handle& handle) {
    check(handle.use(comm_revoke));
    handle.forget_failures();
}

}  // namespace

void bind_lifetime(nb::module_& module) {
    nb::class_<Config>(module, "Config").def(nb::init<int, nb::dict>());
    nb::class_<Cancellation>(module, "Cancellation").def(nb::init<>()).def("cancel", [](const Cancellation& self) {
        check(comm_cancel(self.get()));
    });
    nb::class_<Handle>(module, "Handle")
        .def("split", split, nb::arg("color").none(), nb::arg("key"), nb::arg("config"))
        .def("shrink", shrink, nb::arg("excluded").none(), nb::arg("config"))
        .def("grow", grow, nb::arg("newcomers"), nb::arg("config"))
        .def("refuse_collective", &Handle::refuse_collective)
        .def("require_outside_reduction", &Handle::require_outside_reduction)
        .def("abort", &Handle::abort)
        .def("revoke", revoke)
        .def("close", &Handle::close, nb::arg("timeout").none())
        .def("flush", &Handle::flush)
        .def("destroy", destroy)
        .def_prop_ro("has_abandoned_calls", &Request::any_abandoned)
        .def_prop_ro("destroyed", &Handle::destroyed);

    module.def("init", [](const Config& config) {
        return made_by([&](comm_t* comm) { return comm_init(comm, config.get()); });
    });
    module.def("unique_id", unique_id);
    module.def("init_rank", init_rank);
    module.def("init_custom", init_custom);
    module.def("join", join);
    module.def("current_device", [] { return comm_get_current_device(); });
    module.def("probe_device_tier", [](int device, const char* tier, const Config& config) {
        check(without_gil([&] { return comm_probe_device_tier(device, tier, config.get()); }));
    });
    module.attr("HOST") = COMM_HOST;
    module.attr("CURRENT_DEVICE") = COMM_CURRENT_DEVICE;
}

}  // namespace comm_python
