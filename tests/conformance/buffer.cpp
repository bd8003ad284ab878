#include "tests/conformance/buffer.hpp"

#include <cstring>

#include "tests/conformance/gpu_buffer.hpp"
#include "tests/harness/ranks.hpp"

namespace conformance {
namespace {

class HostBuffer : public Buffer {
public:
    HostBuffer(Memory memory, size_t bytes) : memory_(memory) {
        if (memory == Memory::pool) {
            REQUIRE_OK(comm_mem_alloc(bytes, COMM_HOST, &address_));
        } else {
            heap_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
            address_ = heap_.get();
        }
        if (memory == Memory::registered) REQUIRE_OK(comm_mem_register(address_, bytes));
    }

    ~HostBuffer() override {
        if (memory_ == Memory::pool) CHECK(comm_mem_free(address_) == COMM_OK);
        if (memory_ == Memory::registered) CHECK(comm_mem_deregister(address_) == COMM_OK);
    }

    [[nodiscard]] std::byte* address() const override { return static_cast<std::byte*>(address_); }
    void write(size_t offset, std::span<const std::byte> bytes) override {
        std::memcpy(address() + offset, bytes.data(), bytes.size());
    }
    std::span<const std::byte> read(size_t offset, size_t bytes) override { return {address() + offset, bytes}; }

private:
    Memory memory_;
    std::unique_ptr<std::byte[]> heap_;
    void* address_ = nullptr;
};

}  // namespace

std::unique_ptr<Buffer> allocate(Memory memory, size_t bytes) {
    return memory >= Memory::device ? allocate_with_cuda(memory, bytes) : std::make_unique<HostBuffer>(memory, bytes);
}

}  // namespace conformance
