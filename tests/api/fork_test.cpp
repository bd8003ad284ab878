// Whatever the parent's other threads are doing, each call of a forked child works or is refused.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <future>
#include <utility>

#include "tests/api/helpers.hpp"

using harness::Process;
using harness::Rank;
using namespace std::chrono_literals;

namespace {

// In a child, where another thread may have held the locks of doctest's assertions.
#define IN_CHILD(condition) ((condition) ? void() : _exit(__LINE__))

// The failing line of a child is its exit status.
void require_in_child(const std::function<void()>& body) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        body();
        _exit(0);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    REQUIRE_MESSAGE(WIFEXITED(status), "the child hung or crashed, with signal ", WTERMSIG(status));
    REQUIRE(WEXITSTATUS(status) == 0);
}

int32_t* allocate(size_t bytes) {
    void* memory = nullptr;
    IN_CHILD(comm_mem_alloc(bytes, COMM_HOST, &memory) == COMM_OK);
    return static_cast<int32_t*>(memory);
}

// The life of a communicator of one rank, which reads `input`.
void use_own_communicator(const int32_t* input) {
    comm_t comm = nullptr;
    int32_t sum = 0;
    IN_CHILD(comm_init(&comm, nullptr) == COMM_OK);
    IN_CHILD(comm_allreduce(input, &sum, 1, COMM_INT32, COMM_SUM, comm, nullptr) == COMM_OK && sum == *input);
    IN_CHILD(comm_destroy(comm) == COMM_OK);
}

std::jthread repeat(std::function<void()> action) {
    return std::jthread([action = std::move(action)](const std::stop_token& token) {
        while (!token.stop_requested()) action();
    });
}

}  // namespace

TEST_CASE("a child uses the pool while its parent's threads allocate, register and make calls") {
    harness::run({1}, [](Rank& self) {
        int32_t* const small = allocate(1000);
        int32_t* const large = allocate(3 << 20);
        std::array<int32_t, 2> registered{};
        *small = 7;
        REQUIRE_OK(comm_mem_register(&registered.front(), 4));
        const std::array threads{repeat([] { IN_CHILD(comm_mem_free(allocate(1000)) == COMM_OK); }), repeat([&] {
                                     IN_CHILD(comm_mem_register(&registered.back(), 4) == COMM_OK);
                                     IN_CHILD(comm_mem_deregister(&registered.back()) == COMM_OK);
                                 }),
                                 repeat([&] { comm_broadcast(small, large, 1, COMM_INT32, 0, self.comm, nullptr); })};
        for (int i = 0; i < 30; ++i) {
            require_in_child([&] {
                int32_t* const own = allocate(1000);
                *own = 8;
                use_own_communicator(small);
                for (int32_t* const buffer : {small, large, own}) IN_CHILD(comm_mem_free(buffer) == COMM_OK);
                IN_CHILD(comm_mem_deregister(&registered.front()) == COMM_OK);
                IN_CHILD(comm_mem_register(&registered.front(), 4) == COMM_OK);
            });
        }
        CHECK(*small == 7);
    });
}

TEST_CASE("a child inits, or is told why not, while its parent makes its first init") {
    for (int delay = 0; delay < 12; ++delay) {
        harness::run_processes({1}, [&](Process&) {
            const int32_t value = 3;
            const std::jthread first([&] { use_own_communicator(&value); });
            std::this_thread::sleep_for(delay * delay * 40us);
            require_in_child([&] {
                comm_t comm = nullptr;
                if (comm_init(&comm, nullptr) == COMM_OK) return use_own_communicator(&value);
                IN_CHILD(std::string_view(comm_last_error()).find("was forked while") != std::string_view::npos);
            });
        });
    }
}

TEST_CASE("a child inherits no open group, and may only free its parent's handles") {
    harness::run({1}, [](Rank& self) {
        const int32_t sent = 5;
        int32_t received = 0;
        comm_persistent_t receive = nullptr;
        comm_request_t request = nullptr;
        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_recv(&received, 1, COMM_INT32, 0, 0, self.comm, nullptr));
        REQUIRE_OK(comm_group_end_persistent(&receive));
        REQUIRE_OK(comm_start(receive, &request));
        const std::jthread waiter([&] { comm_wait(request); });

        REQUIRE_OK(comm_group_start());
        REQUIRE_OK(comm_send(&sent, 1, COMM_INT32, 0, 0, self.comm, nullptr));
        const auto end_group = [](void*) { comm_group_end(nullptr); };  // or a failure would leave the waiter waiting
        std::unique_ptr<void, decltype(end_group)> open(&self, end_group);
        require_in_child([&] {
            use_own_communicator(&sent);
            IN_CHILD(comm_group_end(nullptr) == COMM_ERR_ARGUMENT);
            IN_CHILD(comm_start(receive, nullptr) == COMM_ERR_ARGUMENT);
            IN_CHILD(comm_barrier(self.comm) == COMM_ERR_ARGUMENT);
            IN_CHILD(comm_persistent_free(receive) == COMM_OK);
            IN_CHILD(comm_request_free(request) == COMM_OK);
            IN_CHILD(comm_destroy(self.comm) == COMM_OK);
        });
        open.reset();
        REQUIRE_OK(comm_wait(request));
        CHECK(received == 5);
        REQUIRE_OK(comm_persistent_free(receive));
    });
}

TEST_CASE("the child of a callback runs none of its parent's other callbacks") {
    harness::run({1}, [](Rank& self) {
        struct Context {
            std::promise<void> second_is_due;
            std::promise<int> status;
            std::atomic<bool> second_ran{false};
        } context;
        const comm_callback_t first = [](void* pointer, comm_status_t) {
            auto& [second_is_due, status, second_ran] = *static_cast<Context*>(pointer);
            const std::future<void> due = second_is_due.get_future();
            sleep_until([&] { return due.wait_for(0s) == std::future_status::ready; });
            const pid_t child = fork();
            if (child == 0) {
                alarm(60);
                const int32_t value = 1;
                use_own_communicator(&value);
                std::this_thread::sleep_for(50ms);
                _exit(second_ran ? 1 : 0);
            }
            int result = -1;
            waitpid(child, &result, 0);
            status.set_value(result);
        };
        const comm_callback_t second = [](void* pointer, comm_status_t) {
            static_cast<Context*>(pointer)->second_ran = true;
        };
        for (const comm_callback_t callback : {first, second}) {
            comm_request_t request = nullptr;
            REQUIRE_OK(comm_group_start());
            REQUIRE_OK(comm_recv(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr));
            REQUIRE_OK(comm_group_end(&request));
            REQUIRE_OK(comm_request_on_done(request, callback, &context));
            REQUIRE_OK(comm_send(nullptr, 0, COMM_INT32, 0, 0, self.comm, nullptr));
            finish(request);
        }
        REQUIRE_OK(comm_barrier(self.comm));  // the driver has posted the second callback by now
        std::future<int> status = context.status.get_future();
        context.second_is_due.set_value();
        CHECK(status.get() == 0);
        REQUIRE_OK(comm_destroy(std::exchange(self.comm, nullptr)));
        CHECK(context.second_ran);
    });
}
