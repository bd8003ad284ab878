#include "memory.hpp"

#include "process.hpp"

namespace comm::mpi {
namespace {

// They may ask for an alignment or a kind of memory that the pool does not give.
bool has_hints(Info info) {
    int keys = 0;
    return info != pmpi.info_null && (pmpi.Info_get_nkeys(info, &keys) != success || keys > 0);
}

}  // namespace

int alloc_mem(Count bytes, Info info, void* pointer) {
    const bool pooled = process->running && bytes > 0 && !has_hints(info) &&
                        comm_mem_alloc(static_cast<size_t>(bytes), COMM_HOST, static_cast<void**>(pointer)) == COMM_OK;
    return pooled ? success : pmpi.Alloc_mem(bytes, info, pointer);
}

int free_mem(void* memory) { return comm_mem_free(memory) == COMM_OK ? success : pmpi.Free_mem(memory); }

}  // namespace comm::mpi
