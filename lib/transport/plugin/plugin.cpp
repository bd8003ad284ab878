#include <comm/transport.h>
#include <dlfcn.h>

#include <array>

#include "lib/base/hash.hpp"
#include "lib/base/parse.hpp"
#include "lib/transport/stream_link.hpp"
#include "lib/transport/transport.hpp"

namespace comm {
namespace {

// Calls one of the plug-in's functions. A failure keeps its status only if that is `meaningful` to the caller.
template <class Function, class... Args>
void call(const comm_plugin_t& plugin, comm_status_t meaningful, Function function, Args... args) {
    comm_plugin_error_t error;
    error.text[0] = '\0';
    const comm_status_t status = function(args..., &error);
    if (status == COMM_OK) return;
    const std::string_view text(error.text, strnlen(error.text, sizeof error.text));
    throw Error(status == meaningful || status == COMM_ERR_UNSUPPORTED ? status : COMM_ERR_SYSTEM, "plug-in {}: {}",
                plugin.name, text.empty() ? "it failed and gave no cause" : printable(text, sizeof error.text));
}

// What a plug-in's `open` or `prepare` made. NULL is a fair value for it, which a unique_ptr would not release.
using Handle = std::shared_ptr<void>;

class PluginLink final : public StreamLink {
public:
    PluginLink(const comm_plugin_t& plugin, Handle link) : plugin_(plugin), link_(std::move(link)) {}

    size_t send(Bytes head, Bytes body) override {
        std::array<iovec, 2> parts{};
        size_t count = 0;
        for (const Bytes part : {head, body}) {
            if (!part.empty()) parts[count++] = {const_cast<std::byte*>(part.data()), part.size()};
        }
        size_t sent = 0;
        if (count > 0) call(plugin_, COMM_ERR_PEER_LOST, plugin_.send, link_.get(), parts.data(), count, &sent);
        if (sent > 0) counters().messages.add(1);
        return at_most(head.size() + body.size(), sent);
    }

    size_t read(MutableBytes into) override {
        size_t received = 0;
        call(plugin_, COMM_ERR_PEER_LOST, plugin_.receive, link_.get(), into.data(), into.size(), &received);
        return at_most(into.size(), received);
    }

    bool acknowledged() override { return plugin_.delivered == nullptr || plugin_.delivered(link_.get()) != 0; }

    void arm(Interest interest, Poller& poller) override {
        const auto add = [&](short direction) {
            const pollfd wakeup = plugin_.arm(link_.get(), direction);
            poller.watch(wakeup.fd, wakeup.events);
        };
        if (interest.arrival) add(POLLIN);
        if (interest.departure) add(POLLOUT);
    }

    [[nodiscard]] void* handle() const { return link_.get(); }

private:
    [[nodiscard]] size_t at_most(size_t given, size_t moved) const {
        if (moved <= given) return moved;
        throw Error(COMM_ERR_SYSTEM, "plug-in {}: it claims to have moved {} of {} bytes", plugin_.name, moved, given);
    }

    const comm_plugin_t& plugin_;
    Handle link_;
};

// Each end proves the link by sending a number that only the two of them can know.
class PluginHandshake final : public Handshake {
public:
    PluginHandshake(const comm_plugin_t& plugin, void* transport, const Pairing& pairing)
        : plugin_(plugin),
          proof_(mix(pairing.key, pairing.leads ? 1 : 0)),
          expected_(mix(pairing.key, pairing.leads ? 0 : 1)) {
        const comm_plugin_pairing_t ends{pairing.leads ? 1 : 0, pairing.key};
        void* link = nullptr;
        call(plugin_, COMM_ERR_SYSTEM, plugin_.prepare, transport, &ends, &link, &address_);
        link_ = std::make_unique<PluginLink>(plugin_, Handle(link, plugin_.destroy));
    }

    [[nodiscard]] Message address() const override { return Writer().put_text(plugin_.name).put(address_).message(); }

    void connect(Bytes peer_address) override {
        Reader reader(peer_address);
        if (const std::string name = reader.get_text(); name != plugin_.name) {
            throw Error(COMM_ERR_SYSTEM, "plug-in {}: the peer has loaded {} in its place", plugin_.name,
                        printable(name));
        }
        const auto address = reader.get<comm_plugin_card_t>();
        call(plugin_, COMM_ERR_SYSTEM, plugin_.connect, link_->handle(), &address);
    }

    std::unique_ptr<Link> prove() override {
        if (established_ == 0) call(plugin_, COMM_ERR_SYSTEM, plugin_.establish, link_->handle(), &established_);
        if (established_ == 0) return nullptr;
        sent_ += link_->send(bytes_of(proof_).subspan(sent_), {});
        if (received_ < sizeof answer_) received_ += link_->read(mutable_bytes_of(answer_).subspan(received_));
        if (sent_ < sizeof proof_ || received_ < sizeof answer_) return nullptr;
        if (answer_ != expected_)
            throw Error(COMM_ERR_SYSTEM, "plug-in {}: its link does not lead to the peer", plugin_.name);
        return std::move(link_);
    }

private:
    const comm_plugin_t& plugin_;
    comm_plugin_card_t address_{};
    std::unique_ptr<PluginLink> link_;
    int established_ = 0;
    uint64_t proof_;
    uint64_t expected_;
    uint64_t answer_ = 0;
    size_t sent_ = 0;
    size_t received_ = 0;
};

Error refusal(const std::string& path, std::string_view cause) {
    return {COMM_ERR_ARGUMENT, "COMM_TRANSPORTS names the plug-in {}, but {}", printable(path), cause};
}

Handle load_library(const std::string& path) {
    // Never unmapped, since threads and handlers that it starts may outlive its `close`.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (library != nullptr) return {library, [](void* loaded) { dlclose(loaded); }};
    const char* hint = path.find('/') == std::string::npos ? " (write ./ before a file of the current folder)" : "";
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the message is per thread
    throw refusal(path, fmt::format("it cannot be loaded: {}{}", dlerror(), hint));
}

const comm_plugin_t& describe(const Handle& library, const std::string& path) {
    const auto get = reinterpret_cast<decltype(&comm_get_plugin)>(dlsym(library.get(), "comm_get_plugin"));
    if (get == nullptr) throw refusal(path, "it does not export comm_get_plugin");
    const comm_plugin_t* plugin = get(COMM_PLUGIN_VERSION);
    if (plugin == nullptr || plugin->version != COMM_PLUGIN_VERSION) {
        throw refusal(path,
                      fmt::format("it is for {} of <comm/transport.h>: build it against version {}",
                                  plugin == nullptr ? "another version" : fmt::format("version {}", plugin->version),
                                  COMM_PLUGIN_VERSION));
    }
    const auto require = [&](bool given, const char* member) {
        if (!given) throw refusal(path, fmt::format("its comm_plugin_t lacks {}", member));
    };
    const std::string_view name = plugin->name == nullptr ? "" : plugin->name;
    require(!name.empty() && name != "shm" && name != "rdma" && name != "tcp" && name != "self", "a name of its own");
    require(plugin->latency > 0 && plugin->latency < 1e3 && plugin->bandwidth >= 1,
            "a plausible latency and bandwidth");
    require(plugin->prepare != nullptr, "prepare");
    require(plugin->connect != nullptr, "connect");
    require(plugin->establish != nullptr, "establish");
    require(plugin->destroy != nullptr, "destroy");
    require(plugin->send != nullptr, "send");
    require(plugin->receive != nullptr, "receive");
    require(plugin->arm != nullptr, "arm");
    return *plugin;
}

Handle open_state(const comm_plugin_t& plugin) {
    void* transport = nullptr;
    if (plugin.open != nullptr) call(plugin, COMM_ERR_ARGUMENT, plugin.open, &transport);
    return {transport, plugin.close != nullptr ? plugin.close : +[](void*) {}};
}

class PluginTransport final : public Transport {
public:
    explicit PluginTransport(const std::string& path)
        : library_(load_library(path)), plugin_(describe(library_, path)), state_(open_state(plugin_)) {}

    [[nodiscard]] const char* name() const override { return plugin_.name; }
    [[nodiscard]] bool crosses_hosts() const override { return plugin_.crosses_hosts != 0; }
    // Overhead and slice are in the proportions that suit TCP, another stream.
    [[nodiscard]] LinkCost cost() const override {
        const auto latency = static_cast<float>(plugin_.latency);
        return {.latency = latency,
                .overhead = latency / 5,
                .per_byte = static_cast<float>(1 / plugin_.bandwidth),
                .slice = 512 * kib};
    }
    std::unique_ptr<Handshake> prepare(const Pairing& pairing) override {
        return std::make_unique<PluginHandshake>(plugin_, state_.get(), pairing);
    }

private:
    Handle library_;
    const comm_plugin_t& plugin_;
    Handle state_;
};

}  // namespace

std::unique_ptr<Transport> open_plugin(const std::string& path, const TransportContext& context) {
    auto transport = std::make_unique<PluginTransport>(path);
    context.log(LogLevel::info, "loaded the transport {} from {}", transport->name(), printable(path));
    return transport;
}

}  // namespace comm
