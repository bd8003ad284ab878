#include "lib/transport/rdma/outbox.hpp"

namespace comm::rdma {

Connection::Pair* Outbox::choose(Worker::Traffic traffic, size_t payload, RailMask rails) const {
    Connection::Pair* const pair = worker_.choose(connection_, traffic, rails);
    if (pair == nullptr || sizeof(Header) + payload <= pair->queue->most_inline()) return pair;
    const BufferPool& cells = worker_.pools().cells;
    const bool privileged = traffic == Worker::Traffic::reply || pair->queue->idle();
    return (privileged ? cells.available() > 0 : cells.plentiful()) ? pair : nullptr;
}

Outbox::Posted Outbox::post(Connection::Pair& pair, Chain& chain, Header header, Bytes first, Bytes second,
                            Span in_place) {
    header.channel = key_;
    header.received = receipt.received & offset_mask;
    header.credit = receipt.credit;

    const size_t bytes = sizeof header + first.size() + second.size();
    const bool inlined = in_place.bytes.empty() && bytes <= pair.queue->most_inline();
    std::array<std::byte, QueuePair::wanted_inline> room;  // NOLINT(*-member-init): only what is written is read
    Buffer cell = inlined ? Buffer{} : worker_.pools().cells.take();
    const MutableBytes message(inlined ? room.data() : cell.get(), bytes);
    copy_bytes(message, bytes_of(header));
    copy_bytes(message.subspan(sizeof header), first);
    copy_bytes(message.last(second.size()), second);
    if (inlined) {
        chain.send_inline(message);
    } else {
        chain.send({message, pair.queue->queues().pools().lkey}, in_place);
        chain.keep(std::move(cell));
    }
    const Posted posted{pair.queue.get(), worker_.post(pair, chain)};
    told_ = receipt;
    link_.counters().messages.add(1);
    return last_[static_cast<size_t>(&pair - connection_.pairs.data())] = posted;
}

}  // namespace comm::rdma
