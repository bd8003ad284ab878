// A lane's part in a launch's sends and receives within the host. Each sequence goes in order, and all side by side.
//
// The receiver's lane 0 says which receive it is in. If the sender's is in the send with the same tally, they match,
// whatever the tags before them, and the data goes *direct*. Anything else is left to the hosts' match queues, and with
// it the rest of the launch's messages in that sequence. Only the sender decides, so the two never disagree.
#pragma once

#include "lib/gpu/kernel/channels.hpp"

namespace comm::gpu::kernel {

template <class Block>
class Messages {
    using Stage = MessageCursor::Stage;

public:
    COMM_GPU_INLINE explicit Messages(const Context<Block>& context)
        : context_(context),
          block_(context.block),
          lane_(context.lane()),
          channels_(context, Channel::messages),
          count_(context.program.sequences.size) {}

    COMM_GPU_INLINE void begin() const {
        if (count_ > 0) block_.each(count_, [&](uint32_t index) { lane_.messages[index] = {}; });
    }

    [[nodiscard]] COMM_GPU_INLINE bool done() const {
        if (context_.program.awaits_close && !lane_.closed) return false;
        return count_ == 0 ||
               !block_.any(count_, [&](uint32_t index) { return lane_.messages[index].stage != Stage::done; });
    }

    // Says whether anything moved.
    [[nodiscard]] COMM_GPU_INLINE bool advance() const {
        if (count_ == 0 || !block_.any(count_, [&](uint32_t index) { return seek(index); })) return false;
        Batch& batch = context_.shared.batch;
        block_.each(count_, [&](uint32_t index) {
            lay_out(index);
            if (index > 0) return;
            batch.move_count = count_;
            batch.view_count = 2 * count_;
            context_.shared.holds_half = false;
        });
        if (!channels_.run(false)) return false;
        block_.each(count_, [&](uint32_t index) {
            if (batch.moves[index].blocked) return;
            // Not before, or the host could tell the receiver of a later message before it can see this one.
            lane_.messages[index].verdict = Verdict::of(tally(index).count, false);
            ++lane_.messages[index].piece;
            pass_finished(index);
        });
        return true;
    }

    [[nodiscard]] COMM_GPU_INLINE const MessageSequence& sequence(uint32_t index) const {
        return context_.program.sequences.in(&context_.program)[index];
    }

private:
    [[nodiscard]] COMM_GPU_INLINE const Message& message(uint32_t index) const {
        return sequence(index).messages.in(&context_.program)[lane_.messages[index].message];
    }
    [[nodiscard]] COMM_GPU_INLINE Tally tally(uint32_t index) const {
        return context_.before().tallies[sequence(index).number] + message(index).tally;
    }
    [[nodiscard]] COMM_GPU_INLINE uint64_t offset(uint32_t index) const {
        return (uint64_t{lane_.messages[index].piece} * message(index).lanes + context_.index) * message(index).stripe;
    }

    // Says whether the sequence has a piece for this lane to move.
    [[nodiscard]] COMM_GPU_INLINE bool seek(uint32_t index) const {
        MessageCursor& cursor = lane_.messages[index];
        while (cursor.stage == Stage::undecided || cursor.stage == Stage::offered) {
            context_.leads() ? decide(index) : follow(index);
            if (cursor.stage != Stage::direct) break;
            pass_finished(index);
        }
        if (cursor.stage == Stage::staged && lane_.closed) cursor.stage = Stage::done;
        return cursor.stage == Stage::direct;
    }

    // Lane 0 moves a message's first piece even if that is empty.
    COMM_GPU_INLINE void pass_finished(uint32_t index) const {
        const Message& own = message(index);
        if (context_.index < own.lanes && (offset(index) < own.bytes || offset(index) == 0)) return;
        MessageCursor& cursor = lane_.messages[index];
        cursor.piece = 0;
        cursor.stage = ++cursor.message == sequence(index).messages.size ? Stage::done : Stage::undecided;
    }

    COMM_GPU_INLINE void decide(uint32_t index) const {
        const uint32_t number = sequence(index).number;
        const Tally own = tally(index);
        const bool by_host =
            context_.listening && context_.hear(context_.pinned().staged_messages[number]) >= own.count;
        MessageCursor& cursor = lane_.messages[index];
        cursor.stage = is_receiving(number) ? decide_receive(place_of(number), own, by_host, cursor.stage)
                                            : decide_send(place_of(number), own, by_host);
        lane_.awaited[is_receiving(number) ? for_receive : for_send][place_of(number)] = cursor.stage == Stage::offered;
        if (cursor.stage == Stage::direct && context_.lanes > 1)
            Block::write(context_.device.direct[number], own.count);
        if (cursor.stage != Stage::staged) return;
        cursor.verdict = Verdict::of(own.count, true);
        lane_.attentive = lane_.has_news = true;
    }

    [[nodiscard]] COMM_GPU_INLINE Stage decide_send(uint32_t place, Tally own, bool by_host) const {
        const uint64_t ready = Block::read(context_.own_flags().ready[place]);
        if (ready == own.word()) return Stage::direct;
        return by_host || own.has_count_of(ready) ? Stage::staged : Stage::offered;
    }

    // The sender may have gone on to a message through the host, so the host's word counts only if no piece has come.
    [[nodiscard]] COMM_GPU_INLINE Stage decide_receive(uint32_t place, Tally own, bool by_host, Stage stage) const {
        if (stage == Stage::undecided) {
            if (has_host_receives(place)) return Stage::staged;
            Block::write(context_.flags_of(place).ready[context_.setup().place], own.word());
        }
        return channels_.has_piece_from(place) ? Stage::direct : by_host ? Stage::staged : Stage::offered;
    }

    // While an earlier receive is unmatched, the message that this one wants may be in the host's queue already.
    [[nodiscard]] COMM_GPU_INLINE bool has_host_receives(uint32_t place) const {
        if (!context_.before().host_receives && !context_.program.host_receives) return false;
        const uint64_t* const counts = context_.pinned().host_receives;
        return (Block::read(counts[place]) | Block::read(counts[most_places])) != 0;
    }

    // The host closes the messages only after it has heard all of lane 0's verdicts.
    COMM_GPU_INLINE void follow(uint32_t index) const {
        if (Block::read(context_.device.direct[sequence(index).number]) >= tally(index).count) {
            lane_.messages[index].stage = Stage::direct;
        } else if (lane_.closed) {
            lane_.messages[index].stage = Stage::staged;
        }
    }

    COMM_GPU_INLINE void lay_out(uint32_t index) const {
        Batch& batch = context_.shared.batch;
        View* const views = batch.views + 2 * index;
        Batch::Port* const ports = batch.ports + 2 * index;
        ports[0] = ports[1] = {Batch::Port::Kind::none, 0, static_cast<uint16_t>(index)};
        batch.moves[index] = {};
        if (lane_.messages[index].stage != Stage::direct) return;

        const Message& own = message(index);
        const bool receiving = is_receiving(sequence(index).number);
        const uint64_t left = own.bytes - offset(index);
        const auto bytes = static_cast<uint32_t>(left < own.stripe ? left : own.stripe);
        views[receiving ? 1 : 0] = {bytes == 0 ? nullptr : block_.reach(own.buffer + offset(index), bytes), 0, 0};
        ports[receiving ? 0 : 1].kind = receiving ? Batch::Port::Kind::in : Batch::Port::Kind::out;
        ports[receiving ? 0 : 1].place = static_cast<uint8_t>(place_of(sequence(index).number));
        Transfer& transfer = batch.moves[index].transfer;
        transfer.views = views;
        transfer.tile = {1, bytes, bytes};
        transfer.sources = 1;
        transfer.targets = 1;
        batch.moves[index].length = own.bytes;
    }

    const Context<Block>& context_;
    const Block& block_;
    LaneState& lane_;
    Channels<Block> channels_;
    uint32_t count_;
};

}  // namespace comm::gpu::kernel
