#include "lib/base/settings.hpp"

#include <doctest/doctest.h>

#include <cstdlib>
#include <fstream>
#include <internal/spelling.hpp>
#include <map>

#include "lib/base/error.hpp"
#include "lib/base/parse.hpp"

using namespace comm;
using namespace std::chrono_literals;
using Names = std::vector<std::string>;

namespace {

// The only setting in the environment while it lives.
class Variable {
public:
    Variable(const char* name, const char* value) : name_(name) {
        for (const auto other : setting_names()) unsetenv(std::string(other).c_str());
        setenv(name, value, 1);
    }
    ~Variable() { unsetenv(name_); }

private:
    const char* name_;
};

Settings with(const char* name, const char* value, const comm_config_t* config = nullptr) {
    const Variable variable(name, value);
    return read_settings(config);
}

std::string refusal(const char* name, const char* value, const comm_config_t* config = nullptr) {
    try {
        with(name, value, config);
    } catch (const Error& error) {
        CHECK(error.status() == COMM_ERR_ARGUMENT);
        return error.what();
    }
    return "accepted";
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("times are read with their units") {
    const std::map<std::string, Duration> times{
        {"30", 30s},         {"500ms", 500ms}, {"1.5 s", 1500ms}, {" 10MIN\r\n", 10min}, {"2h", 2h},
        {"\"45 sec\"", 45s}, {"'1d'", 24h},    {".5", 500ms},     {"1e3", 1000s},        {"None", forever},
        {"1e300h", forever}, {"", 10min},      {"  ", 10min},     {"\"\"", 10min}};
    for (const auto& time : times) {
        CAPTURE(time.first);
        CHECK(with("COMM_TIMEOUT", time.first.c_str()).timeout == time.second);
    }
}

TEST_CASE("values are read as people type them") {
    CHECK(with("COMM_TRANSPORTS", " TCP , Shm,").transports == Names{"tcp", "shm"});
    CHECK(with("COMM_TRANSPORTS", "'./My Net',libUcx.so").transports == Names{"./My Net", "libUcx.so"});
    CHECK(with("COMM_TRANSPORTS", "\"shm\",\"tcp\"").transports == Names{"shm", "tcp"});
    for (const char* yes : {"1", "TRUE", "Yes", "on"}) CHECK(with("COMM_REPRODUCIBLE", yes).reproducible);
    for (const char* no : {"0", "False", "NO", "off"}) CHECK_FALSE(with("COMM_REPRODUCIBLE", no).reproducible);
    CHECK(with("COMM_ROOT", "[::1]:29500").root->host == "::1");
    CHECK(with("COMM_ROOT", "tcp://Node01:29500").root->host == "Node01");
    CHECK(with("COMM_ROOT", "10.0.0.1 : 65535").root->port == 65535);
    CHECK(with("COMM_PORT_RANGE", "50000 - 50100").port_range.first == 50000);
    CHECK(with("COMM_PORT_RANGE", "50000:50100").port_range.last == 50100);
    CHECK(with("COMM_PORT_RANGE", "50000").port_range.last == 50000);
    CHECK(with("COMM_DEVICE_TIERS", "GPUDirect, staged").device_tiers.gpudirect);
    CHECK(!with("COMM_DEVICE_TIERS", "GPUDirect, staged").device_tiers.ipc);
    CHECK(with("COMM_PORT_RANGE", "Any").port_range.first == 0);
    CHECK(with("COMM_IB_PKEY", "0XFFff").ib_pkey == 0xffff);
    CHECK(with("COMM_IB_PKEY", "Index: 0").ib_pkey_index == 0);
    CHECK(with("COMM_IB_TC", "010").ib_tc == 10);
    CHECK(with("COMM_IB_SL", "15").ib_sl == 15);
    CHECK(with("COMM_IB_TIMEOUT", "+22").ib_timeout == 22);
    CHECK(with("COMM_IB_GID_INDEX", "3").ib_gid_index == 3);
    CHECK_FALSE(with("COMM_IB_GID_INDEX", "AUTO").ib_gid_index.has_value());
    CHECK(with("COMM_IB_RELAXED_ORDERING", "0").ib_relaxed_ordering == false);
    CHECK(with("COMM_IB_RETRY_COUNT", "0").ib_retry_count == 0);
    CHECK(with("COMM_IB_QPS_PER_RAIL", " 8").ib_qps_per_rail == 8);
    CHECK(with("COMM_IB_REGISTER", "On").ib_register == true);
    CHECK_FALSE(with("COMM_IB_REGISTER", "auto").ib_register.has_value());
    CHECK(with("COMM_GPUDIRECT_LEVEL", "PHB").gpudirect_level == PciDistance::phb);
    CHECK(with("COMM_GPUDIRECT_LEVEL", "0").gpudirect_level == PciDistance::loc);
    CHECK(with("COMM_GPUDIRECT_LEVEL", "5").gpudirect_level == PciDistance::sys);
    CHECK(with("COMM_DEBUG", "INFO").debug == LogLevel::info);
    CHECK(with("COMM_ALGORITHM", " Ring ").algorithm == "ring");
    CHECK(with("COMM_TRACE", "\"/tmp/My Trace\"").trace == "/tmp/My Trace");
    CHECK(with("COMM_JOB_ID", " Run 7 ").job_id == "Run 7");
    CHECK(with("COMM_HOST_ID", "A").host_id == "A");
}

TEST_CASE("a bad value is refused with the setting, the value and what is allowed") {
    const std::map<std::string, Names> bad{
        {"COMM_TIMEOUT", {"0", "-1", "soon", "10 parsecs", "nan", "1,5", "1h30m", "s", "1us", "1e999"}},
        {"COMM_TRANSPORTS", {"udp", ",", "tcp,TCP", "shm tcp", "a.so,b.so,c.so,d.so,e.so,f.so,g.so"}},
        {"COMM_ROOT", {"node01", "node01:", ":29500", "::1:29500", "[::1]", "a:0", "a:65536", "a:b", "[]:1"}},
        {"COMM_DEVICE_TIERS", {"nvlink", "ipc;staged", ","}},
        {"COMM_PORT_RANGE", {"2-1", "1-65536", "-5", "5-", "0-9", "1,2"}},
        {"COMM_SOCKET_IFNAME", {"^", "=,", "eth0,^lo", "eth*", "eth0 eth1"}},
        {"COMM_IB_HCA", {"mlx5_0:0", ":1", "mlx5_0:1:a", "mlx5_0:1:0:0:0"}},
        {"COMM_IB_PKEY", {"0", "0x8000", "0x10000", "ffff", "index:", "index:-1"}},
        {"COMM_IB_GID_INDEX", {"-1", "256", "3.0"}},
        {"COMM_IB_TC", {"256", "99999999999999999999", "0x"}},
        {"COMM_IB_SL", {"16"}},
        {"COMM_IB_TIMEOUT", {"32", "18s"}},
        {"COMM_IB_RELAXED_ORDERING", {"2"}},
        {"COMM_IB_RETRY_COUNT", {"8", "-1"}},
        {"COMM_IB_QPS_PER_RAIL", {"0", "9"}},
        {"COMM_IB_REGISTER", {"sometimes"}},
        {"COMM_IB_ADDRESS_RANGE", {"10.1/16", "10.0.0.0/33", "10.0.0.0/", "/8", "fd00::/129", "eth0", "::/0,::/1"}},
        {"COMM_GPUDIRECT_LEVEL", {"near", "-1", "true"}},
        {"COMM_REPRODUCIBLE", {"maybe"}},
        {"COMM_DEBUG", {"loud"}}};
    for (const auto& [name, values] : bad) {
        for (const std::string& value : values) {
            const std::string message = refusal(name.c_str(), value.c_str());
            CHECK_MESSAGE(message.starts_with(name + " is '" + value + "': "), name, "=", value, ": ", message);
        }
    }
    CHECK(refusal("COMM_IB_SL", "16") == "COMM_IB_SL is '16': give a whole number from 0 to 15");
    CHECK(has(refusal("COMM_DEBUG", "a\nb"), "'a\\x0ab'"));
}

TEST_CASE("an address range holds the addresses of its prefix and family") {
    const auto holds = [](const char* range, const char* address) {
        return with("COMM_IB_ADDRESS_RANGE", range).ib_address_range->contains(parse_address_range(address).base);
    };
    CHECK(holds("10.1.0.0/17", "10.1.127.255"));
    CHECK_FALSE(holds("10.1.0.0/17", "10.1.128.0"));
    CHECK(holds("10.1.2.3 / 16", "::ffff:10.1.9.9"));
    CHECK(holds("10.1.2.3", "10.1.2.3"));
    CHECK_FALSE(holds("10.1.2.3", "10.1.2.2"));
    CHECK_FALSE(holds("0.0.0.0/0", "fd00::1"));
    CHECK(holds("FD00:1::/32", "fd00:1:2::3"));
    CHECK_FALSE(holds("fd00:1::/32", "fd00:2::3"));
}

TEST_CASE("name lists follow NCCL's syntax") {
    const auto list = [](const char* text) { return with("COMM_IB_HCA", text).ib_hca; };
    CHECK(list("").takes("anything"));
    CHECK(list("eth, ib").takes("ib0"));
    CHECK_FALSE(list("eth,ib").takes("veth0"));
    CHECK(list("=mlx5_1").takes("mlx5_1", 2));
    CHECK_FALSE(list("=mlx5_1").takes("mlx5_10"));
    CHECK_FALSE(list("^docker,^lo").takes("lo0"));
    CHECK(list("^=lo").takes("lo0"));
    CHECK(list("mlx5_0:1").takes("mlx5_0"));
    CHECK_FALSE(list("mlx5_0:1").takes("mlx5_0", 2));
    CHECK(list("=mlx5_0:1:0:0,mlx5_1::0:1").takes("mlx5_1", 2));
    CHECK_FALSE(list("=mlx5_0:1:0:0,mlx5_1::0:1").takes("mlx5_0", 2));
    CHECK(list("^mlx5_0:1").takes("mlx5_0"));
    CHECK(list("^mlx5_0:1").takes("mlx5_0", 2));
    CHECK_FALSE(list("^mlx5_0:1").takes("mlx5_0", 1));
    CHECK_FALSE(with("COMM_SOCKET_IFNAME", "=eth0:1").socket_ifname.takes("eth0"));
}

TEST_CASE("the config wins over the environment, and a derived communicator ignores the environment") {
    comm_config_t config = COMM_CONFIG_INIT;
    config.timeout = "5";
    config.device = 3;
    const Settings parent = with("COMM_TIMEOUT", "not even read", &config);
    CHECK(parent.timeout == 5s);

    const Variable variable("COMM_TIMEOUT", "9");
    comm_config_t changes = COMM_CONFIG_INIT;
    changes.debug = "trace";
    const Settings part = derive_settings(parent, &changes);
    CHECK(part.timeout == 5s);
    CHECK(part.device == 3);
    CHECK(part.debug == LogLevel::trace);
}

TEST_CASE("each member of the config is the setting of its name") {
    std::ifstream header(SOURCE_ROOT "/include/comm/comm.h");
    size_t member = 0;
    for (std::string line; std::getline(header, line);) {
        if (!line.starts_with("    const char* ")) continue;
        const std::string name = line.substr(line.find("COMM_"), line.rfind(" */") - line.find("COMM_"));
        CHECK(has(line, lower_case(name.substr(5)) + ";"));
        CHECK(setting_names().at(member++) == name);
    }
    CHECK(member == setting_names().size());

    comm_config_t config = COMM_CONFIG_INIT;
    config.ib_sl = "99";
    CHECK(refusal("COMM_IB_SL", "", &config).starts_with("COMM_IB_SL (in the config) is '99'"));
}

TEST_CASE("the configs of older and newer programs are understood") {
    struct {
        comm_config_t known = COMM_CONFIG_INIT;
        const char* future = nullptr;
    } config;
    config.known.transports = "tcp";
    config.known.timeout = "beyond an old program's structure";
    config.known.size = offsetof(comm_config_t, timeout);
    CHECK(with("COMM_TIMEOUT", "7", &config.known).timeout == 7s);
    CHECK(with("COMM_TIMEOUT", "7", &config.known).transports == Names{"tcp"});

    config.known.timeout = nullptr;
    config.known.size = sizeof config;
    CHECK(refusal("COMM_DEBUG", "", &config.known) == "accepted");
    config.future = "set";
    CHECK(has(refusal("COMM_DEBUG", "", &config.known), "use a newer library"));

    for (const size_t size : {size_t{0}, size_t{8}, size_t{21}, size_t{1} << 40}) {
        config.known.size = size;
        CHECK(has(refusal("COMM_DEBUG", "", &config.known), "COMM_CONFIG_INIT"));
    }
    config.known.size = sizeof config.known;
    config.known.device = -3;
    CHECK(has(refusal("COMM_DEBUG", "", &config.known), "device is -3"));
}

TEST_CASE("a rank with a bad setting still knows where to meet") {
    const Variable variable("COMM_TRANSPORTS", "pigeon");
    comm_config_t config = COMM_CONFIG_INIT;
    config.root = "node01:5";
    CHECK(read_bootstrap_settings(&config).root->port == 5);
    config.root = "node01";
    CHECK_THROWS_AS(read_bootstrap_settings(&config), Error);
}

TEST_CASE("a slip in a name is traced to the setting that was meant") {
    const std::vector<std::string_view> known = setting_names();
    const std::map<std::string, std::string> slips{{"COMM_TIMOUT", "COMM_TIMEOUT"},
                                                   {"COMM_TIMEOUT_SECONDS", "COMM_TIMEOUT"},
                                                   {"COMM_IFNAME", "COMM_SOCKET_IFNAME"},
                                                   {"COMM_TRANSPORT", "COMM_TRANSPORTS"},
                                                   {"comm_debug", "COMM_DEBUG"},
                                                   {"LIBCOMM_ROOT", "COMM_ROOT"},
                                                   {"COM_TIMEOUT", "COMM_TIMEOUT"},
                                                   {"COMMTIMEOUT", "COMM_TIMEOUT"},
                                                   {"COMM_IB_RETRY_CNT", "COMM_IB_RETRY_COUNT"}};
    for (const auto& [slip, meant] : slips) {
        const spelling::Suggestion found = spelling::nearest(slip, known);
        CHECK_MESSAGE((found.name == meant && found.close && spelling::meant_for_libcomm(slip, known)), found.name);
    }
    for (const char* other :
         {"COMMAND", "CONDA_ROOT", "COMMIT_NAME", "OMPI_COMM_WORLD_RANK", "LIBCOMM_PREFIX", "NCCL_DEBUG"}) {
        CHECK_FALSE(spelling::meant_for_libcomm(other, known));
    }
}

TEST_CASE("the manual lists every setting, in order") {
    std::ifstream manual(SOURCE_ROOT "/docs/settings.md");
    Names listed;
    for (std::string line; std::getline(manual, line);) {
        if (line.starts_with("| `COMM_")) listed.push_back(line.substr(3, line.find('`', 3) - 3));
    }
    const auto names = setting_names();
    CHECK(listed == Names(names.begin(), names.end()));
}
