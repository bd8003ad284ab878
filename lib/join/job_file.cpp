#include "lib/join/job_file.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <system_error>

#include "lib/base/bytes.hpp"
#include "lib/base/descriptor.hpp"
#include "lib/base/error.hpp"
#include "lib/base/parse.hpp"
#include "lib/net/address_list.hpp"

namespace comm::join {
namespace {

using Text = std::string_view;

constexpr Text title = "libcomm job file";
constexpr Text no_addresses = "-";
constexpr size_t longest_file = 64 * kib;
constexpr mode_t owner_alone = S_IRUSR | S_IWUSR;

// Removes the front of `text` up to the first of `separators`, and the spaces around it.
Text take_until(Text& text, Text separators) {
    text = trimmed(text);
    const Text taken = text.substr(0, text.find_first_of(separators));
    text.remove_prefix(taken.size());
    return trimmed(taken);
}

Text take_word(Text& line) { return take_until(line, " \t"); }

// The next that is neither blank nor a comment.
Text take_line(Text& text) {
    while (true) {
        if (const Text line = take_until(text, "\r\n"); !line.starts_with('#')) return line;
    }
}

// Removes the first line, which an editor may have put after a byte order mark, and returns the version in it.
std::optional<Text> take_title(Text& text) {
    constexpr Text mark = "\xef\xbb\xbf";
    if (text.starts_with(mark)) text.remove_prefix(mark.size());
    Text line = take_line(text);
    for (Text words = title; !words.empty();) {
        if (lower_case(take_word(line)) != take_word(words)) return {};
    }
    return trimmed(line);
}

// Of the line that follows `before`, whatever the line ends.
ptrdiff_t line_number(Text before) {
    return 1 + std::max(std::ranges::count(before, '\n'), std::ranges::count(before, '\r'));
}

bool may_replace(Text text) { return trimmed(text).empty() || take_title(text); }

template <class Number>
Number number_in(Text word, const char* what, int base = 10) {
    Number number{};
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number, base);
    if (error != std::errc() || end != word.end())
        throw Error(COMM_ERR_ARGUMENT, "'{}' is no {}", printable(word), what);
    return number;
}

Address address_in(Text word) {
    Address address;
    const std::string as_v6 = fmt::format("{}{}", word.find(':') == Text::npos ? "::ffff:" : "", word);
    if (inet_pton(AF_INET6, as_v6.c_str(), address.octets.data()) != 1)
        throw Error(COMM_ERR_ARGUMENT, "'{}' is no IP address", printable(word));
    return address;
}

Contact contact_in(Text line) {
    Contact contact;
    contact.port = number_in<uint16_t>(take_word(line), "port");
    contact.pid = number_in<uint32_t>(take_word(line), "process id");
    contact.network = number_in<uint64_t>(take_word(line), "network id", 16);
    AddressList addresses;
    std::string list(take_word(line));
    while (!trimmed(line).empty() && (list.ends_with(',') || trimmed(line).starts_with(','))) list += take_word(line);
    for (const Text entry : split_list(list)) {
        if (entry != no_addresses && !addresses.add(address_in(entry)))
            throw Error(COMM_ERR_ARGUMENT, "a member has too many addresses");
    }
    contact.addresses = addresses.unpacked();
    contact.host = printable(trimmed(line));
    if (contact.host.empty()) throw Error(COMM_ERR_ARGUMENT, "a member's line is cut short");
    return contact;
}

Error fault_of(const std::string& path, Text fault) {
    return {COMM_ERR_ARGUMENT, "COMM_JOB_FILE is '{}': {}", printable(path), fault};
}

Error failure_to(const char* action, const std::string& path) {
    const Error error = system_error(fmt::format("{} it", action));
    return error.is_shortage() ? error : fault_of(path, error.what());
}

struct Stored {
    std::string text;  // of one byte more than a job file may have, at most
    bool is_private;
};

std::optional<Stored> load_if_present(const std::string& path) {
    const Descriptor file = Descriptor::from([&] { return ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
    if (!file && errno == ENOENT) return {};
    struct stat status{};
    if (!file || fstat(file.get(), &status) != 0) throw failure_to("open", path);
    if (!S_ISREG(status.st_mode)) throw fault_of(path, "that is not a regular file");
    std::string text(longest_file + 1, '\0');
    const ssize_t length = ::read(file.get(), text.data(), text.size());
    if (length < 0) throw failure_to("read", path);
    text.resize(static_cast<size_t>(length));
    return Stored{std::move(text), (status.st_mode & (S_IRWXG | S_IRWXO)) == 0};
}

void replace(const std::string& path, Text text) {
    std::string temporary = path + ".XXXXXX";
    const Descriptor file = Descriptor::from([&] { return mkostemp(temporary.data(), O_CLOEXEC); });
    if (!file) throw failure_to("write", path);
    bool renamed = false;
    const OnExit clean_up([&] {
        if (!renamed) unlink(temporary.c_str());
    });
    while (!text.empty()) {
        const ssize_t written = ::write(file.get(), text.data(), text.size());
        if (written < 0) throw failure_to("write", path);
        text.remove_prefix(static_cast<size_t>(written));
    }
    // The mode is set whatever the umask. Closing a copy has NFS store the text before the name can lead to it.
    renamed = fchmod(file.get(), owner_alone) == 0 && close(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)) == 0 &&
              rename(temporary.c_str(), path.c_str()) == 0;
    if (!renamed) throw failure_to("write", path);
}

}  // namespace

JobFile JobFile::parse(Text text) {
    Text rest = text;
    const std::optional<Text> its_format = take_title(rest);
    if (!its_format)
        throw Error(COMM_ERR_ARGUMENT, "it is no job file, which is UTF-8 text that begins with '{}'", title);
    if (const int version = number_in<int>(*its_format, "format version"); version != format) {
        throw Error(COMM_ERR_ARGUMENT, "it has format version {}, and this libcomm reads {}: use the job's libcomm",
                    version, format);
    }
    if (text.size() > longest_file) throw Error(COMM_ERR_ARGUMENT, "it is longer than {} bytes", longest_file);
    std::optional<uint64_t> token;
    std::vector<Contact> contacts;
    for (Text line = take_line(rest); !line.empty(); line = take_line(rest)) {
        const char* const start = line.data();
        const std::string key = lower_case(take_word(line));
        if (key == "token") {
            try {
                token = number_in<uint64_t>(trimmed(line), "token", 16);
            } catch (const Error&) {
                throw Error(COMM_ERR_ARGUMENT, "its token is not 16 hexadecimal digits");  // without showing it
            }
        } else if (key == "member") {
            contacts.push_back(contact_in(line));
        } else {
            // Not its text, which may be the token's line with another kind of space.
            throw Error(COMM_ERR_ARGUMENT, "line {} does not begin with 'token' or 'member' and a plain space",
                        line_number(text.substr(0, static_cast<size_t>(start - text.data()))));
        }
    }
    if (!token) throw Error(COMM_ERR_ARGUMENT, "it has no token");
    if (contacts.empty() || contacts.size() > most_contacts)
        throw Error(COMM_ERR_ARGUMENT, "it has {} members, not 1 to {}", contacts.size(), most_contacts);
    return {*token, std::move(contacts)};
}

JobFile JobFile::read(const std::string& path) {
    const std::optional<Stored> stored = load_if_present(path);
    if (!stored) throw fault_of(path, "there is no such file; a job writes it in init, if it has the same setting");
    try {
        return parse(stored->text);
    } catch (const Error& error) {
        throw fault_of(path, error.what());
    }
}

std::string JobFile::text() const {
    std::string text = fmt::format("{} {}\ntoken {:016x}\n", title, format, token);
    for (const Contact& contact : contacts) {
        std::string addresses;
        for (const Address& address : contact.addresses)
            addresses += fmt::format("{}{}", addresses.empty() ? "" : ",", address.text());
        text += fmt::format("member {} {} {:016x} {} {}\n", contact.port, contact.pid, contact.network,
                            addresses.empty() ? no_addresses : addresses,
                            trimmed(contact.host).empty() ? "unnamed" : printable(contact.host));
    }
    return text;
}

void JobFile::write(const std::string& path) const {
    const std::string wanted = text();
    const std::optional<Stored> stored = load_if_present(path);
    if (stored && stored->text == wanted && stored->is_private) return;
    if (stored && !may_replace(stored->text))
        throw fault_of(path, "it holds something else than a job file: remove it, or give another path");
    replace(path, wanted);
}

}  // namespace comm::join
