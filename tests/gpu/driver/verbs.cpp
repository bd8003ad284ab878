// Lets Soft-RoCE reach the stand-in's GPU memory, if the stand-in is preloaded: it registers the alias, under the GPU's
// address. STANDIN_FAIL takes ibv_reg_dmabuf_mr and peer_memory, and standin_calls counts those and "flush".
// With card_reads, the card is given other memory than it should be. With a device's name, that card reaches no GPU.
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <atomic>

#include "tests/gpu/driver/standin.hpp"

namespace standin {
namespace {

using PostSend = decltype(ibv_context_ops::post_send);

std::atomic<PostSend>& providers_post_send() {
    static std::atomic<PostSend> function;
    return function;
}

int post_send(ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
    if (request->opcode == IBV_WR_RDMA_READ) {
        const Lock held = lock();
        if (is_on_gpu(request->wr.rdma.remote_addr) && fails("flush")) return EIO;
    }
    return providers_post_send().load()(pair, request, refused);
}

ibv_mr* really_register(ibv_pd* domain, void* memory, size_t bytes, uint64_t address, unsigned access) {
    static void* const real = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_reg_mr_iova2");
    return reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(real)(domain, memory, bytes, address, access);
}

// With the lock.
ibv_mr* register_alias(const char* way, ibv_pd* domain, size_t bytes, uint64_t address, unsigned access) {
    std::byte* alias = alias_of(nullptr, address, bytes);
    if (alias == nullptr) die("a card was given memory that is not all on a GPU");
    if (fails(way) || fails(domain->context->device->name)) {
        errno = EOPNOTSUPP;
        return nullptr;
    }
    if (fails("card_reads"))
        alias =
            static_cast<std::byte*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    PostSend& posts = domain->context->ops.post_send;
    if (posts != post_send) providers_post_send() = std::exchange(posts, post_send);
    return really_register(domain, alias, bytes, address, access);
}

}  // namespace
}  // namespace standin

using namespace standin;

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, uint64_t offset, size_t bytes, uint64_t address, int dmabuf, int access) {
    const Lock held = lock();
    if (start_of_dmabuf(dmabuf) + offset != address) die("a card was given the wrong part of a dma-buf");
    if ((fcntl(dmabuf, F_GETFD) & FD_CLOEXEC) == 0) die("a dma-buf would outlive an exec");
    return register_alias(__func__, domain, bytes, address, static_cast<unsigned>(access));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t bytes, uint64_t address, unsigned access) {
    const Lock held = lock();
    if (is_on_gpu(reinterpret_cast<CUdeviceptr>(memory)))
        return register_alias("peer_memory", domain, bytes, address, access);
    return really_register(domain, memory, bytes, address, access);
}
