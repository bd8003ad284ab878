#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <thread>

namespace comm {

uint64_t random_number();

std::string host_name();
// Equal for the processes that share a kernel.
uint64_t machine_identity();

// Of a file such as those of /proc and /sys, or nothing if it cannot be read.
std::string first_line(const std::string& path);

// Starts a thread that receives none of the process's signals.
std::thread start_thread(const char* name, std::function<void()> body);

// Whether the process is known to have just one thread besides those of `start_thread`.
bool program_has_one_thread();

}  // namespace comm
