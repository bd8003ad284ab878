#include "tools/perf/bench.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>
#include <utility>

#include "tools/perf/examples.hpp"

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

size_t buffer_bytes(const Options& options) { return options.max_bytes + options.offset * sizeof(uint64_t); }

}  // namespace

double percentile(const std::vector<double>& sorted, size_t percent) {
    return sorted[(sorted.size() * percent + 99) / 100 - 1];
}

Bench::Bench(const tools::Job& job, const tools::Job& group, const Options& options, const tools::Gpu* gpu)
    : job_(job),
      group_(group),
      options_(options),
      gpu_(gpu),
      send_(options.memory, buffer_bytes(options), gpu),
      receive_(options.memory, buffer_bytes(options), gpu) {
    if (options.registered) {
        send_.register_memory();
        receive_.register_memory();
    }
    if (options.against_nccl) nccl_.emplace(group);
    if (options.timeout > 0) {
        for (const tools::Job* each : {&job, &group}) tools::check(comm_set_timeout(each->comm(), options.timeout));
    }
    // An allocation can wait for a kernel of the same process, which would be waiting for this rank.
    if (options.ranks_per_process() > 1) tools::check(comm_barrier(job.comm()));
}

Bench::Trial Bench::set_up(const Case& row, const Layout& layout, Placement placement) const {
    const auto part = [&](const Buffer& buffer, size_t first, size_t count) {
        return buffer.part((options_.offset + first) * row.type->bytes, count * row.type->bytes);
    };
    const bool in_place = placement == Placement::in_place;
    const auto input = in_place ? part(receive_, layout.input_in_place, layout.input) : part(send_, 0, layout.input);
    const auto output = part(receive_, in_place ? layout.output_in_place : 0, layout.output);
    const comm_op_t op = row.operation != nullptr ? row.operation->op : COMM_SUM;
    void* const stream = gpu_ != nullptr ? gpu_->stream() : nullptr;
    std::optional<uint64_t> weight;
    if (row.operation != nullptr && row.operation->weighted) weight = weight_of(*row.type, row.rank);
    const Call call{input.address, output.address, layout, row.type->dtype, op,
                    row.root,      group_.comm(),  stream, weight};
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
        tools::check(comm_async_error(group_.comm()));
        if (nccl_) nccl_->check_health();
    }
    tools::check(comm_async_error(group_.comm()));
}

void Bench::rehearse(const Case& row) {
    const Layout layout = options_.collective->lay_out(row);
    const Trial trial = set_up(row, layout, Placement::out_of_place);
    std::ranges::fill(trial.input.bytes, std::byte{0});
    run(trial);
    finish();
}

void Bench::run_group(const Trial& trial) const {
    comm_status_t status = comm_group_start();
    tools::check(status);
    for (int call = 0; call < options_.aggregated && status == COMM_OK; ++call) {
        status = options_.collective->call(trial.call);
    }
    const comm_status_t ended = comm_group_end(nullptr);
    tools::check(status == COMM_OK ? ended : status);
}

// The clock is read between iterations only if a flag asks for it.
Bench::Times Bench::time_stream(const auto& iteration) const {
    Times times;
    times.each.resize(options_.percentiles || options_.spread ? static_cast<size_t>(options_.iterations) : 0);
    const bool waits = !times.each.empty() || options_.blocking != Blocking::none;
    tools::check(comm_barrier(job_.comm()));

    Clock::time_point start = Clock::now();
    Clock::time_point previous = start;
    for (size_t index = 0; index < static_cast<size_t>(options_.iterations); ++index) {
        iteration();
        if (!waits) continue;
        finish();
        if (options_.blocking == Blocking::wait_and_barrier) tools::check(comm_barrier(job_.comm()));
        const Clock::time_point now = Clock::now();
        if (!times.each.empty()) times.each[index] = microseconds(now - previous) / options_.aggregated;
        previous = now;
        if (options_.blocking != Blocking::wait_and_untimed_barrier) continue;
        tools::check(comm_barrier(job_.comm()));
        previous = Clock::now();
        start += previous - now;
    }
    const double calls = static_cast<double>(options_.iterations) * options_.aggregated;
    if (options_.cpu_time) times.queueing = microseconds(Clock::now() - start) / calls;
    finish();
    times.mean = microseconds(Clock::now() - start) / calls;
    return times;
}

Bench::Times Bench::time_graph(const std::function<void()>& iteration) const {
    const tools::Gpu::Graph graph = gpu_->capture([&] {
        for (int index = 0; index < options_.iterations; ++index) iteration();
    });
    const double calls = static_cast<double>(options_.iterations) * options_.aggregated * options_.graph_launches;
    tools::check(comm_barrier(job_.comm()));

    Times times;
    const Clock::time_point start = Clock::now();
    for (int launch = 0; launch < options_.graph_launches; ++launch) gpu_->launch(graph);
    times.queueing = microseconds(Clock::now() - start) / calls;
    finish();
    times.mean = microseconds(Clock::now() - start) / calls;
    return times;
}

Bench::Times Bench::time_calls(const Trial& trial, const auto& iteration) const {
    // Real numbers, on pages that exist, whether or not the results are checked.
    prepare(trial, Check(trial.row, trial.call.layout, 0));
    for (int warmup = 0; warmup < options_.warmups; ++warmup) iteration();
    finish();
    return options_.graph_launches > 0 ? time_graph(iteration) : time_stream(iteration);
}

std::vector<std::vector<double>> Bench::gather_by_process(const std::vector<double>& each) const {
    const size_t ranks = job_.rank() == 0 ? static_cast<size_t>(job_.size()) : 0;
    const auto per_process = static_cast<size_t>(options_.ranks_per_process());
    std::vector<double> all(ranks * each.size());
    tools::check(comm_gather(each.data(), all.data(), each.size(), COMM_FLOAT64, 0, job_.comm(), nullptr));
    std::vector<std::vector<double>> slowest(ranks / per_process, std::vector<double>(each.size()));
    for (size_t index = 0; index < all.size(); ++index) {
        double& time = slowest[index / each.size() / per_process][index % each.size()];
        time = std::max(time, all[index]);
    }
    return slowest;
}

uint64_t Bench::check_calls(const Trial& trial) {
    uint64_t wrong = 0;
    for (int call = 0; call < options_.checks; ++call) {
        const Check check(trial.row, trial.call.layout, ++next_seed_);
        prepare(trial, check);
        if (options_.graph_launches > 0) {
            const tools::Gpu::Graph graph = gpu_->capture([&] { run(trial); });
            gpu_->launch(graph);
            finish();
        } else {
            run(trial);
            finish();
        }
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
    Times own =
        options_.aggregated > 1 ? time_calls(trial, [&] { run_group(trial); }) : time_calls(trial, [&] { run(trial); });
    const char* const ran = options_.collective->has_algorithm ? comm_get_algorithm(group_.comm()) : nullptr;
    algorithm = ran != nullptr && *ran != '\0' ? ran : "none";

    Measurement result;
    result.time = choose_time(options_.average, job_.gather(own.mean));
    result.cpu_time = own.queueing;
    const Layout& layout = trial.call.layout;
    const size_t moved = layout.size - (options_.collective->hypercube ? layout.count : 0);
    const auto bytes = static_cast<double>(moved * trial.row.type->bytes);
    result.algorithm_bandwidth = result.time > 0 ? bytes / result.time / 1e3 : 0;
    result.bus_bandwidth = result.algorithm_bandwidth * options_.collective->bus_factor(group_.size());
    if (std::vector<double>& each = own.each; !each.empty()) {
        if (options_.spread && !options_.output_file.empty()) result.each_by_process = gather_by_process(each);
        // A call took as long as it did on its slowest rank.
        tools::check(
            comm_allreduce(each.data(), each.data(), each.size(), COMM_FLOAT64, COMM_MAX, job_.comm(), nullptr));
        result.each = each;
        std::ranges::sort(each);
        result.p50 = percentile(each, 50);
        result.p99 = percentile(each, 99);
    }
    if (options_.checks > 0 && options_.collective->moves_data) result.wrong = check_calls(trial);
    if (const auto rivals = nccl_ ? nccl_->bind(*options_.collective, trial.call) : nullptr) {
        result.nccl_time = choose_time(options_.average, job_.gather(time_calls(trial, rivals).mean));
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
    if (collective.in_place) {
        result.in_place = measure(set_up(row, layout, Placement::in_place), result.algorithm);
    } else if (options_.nccl_tests && options_.format == Format::table) {
        // Scripts expect times in those columns, where nccl-tests makes a call whose result it cannot check.
        result.in_place = measure(set_up(row, layout, Placement::out_of_place), result.algorithm);
        if (const std::optional<uint64_t> wrong = std::exchange(result.in_place->wrong, {}))
            *result.out_of_place.wrong += *wrong;
    }
    return result;
}

}  // namespace comm::perf
