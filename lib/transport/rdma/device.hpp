#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "lib/base/bytes.hpp"
#include "lib/base/error.hpp"
#include "lib/base/pci.hpp"
#include "lib/memory/region.hpp"
#include "lib/transport/rdma/verbs.hpp"

namespace comm::rdma {

// Who may write registered memory. The card may always read it for this rank's own writes, and peers never may.
enum class Rights : uint8_t {
    source,  // nobody
    sink,    // this rank's own receives and reads
    target,  // peers
};

// An open RDMA device and its protection domain. Any thread may use it.
class Device {
public:
    Device(ibv_device& device, bool relaxed_ordering);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] ibv_context* context() const { return context_.get(); }
    [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
    [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
    // None for a software device.
    [[nodiscard]] const std::optional<PciAddress>& pci_address() const { return pci_address_; }
    // The first line of one of the device's files in sysfs.
    [[nodiscard]] std::string attribute(std::string_view path) const;

    [[nodiscard]] MemoryRegion pin(MutableBytes memory, Rights rights) const;
    // As a target that a flush can read: by its dma-buf, or else as peer memory.
    [[nodiscard]] MemoryRegion pin_on_gpu(const Region& region) const;

    // The error of a verbs call, with the cure where the memlock limit is the likely cause.
    [[nodiscard]] Error error(std::string_view action, const char* call, int code) const;
    void never_block(int descriptor) const;

    // Takes what `call` has just returned, or throws if that is null.
    template <class Object>
    Owner<Object> own(Object* object, int (*destroy)(Object*), std::string_view action, const char* call) const {
        if (object == nullptr) throw error(action, call, errno);
        return {object, Destroyer<Object>{destroy}};
    }

private:
    std::string name_;
    std::optional<PciAddress> pci_address_;
    bool relaxed_ordering_;
    Owner<ibv_context> context_;
    Owner<ibv_pd> domain_;
    ibv_device_attr limits_{};
};

}  // namespace comm::rdma
