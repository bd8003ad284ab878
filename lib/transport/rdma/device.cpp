#include "lib/transport/rdma/device.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <filesystem>
#include <system_error>

#include "lib/base/system.hpp"

namespace comm::rdma {
namespace {

std::string amount(size_t bytes) {
    return bytes >= 4 * mib ? fmt::format("{} MiB", bytes / mib) : fmt::format("{} KiB", bytes / kib);
}

std::optional<PciAddress> find_on_pci(const ibv_device& device) {
    std::error_code ignored;  // the path is then empty
    return pci_address_in(std::filesystem::canonical(device.ibdev_path, ignored).native());
}

}  // namespace

Device::Device(ibv_device& device, bool relaxed_ordering)
    : name_(device.name),
      pci_address_(find_on_pci(device)),
      relaxed_ordering_(relaxed_ordering),
      context_(own(verbs().open_device(&device), verbs().close_device, "open a context", "ibv_open_device")),
      domain_(own(verbs().alloc_pd(context()), verbs().dealloc_pd, "make a protection domain", "ibv_alloc_pd")) {
    if (const int code = verbs().query_device(context(), &limits_)) {
        throw error("read the limits", "ibv_query_device", code);
    }
    never_block(context()->async_fd);
}

std::string Device::attribute(std::string_view path) const {
    return first_line(fmt::format("{}/{}", context()->device->ibdev_path, path));
}

MemoryRegion Device::pin(MutableBytes memory, Rights rights) const {
    unsigned access = 0;
    if (rights != Rights::source) access |= IBV_ACCESS_LOCAL_WRITE;
    if (rights == Rights::target) access |= IBV_ACCESS_REMOTE_WRITE;
    // An optional flag, which a device or kernel that lacks it ignores.
    if (relaxed_ordering_) access |= IBV_ACCESS_RELAXED_ORDERING;
    const std::string action = "pin " + amount(memory.size());
    const auto address = reinterpret_cast<uintptr_t>(memory.data());
    return own(verbs().reg_mr_iova2(domain(), memory.data(), memory.size(), address, access), verbs().dereg_mr, action,
               "ibv_reg_mr");
}

// Peers still cannot read it: only a flush's queue pair allows reads.
MemoryRegion Device::pin_on_gpu(const Region& region) const {
    unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    // A kernel reads only after a flush by the card that wrote, and on PCIe that read passes no write, relaxed or not.
    if (relaxed_ordering_) access |= IBV_ACCESS_RELAXED_ORDERING;
    const MutableBytes memory = region.bytes();
    const auto address = reinterpret_cast<uintptr_t>(memory.data());
    const Descriptor& dmabuf = region.on_gpu()->dmabuf;
    const size_t offset = region.on_gpu()->offset;
    ibv_mr* made =
        dmabuf ? verbs().reg_dmabuf_mr(domain(), offset, memory.size(), address, dmabuf.get(), access) : nullptr;
    if (made == nullptr) {
        const std::string first = dmabuf ? std::generic_category().message(errno) : "CUDA exports none";
        made = verbs().reg_mr_iova2(domain(), memory.data(), memory.size(), address, access);
        if (made == nullptr) {
            const std::string second = std::generic_category().message(errno);
            throw Error(COMM_ERR_UNSUPPORTED,
                        "{} cannot pin {} of GPU memory as a dma-buf ({}) or as peer memory ({}): use NVIDIA's open "
                        "kernel modules, or load nvidia-peermem",
                        name_, amount(memory.size()), first, second);
        }
    }
    return {made, Destroyer<ibv_mr>{verbs().dereg_mr}};
}

Error Device::error(std::string_view action, const char* call, int code) const {
    rlimit limit{};
    // The kernel answers EPERM to a limit of zero, and ENOMEM to any other that is reached.
    if ((code == ENOMEM || code == EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY) {
        return {COMM_ERR_SYSTEM,
                "cannot {} for {} ({}): the memlock limit is {} (raise it with ulimit -l)",
                action,
                name_,
                call,
                amount(limit.rlim_cur)};
    }
    return system_error(fmt::format("{} for {} ({})", action, name_, call), code);
}

void Device::never_block(int descriptor) const {
    if (fcntl(descriptor, F_SETFL, O_NONBLOCK) != 0) throw error("set up events", "fcntl", errno);
}

}  // namespace comm::rdma
