#include "tools/perf/bench.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

namespace comm::perf {
namespace {

using Clock = std::chrono::steady_clock;

double microseconds(Clock::duration duration) { return std::chrono::duration<double, std::micro>(duration).count(); }

double choose_time(Average average, const std::vector<double>& times) {
    switch (average) {
    case Average::first_rank: return times.front();
    case Average::fastest: return std::ranges::min(times);
    case Average::slowest: return std::ranges::max(times);
    default: return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
    }
}

// The least time that this share of the calls did not exceed.
double percentile(const std::vector<double>& sorted, size_t percent) {
    return sorted[(sorted.size() * percent + 99) / 100 - 1];
}

}  // namespace

Bench::Bench(const tools::Job& job, const Options& options, const tools::Gpu* gpu)
    : job_(job),
      options_(options),
      gpu_(gpu),
      send_(options.memory, options.max_bytes, gpu),
      receive_(options.memory, options.max_bytes, gpu) {
    if (options.against_nccl) nccl_.emplace(job);
}

Bench::Trial Bench::set_up(const Case& row, const Layout& layout, Placement placement) const {
    const auto part = [&](const Buffer& buffer, size_t first, size_t count) {
        return buffer.part(first * row.type->bytes, count * row.type->bytes);
    };
    const bool in_place = placement == Placement::in_place;
    const auto input = in_place ? part(receive_, layout.input_in_place, layout.input) : part(send_, 0, layout.input);
    const auto output = part(receive_, in_place ? layout.output_in_place : 0, layout.output);
    const comm_op_t op = row.operation != nullptr ? row.operation->op : COMM_SUM;
    void* const stream = gpu_ != nullptr ? gpu_->stream() : nullptr;
    const Call call{input.address, output.address, layout, row.type->dtype, op, row.root, job_.comm(), stream};
    return {row, placement, input, output, call};
}

void Bench::prepare(const Trial& trial, const Check& check) const {
    check.prepare(trial.input.bytes, trial.output.bytes);
    if (gpu_ == nullptr) return;
    for (const Buffer::Part& part : {trial.input, trial.output}) gpu_->upload(part.address, part.bytes);
}

// Waits for the calls on the stream. It polls, since NCCL would not release the stream if a rank were lost.
void Bench::finish() const {
    if (gpu_ == nullptr) return;
    for (; !gpu_->idle(); std::this_thread::yield()) {
        tools::check(comm_async_error(job_.comm()));
        if (nccl_) nccl_->check_health();
    }
    tools::check(comm_async_error(job_.comm()));
}

void Bench::rehearse(const Case& row) {
    const Layout layout = options_.collective->lay_out(row);
    const Trial trial = set_up(row, layout, Placement::out_of_place);
    std::ranges::fill(trial.input.bytes, std::byte{0});
    run(trial);
    finish();
}

// Returns the mean time of a call. The clock is read between calls only if `each` has room for their times.
double Bench::time_calls(const Trial& trial, const auto& call, std::vector<double>& each) const {
    // Real numbers, on pages that exist, whether or not the results are checked.
    prepare(trial, Check(trial.row, trial.call.layout, 0));
    for (int warmup = 0; warmup < options_.warmups; ++warmup) call();
    finish();
    tools::check(comm_barrier(job_.comm()));

    const Clock::time_point start = Clock::now();
    Clock::time_point previous = start;
    for (size_t index = 0; index < static_cast<size_t>(options_.iterations); ++index) {
        call();
        if (each.empty()) continue;
        finish();
        const Clock::time_point now = Clock::now();
        each[index] = microseconds(now - previous);
        previous = now;
    }
    finish();
    return microseconds(Clock::now() - start) / options_.iterations;
}

uint64_t Bench::check_calls(const Trial& trial) {
    uint64_t wrong = 0;
    for (int call = 0; call < options_.checks; ++call) {
        const Check check(trial.row, trial.call.layout, ++next_seed_);
        prepare(trial, check);
        run(trial);
        finish();
        if (gpu_ != nullptr) {
            for (const Buffer::Part& part : {trial.input, trial.output}) gpu_->download(part.bytes, part.address);
        }
        wrong += check.wrong_outputs(trial.output.bytes);
        if (trial.placement == Placement::out_of_place) wrong += check.changed_inputs(trial.input.bytes);
    }
    saw_wrong_result_ |= wrong > 0;
    const std::vector<uint64_t> all = job_.gather(wrong);
    return std::accumulate(all.begin(), all.end(), uint64_t{0});
}

Measurement Bench::measure(const Trial& trial, std::string& algorithm) {
    std::vector<double> each(options_.percentiles ? static_cast<size_t>(options_.iterations) : 0);
    const double own_time = time_calls(trial, [&] { run(trial); }, each);
    const char* const ran = options_.collective->has_algorithm ? comm_get_algorithm(job_.comm()) : nullptr;
    algorithm = ran != nullptr && *ran != '\0' ? ran : "none";

    Measurement result;
    result.time = choose_time(options_.average, job_.gather(own_time));
    const auto bytes = static_cast<double>(trial.call.layout.size * trial.row.type->bytes);
    result.algorithm_bandwidth = result.time > 0 ? bytes / result.time / 1e3 : 0;
    result.bus_bandwidth = result.algorithm_bandwidth * options_.collective->bus_factor(job_.size());
    if (options_.percentiles) {
        // A call took as long as it did on its slowest rank.
        tools::check(
            comm_allreduce(each.data(), each.data(), each.size(), COMM_FLOAT64, COMM_MAX, job_.comm(), nullptr));
        std::ranges::sort(each);
        result.p50 = percentile(each, 50);
        result.p99 = percentile(each, 99);
    }
    if (options_.checks > 0 && options_.collective->moves_data) result.wrong = check_calls(trial);
    if (const auto rivals = nccl_ ? nccl_->bind(*options_.collective, trial.call) : nullptr) {
        result.nccl_time = choose_time(options_.average, job_.gather(time_calls(trial, rivals, each)));
    }
    return result;
}

Row Bench::measure(const Case& row) {
    const Collective& collective = *options_.collective;
    const Layout layout = collective.lay_out(row);
    Row result;
    result.size = layout.size * row.type->bytes;
    result.count = layout.count;
    result.type = collective.moves_data ? row.type->name : "none";
    result.operation = row.operation != nullptr ? row.operation->name : "none";
    result.root = row.root;
    result.out_of_place = measure(set_up(row, layout, Placement::out_of_place), result.algorithm);
    if (collective.in_place) result.in_place = measure(set_up(row, layout, Placement::in_place), result.algorithm);
    return result;
}

}  // namespace comm::perf
