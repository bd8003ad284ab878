#include "lib/transport/shm/shm.hpp"
#include "lib/transport/tcp/tcp.hpp"
#include "lib/transport/transport.hpp"

#ifdef COMM_WITH_RDMA
#include "lib/transport/rdma/rdma.hpp"
#endif

namespace comm {

std::unique_ptr<Transport> open_transport(const std::string& entry, const TransportContext& context) {
    if (entry == "shm") return open_shm();
    if (entry == "tcp") return open_tcp(context);
#ifdef COMM_WITH_RDMA
    if (entry == "rdma") return open_rdma(context);
#endif
    throw Error(COMM_ERR_UNSUPPORTED, "this libcomm was built without it");
}

}  // namespace comm
