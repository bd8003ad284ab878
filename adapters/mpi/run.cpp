// comm-run: prepares the environment in which an unchanged program uses libcomm, and then becomes that program.
#include <comm/comm.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

// NOLINTBEGIN(concurrency-mt-unsafe): it has one thread
namespace {

namespace fs = std::filesystem;

constexpr const char* usage = R"(Usage: comm-run PROGRAM [ARGUMENT...]

Runs an unchanged program on libcomm. The collectives of Open MPI, MPICH and Intel MPI go to libcomm, and so do
PyTorch's process groups that would use Gloo. This holds for the processes that the program starts, too.

  mpirun -np 8 comm-run lmp -in melt.in
  comm-run torchrun --nproc-per-node 8 train.py

With COMM_DEBUG=info, each MPI rank ends by listing the calls that libcomm took and those that it passed on.
)";

// As env(1) and shells have them.
constexpr int own_failure = 125;
constexpr int cannot_execute = 126;
constexpr int not_found = 127;

std::string variable(const char* name) {
    const char* const value = std::getenv(name);
    return value == nullptr ? "" : value;
}

void set(const char* name, const std::string& value) {
    if (setenv(name, value.c_str(), 1) != 0) throw std::system_error(errno, std::generic_category(), name);
}

void set_default(const char* name, const char* value) {
    if (variable(name).empty()) set(name, value);
}

// At the end, so that a profiler in the user's LD_PRELOAD sees each call before libcomm does.
void append(const char* name, const std::string& entry) {
    const std::string list = variable(name);
    if ((":" + list + ":").find(":" + entry + ":") != std::string::npos) return;
    set(name, list.empty() ? entry : list + ":" + entry);
}

// It lies beside comm-run in a build folder or a Python package, and under the libraries once installed.
fs::path find_preload() {
    const fs::path home = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = (home / COMM_INSTALLED_PRELOADS).lexically_normal();
    for (const fs::path& folder : {home, installed}) {
        if (fs::exists(folder / COMM_PRELOAD)) return folder / COMM_PRELOAD;
    }
    throw std::runtime_error(COMM_PRELOAD " is in neither " + home.string() + " nor " + installed.string());
}

// The loader splits LD_PRELOAD at spaces and colons, and LD_LIBRARY_PATH at colons and semicolons.
void preload(const fs::path& library) {
    const std::string folder = library.parent_path();
    if (folder.find_first_of(" :") == std::string::npos) return append("LD_PRELOAD", library);
    if (folder.find_first_of(":;") != std::string::npos) {
        throw std::runtime_error("the loader cannot preload from " + folder + ": move it to a path without : or ;");
    }
    append("LD_LIBRARY_PATH", folder);
    append("LD_PRELOAD", library.filename());
}

int run(char** words) {
    const std::string_view first = words[0] == nullptr ? "" : words[0];
    if (first == "--help" || first == "-h") return std::fputs(usage, stdout) < 0 ? own_failure : 0;
    if (first == "--version") {
        std::printf("comm-run %d.%d.%d\n", COMM_VERSION_MAJOR, COMM_VERSION_MINOR, COMM_VERSION_PATCH);
        return 0;
    }
    if (first == "--") {
        ++words;
    } else if (first.starts_with('-')) {
        throw std::runtime_error(std::string(first) + " is no option: the program comes first (see --help)");
    }
    if (words[0] == nullptr) throw std::runtime_error("give a program to run (see --help)");

    preload(find_preload());
    set_default("COMM_TORCH_DEFAULT", "1");
    set_default("DDP_DISABLE_COMM_MEM", "0");  // DDP then allocates its buckets from the backend
    execvp(words[0], words);
    const int cause = errno;
    std::fprintf(stderr, "comm-run: cannot run %s: %s\n", words[0], std::generic_category().message(cause).c_str());
    return cause == ENOENT ? not_found : cannot_execute;
}

}  // namespace
// NOLINTEND(concurrency-mt-unsafe)

int main(int /*count*/, char** words) {
    try {
        return run(words + 1);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "comm-run: %s\n", error.what());
        return own_failure;
    }
}
