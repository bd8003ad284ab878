// Moves pieces over a lane's channels. The sender writes into the receiver's arena, so every wait polls local memory.
//
// A long piece goes into a slot, and a flag releases it. A short one goes as packets, which need no fence. Either way
// the receiver returns a credit once it has read the piece, and the sender waits for that before it uses the buffer
// again.
#pragma once

#include "lib/gpu/kernel/context.hpp"

namespace comm::gpu::kernel {

// Never 0, and it wraps within a channel's first pieces, so that every test crosses that point.
COMM_ELEMENT uint32_t epoch_of(uint64_t piece) { return static_cast<uint32_t>(piece - 4) | 1U << 31; }
// A packet that later pieces were too short to overwrite would pass for new when its epoch comes round again. So the
// receiver clears each packet area twice in that time.
COMM_ELEMENT bool clears_packets(uint64_t piece) { return epoch_of(piece) % (1U << 30) < 2; }

// Says which piece is in a buffer, and how long its sender takes the whole step to be.
struct Flag {
    static constexpr int length_bits = 47;
    static_assert(COMM_MAX_BYTES < uint64_t{1} << length_bits);

    static COMM_ELEMENT uint64_t of(uint64_t piece, uint64_t length) {
        return (uint64_t{epoch_of(piece)} | 1U << 16) << length_bits | length;
    }
    static COMM_ELEMENT bool is_of(uint64_t flag, uint64_t piece) { return (flag ^ of(piece, 0)) >> length_bits == 0; }
    static COMM_ELEMENT uint64_t length(uint64_t flag) { return flag % (uint64_t{1} << length_bits); }
};

template <class Block>
class Channels {
public:
    using Port = Batch::Port;

    COMM_GPU_INLINE Channels(const Context<Block>& context, Channel channel)
        : context_(context),
          block_(context.block),
          batch_(context.shared.batch),
          geometry_(context.setup().geometry),
          channel_(channel),
          sent_(context.lane().sent[static_cast<uint32_t>(channel)]),
          received_(context.lane().received[static_cast<uint32_t>(channel)]) {}

    // Makes the batch's transfers whose peers are ready, or with `whole` either all or none. Says whether it made any.
    [[nodiscard]] COMM_GPU_INLINE bool run(bool whole) const {
        block_.each(batch_.move_count, [&](uint32_t move) { batch_.moves[move].blocked = is_unused(move); });
        if (block_.any(batch_.view_count, [&](uint32_t view) { return !open(view); }) && whole) return false;
        if (!unpack() && whole) return false;
        if (!block_.any(batch_.move_count, [&](uint32_t move) { return !batch_.moves[move].blocked; })) return false;
        transfer();
        block_.each(batch_.view_count, [&](uint32_t view) { close(view); });
        return true;
    }

    [[nodiscard]] COMM_GPU_INLINE bool has_piece_from(uint32_t place) const {
        return Flag::is_of(Block::read(own_flags(place).posted[received_[place] % 2]), received_[place]);
    }

    // Takes back the last piece to a peer that will never look at it.
    COMM_GPU_INLINE void retract(uint32_t place) const {
        const uint64_t piece = --sent_[place];
        Block::write(their_flags(place).posted[piece % 2], uint64_t{0});
        clear(packets(place, context_.setup().place, piece));
    }

private:
    [[nodiscard]] COMM_GPU_INLINE bool is_unused(uint32_t move) const {
        return batch_.moves[move].transfer.targets == 0;
    }
    [[nodiscard]] COMM_GPU_INLINE bool in_packets(const Tile& tile) const {
        return tile.packs() * sizeof(Pack) <= geometry_.packet_bytes;
    }
    [[nodiscard]] COMM_GPU_INLINE ChannelFlags& own_flags(uint32_t place) const {
        return context_.own_flags().channels[static_cast<uint32_t>(channel_)][context_.index][place];
    }
    [[nodiscard]] COMM_GPU_INLINE ChannelFlags& their_flags(uint32_t place) const {
        return context_.flags_of(place)
            .channels[static_cast<uint32_t>(channel_)][context_.index][context_.setup().place];
    }
    [[nodiscard]] COMM_GPU_INLINE unsigned char* packets(uint32_t to, uint32_t from, uint64_t piece) const {
        const size_t at = geometry_.packets_at(geometry_.buffer(channel_, context_.index, from, piece));
        return block_.reach(context_.setup().arenas[to] + at, 2 * size_t{geometry_.packet_bytes});
    }
    [[nodiscard]] COMM_GPU_INLINE unsigned char* slot(uint32_t to, uint32_t from, uint64_t piece) const {
        const size_t at = geometry_.slot_at(geometry_.buffer(channel_, context_.index, from, piece));
        return block_.reach(context_.setup().arenas[to] + at, geometry_.slot_bytes);
    }
    [[nodiscard]] COMM_GPU_INLINE Pack* unpacked(uint32_t place) const {
        return context_.shared.unpacked + place * (geometry_.packet_bytes / sizeof(Pack));
    }

    COMM_GPU_INLINE void clear(unsigned char* area) const {
        auto* const all = reinterpret_cast<gpu_kernels::Packets*>(area);
        for (uint32_t i = 0; i < 2 * geometry_.packet_bytes / sizeof *all; ++i) Block::write(all[i], {});
    }

    // Points a port's view at its buffer. If that is not ready, blocks its move and returns false.
    [[nodiscard]] COMM_GPU_INLINE bool open(uint32_t view) const {
        const Port port = batch_.ports[view];
        if (port.kind == Port::Kind::none) return true;
        Batch::Move& move = batch_.moves[port.move];
        const bool out = port.kind == Port::Kind::out;
        const bool ready = out ? has_credit(port.place) : has_arrived(port.place, move.length);
        note_wait(port, !ready);
        if (!ready) {
            move.blocked = true;
            return false;
        }
        const uint32_t own = context_.setup().place;
        const auto pitch = static_cast<uint32_t>(move.transfer.tile.packs_per_row() * sizeof(Pack));
        if (!in_packets(move.transfer.tile)) {
            batch_.views[view] = {
                out ? slot(port.place, own, sent_[port.place]) : slot(own, port.place, received_[port.place]), pitch,
                0};
        } else if (out) {
            batch_.views[view] = {packets(port.place, own, sent_[port.place]), pitch, epoch_of(sent_[port.place])};
        } else {
            batch_.views[view] = {reinterpret_cast<unsigned char*>(unpacked(port.place)), pitch, 0};
        }
        return true;
    }

    COMM_GPU_INLINE void note_wait(Port port, bool waits) const {
        const bool out = port.kind == Port::Kind::out;
        const Awaited why = channel_ == Channel::collectives ? for_collective : out ? for_send : for_receive;
        context_.lane().awaited[why][port.place] = waits;
    }

    [[nodiscard]] COMM_GPU_INLINE bool has_credit(uint32_t place) const {
        return sent_[place] < Block::template acquire<Scope::system>(own_flags(place).credit) + 2;
    }

    [[nodiscard]] COMM_GPU_INLINE bool has_arrived(uint32_t place, uint64_t length) const {
        const uint64_t flag = Block::template acquire<Scope::system>(own_flags(place).posted[received_[place] % 2]);
        if (!Flag::is_of(flag, received_[place])) return false;
        // Lengths that only a pair knows are in no digest, so they can differ.
        if (Flag::length(flag) != length)
            context_.shared.word = uint64_t{place + 1} << Flag::length_bits | Flag::length(flag);
        return Flag::length(flag) == length;
    }

    // Brings the packets of all unblocked moves into shared memory, a warp to a port. Says whether all have come.
    [[nodiscard]] COMM_GPU_INLINE bool unpack() const {
        return !block_.shared_out(batch_.view_count, true, [&](uint32_t view, Share share) {
            const Port port = batch_.ports[view];
            Batch::Move& move = batch_.moves[port.move];
            if (port.kind != Port::Kind::in || move.blocked || !in_packets(move.transfer.tile)) return false;
            const uint64_t piece = received_[port.place];
            const auto* const area =
                reinterpret_cast<const gpu_kernels::Packets*>(packets(context_.setup().place, port.place, piece));
            const uint32_t packs = move.transfer.tile.packs();
            bool whole = true;
            for (uint32_t pack = share.first; pack < packs; pack += share.stride) {
                whole &=
                    gpu_kernels::read_packets<Block>(area, packs, pack, unpacked(port.place)[pack], epoch_of(piece));
            }
            if (whole) return false;
            note_wait(port, true);
            return move.blocked = true;
        });
    }

    // Short transfers run side by side, since each is one wait for memory.
    COMM_GPU_INLINE void transfer() const {
        const bool any_long = block_.any(batch_.move_count, [&](uint32_t move) {
            return !batch_.moves[move].blocked && !in_packets(batch_.moves[move].transfer.tile);
        });
        block_.shared_out(batch_.move_count, !any_long, [&](uint32_t move, Share share) {
            if (!batch_.moves[move].blocked) gpu_kernels::transfer<Block>(batch_.moves[move].transfer, share);
            return false;
        });
    }

    COMM_GPU_INLINE void close(uint32_t view) const {
        const Port port = batch_.ports[view];
        const Batch::Move& move = batch_.moves[port.move];
        if (port.kind == Port::Kind::none || move.blocked) return;
        if (port.kind == Port::Kind::in) {
            const uint64_t piece = received_[port.place]++;
            uint64_t& credit = their_flags(port.place).credit;
            // The packets' loads have returned, since their epochs were checked.
            if (in_packets(move.transfer.tile) && !clears_packets(piece)) return Block::write(credit, piece + 1);
            if (clears_packets(piece)) clear(packets(context_.setup().place, port.place, piece));
            return Block::template release<Scope::system>(credit, piece + 1);
        }
        const uint64_t piece = sent_[port.place]++;
        uint64_t& flag = their_flags(port.place).posted[piece % 2];
        if (in_packets(move.transfer.tile)) return Block::write(flag, Flag::of(piece, move.length));
        Block::template release<Scope::system>(flag, Flag::of(piece, move.length));
    }

    const Context<Block>& context_;
    const Block& block_;
    Batch& batch_;
    const Geometry& geometry_;
    Channel channel_;
    uint64_t* sent_;
    uint64_t* received_;
};

}  // namespace comm::gpu::kernel
