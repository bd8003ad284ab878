#include "lib/transport/transport.hpp"

#ifdef COMM_WITH_RDMA
#include "lib/transport/rdma/rdma.hpp"
#endif

namespace comm {

std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& context) {
    if (entry == "shm") return open_shm();
    if (entry == "tcp") return open_tcp(context);
    if (entry != "rdma") return open_plugin(entry, context);
#ifdef COMM_WITH_RDMA
    return open_rdma(context);
#else
    throw Error(COMM_ERR_UNSUPPORTED, "this libcomm was built without it");
#endif
}

}  // namespace comm
