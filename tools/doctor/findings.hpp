#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

namespace comm::doctor {

struct Problem {
    std::string topic;
    std::string what;
    std::string cure;  // empty for the library's own messages, which bring theirs with them

    [[nodiscard]] std::string text() const {
        return fmt::format("  PROBLEM: {}\n", what) + (cure.empty() ? "" : fmt::format("     cure: {}\n", cure));
    }
};

struct Topic {
    std::string title;
    std::vector<std::string> facts;
};

// What the doctor has to say, topic by topic. Facts and problems belong to the latest topic.
class Findings {
public:
    void topic(std::string_view title) {
        topics_.push_back({std::string(title), {}});
        text_ += fmt::format("\n{}\n", title);
    }

    template <class... Args>
    void fact(fmt::format_string<Args...> format, Args&&... args) {
        text_ += "  " + topics_.back().facts.emplace_back(fmt::format(format, std::forward<Args>(args)...)) + '\n';
    }

    void problem(std::string_view what, std::string_view cure = {}) {
        problems_.push_back({topics_.back().title, std::string(what), std::string(cure)});
        text_ += problems_.back().text();
    }

    [[nodiscard]] const std::string& text() const { return text_; }
    [[nodiscard]] const std::vector<Topic>& topics() const { return topics_; }
    [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

private:
    std::string text_;
    std::vector<Topic> topics_;
    std::vector<Problem> problems_;
};

}  // namespace comm::doctor
