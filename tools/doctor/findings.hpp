#pragma once

#include <fmt/core.h>

#include <string>

namespace comm::doctor {

// What the doctor has to say, topic by topic, as text.
class Findings {
public:
    void topic(std::string_view title) { text_ += fmt::format("\n{}\n", title); }

    template <class... Args>
    void fact(fmt::format_string<Args...> format, Args&&... args) {
        text_ += "  " + fmt::format(format, std::forward<Args>(args)...) + '\n';
    }

    // The library's own messages bring their cure with them, and need no other.
    void problem(std::string_view what, std::string_view cure = {}) {
        std::string lines = fmt::format("  PROBLEM: {}\n", what);
        if (!cure.empty()) lines += fmt::format("     cure: {}\n", cure);
        text_ += lines;
        problems_ += lines;
        ++problem_count_;
    }

    [[nodiscard]] const std::string& text() const { return text_; }
    // The problems alone.
    [[nodiscard]] const std::string& problems() const { return problems_; }
    [[nodiscard]] int problem_count() const { return problem_count_; }

private:
    std::string text_;
    std::string problems_;
    int problem_count_ = 0;
};

}  // namespace comm::doctor
