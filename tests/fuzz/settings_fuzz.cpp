// Settings, and the variables of launchers.
#include <sstream>

#include "bootstrap/launcher.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace comm {
namespace {

// Gives the text to one member of the config, all of which but the first two are texts.
void setting(size_t index, const std::string& text) {
    comm_config_t config = COMM_CONFIG_INIT;
    const size_t offset = offsetof(comm_config_t, transports) + index * sizeof(const char*);
    copy_bytes(mutable_bytes_of(config).subspan(offset), bytes_of(reinterpret_cast<uintptr_t>(text.c_str())));

    const Settings settings = derive_settings({}, &config);
    expect(settings.timeout > Duration::zero() && settings.timeout <= forever);
    expect(!settings.transports.empty() && settings.transports.size() <= 6);
    expect(settings.port_range.first <= settings.port_range.last);
    expect(settings.socket_streams.value_or(1) >= 1 && settings.socket_streams.value_or(1) <= 16);
    expect(settings.ib_sl >= 0 && settings.ib_sl <= 15 && settings.ib_tc >= 0 && settings.ib_tc <= 255);
    expect(!settings.root || (!settings.root->host.empty() && settings.root->port != 0));
}

// Each line is a variable, whose name its first byte chooses.
void launcher(const std::string& text) {
    constexpr std::array names{"RANK",
                               "WORLD_SIZE",
                               "MASTER_ADDR",
                               "MASTER_PORT",
                               "TORCHELASTIC_RUN_ID",
                               "OMPI_COMM_WORLD_RANK",
                               "OMPI_COMM_WORLD_SIZE",
                               "OMPI_COMM_WORLD_LOCAL_SIZE",
                               "PMI_RANK",
                               "PMI_SIZE",
                               "MPI_LOCALNRANKS",
                               "SLURM_PROCID",
                               "SLURM_STEP_NUM_TASKS",
                               "SLURM_STEP_TASKS_PER_NODE",
                               "SLURM_STEP_NODELIST"};
    std::vector<bootstrap::Environment> ancestry(1);
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
        if (line.empty()) {
            ancestry.emplace_back();
        } else {
            const char* const name = names[static_cast<unsigned char>(line.front()) % names.size()];
            ancestry.back().entries.push_back(fmt::format("{}={}", name, line.substr(1)));
        }
    }
    const bootstrap::LaunchInfo launch = bootstrap::read_launch_info(ancestry, {});
    expect(launch.rank >= 0 && launch.rank < launch.size && launch.size <= COMM_MAX_RANKS);
    expect(launch.size == 1 || (!launch.root.names.empty() && !launch.root.ports.empty()));
}

}  // namespace

void fuzz(Bytes input) {
    Reader reader(input);
    const size_t choice = reader.get<uint8_t>();
    const std::string text(as_text(reader.rest()));
    if (choice < setting_names().size()) return setting(choice, text);
    launcher(text);
}

}  // namespace comm
