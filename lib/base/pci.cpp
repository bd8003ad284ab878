#include "lib/base/pci.hpp"

#include <charconv>

namespace comm {
namespace {

std::optional<PciAddress> parse_pci_address(std::string_view text) {
    // Takes a hexadecimal number, and what must follow it.
    const auto take = [&](auto& number, std::string_view separator) {
        const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number, 16);
        text.remove_prefix(static_cast<size_t>(end - text.data()));
        if (failure != std::errc() || !text.starts_with(separator)) return false;
        text.remove_prefix(separator.size());
        return true;
    };
    PciAddress address;
    const bool valid = take(address.domain, ":") && take(address.bus, ":") && take(address.device, ".") &&
                       take(address.function, "") && text.empty();
    return valid ? std::optional(address) : std::nullopt;
}

}  // namespace

std::optional<PciAddress> pci_address_in(std::string_view path) {
    for (size_t slash = path.rfind('/'); slash != std::string_view::npos; slash = path.rfind('/')) {
        if (const auto address = parse_pci_address(path.substr(slash + 1))) return address;
        path = path.substr(0, slash);
    }
    return std::nullopt;
}

}  // namespace comm
