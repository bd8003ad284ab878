#include "lib/join/job_file.hpp"

#include <sys/stat.h>

#include "lib/base/error.hpp"
#include "tests/join/folder.hpp"

using comm::join::JobFile;
using doctest::Contains;
using growing::Folder;
using growing::replaced;

namespace {

// As the first release with a job file wrote it. Every later one must read it.
std::string stored() { return comm::contents_of(FORMAT_1); }

}  // namespace

TEST_CASE("a job file of format 1 is read whole") {
    const JobFile file = JobFile::parse(stored());
    CHECK(file.token == 0x00c0ffee12345678);
    REQUIRE(file.contacts.size() == 2);
    CHECK(file.contacts[0].port == 40123);
    CHECK(file.contacts[0].pid == 4411);
    CHECK(file.contacts[0].network == 0x9f3a5c7e1b2d4f60);
    REQUIRE(file.contacts[0].addresses.size() == 2);
    CHECK(file.contacts[0].addresses[0].text() == "10.7.0.1");
    CHECK(file.contacts[0].addresses[1].text() == "fd00::1");
    CHECK(file.contacts[1].addresses.empty());
    CHECK(file.contacts[1].host == "a host with spaces");
    CHECK(file.text() == stored());
}

TEST_CASE("a job file is read as editors and clipboards leave it") {
    const std::string text = stored();
    for (const std::string& saved :
         {"\xef\xbb\xbf" + text, replaced(text, "\n", "\r\n"), replaced(text, "\n", "\r"), "\n  " + text + "\n\n",
          replaced(text, "\n", " \t\n\n  "), text.substr(0, text.size() - 1), text + "# copied from node07\n",
          replaced(text, "token 00c0ffee", "Token\t 00C0FFEE"), replaced(text, "libcomm job", "LibComm \t Job"),
          "# a copy\n" + text, replaced(text, ",", ", "), replaced(text, ",", " , ")}) {
        INFO(saved);
        CHECK(JobFile::parse(saved) == JobFile::parse(text));
    }
}

TEST_CASE("a damaged job file is refused with the cause") {
    const std::string text = stored();
    std::string crowded = text;
    for (size_t extra = 0; extra < JobFile::most_contacts; ++extra) crowded += "member 1 1 1 - host\n";
    const std::pair<std::string, const char*> cases[] = {
        // NOLINT(*-avoid-c-arrays): the compiler counts them
        {"", "it is no job file"},
        {std::string("\xff\xfel\0i\0b\0", 8), "UTF-8"},
        {replaced(text, "file 1", "file 2"), "it has format version 2, and this libcomm reads 1"},
        {replaced(text, "file 1", "file"), "is no format version"},
        {replaced(text, "token 00c0ffee12345678\n", ""), "it has no token"},
        {replaced(text, "00c0ffee", "00c0ffex"), "its token is not 16 hexadecimal digits"},
        {replaced(text, "65535", "65536"), "'65536' is no port"},
        {replaced(text, "10.7.0.1", "10.7.0"), "'10.7.0' is no IP address"},
        {replaced(text, " node07", ""), "cut short"},
        {replaced(text, "member 40123", "rank 40123"), "line 3 does not begin with 'token' or 'member'"},
        {replaced(replaced(text, "token ", "token\u00a0"), "\n", "\r\n"), "line 2 does not begin with"},
        {text.substr(0, text.find("member")), "it has 0 members"},
        {crowded, "it has 18 members, not 1 to 16"},
        {text + std::string(70'000, '#'), "longer than 65536 bytes"},
    };
    for (const auto& one : cases) CHECK_THROWS_WITH_AS(JobFile::parse(one.first), Contains(one.second), comm::Error);
}

TEST_CASE("a host's name stays text in the job file") {
    JobFile file = JobFile::parse(stored());
    file.contacts[0].host = "x\ntoken 1";
    const JobFile read = JobFile::parse(file.text());
    CHECK(read.token == file.token);
    CHECK(read.contacts[0].host == R"(x\x0atoken 1)");
}

TEST_CASE("the job file is written for its owner alone, whatever was there and whatever the umask") {
    const Folder folder;
    const JobFile file = JobFile::parse(stored());
    const mode_t before = umask(0);
    for (const std::string& old : {std::string(), stored(), replaced(stored(), "file 1", "file 9")}) {
        std::filesystem::remove(folder.file());
        folder.write(old);
        file.write(folder.file());
        CHECK(static_cast<int>(std::filesystem::status(folder.file()).permissions()) == 0600);
        CHECK(folder.read() == stored());
    }
    umask(before);
    CHECK(std::distance(std::filesystem::directory_iterator(folder.file("")), {}) == 1);
}

TEST_CASE("writing the job file replaces no other kind of file") {
    const Folder folder;
    const JobFile file = JobFile::parse(stored());
    folder.write("a week of results\n");
    CHECK_THROWS_WITH_AS(file.write(folder.file()), Contains("it holds something else than a job file"), comm::Error);
    CHECK(folder.read() == "a week of results\n");
    REQUIRE(mkfifo(folder.file("pipe").c_str(), 0600) == 0);
    for (const std::string& path : {folder.file("pipe"), folder.file("")}) {
        CHECK_THROWS_WITH_AS(file.write(path), Contains("not a regular file"), comm::Error);
        CHECK_THROWS_WITH_AS(JobFile::read(path), Contains("not a regular file"), comm::Error);
    }
}
