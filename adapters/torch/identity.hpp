#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "adapters/torch/errors.hpp"

namespace comm_torch {

// A process group as its user knows it. To libcomm each group is a job of its own, whose ranks count from 0.
class Identity {
public:
    // `global_ranks` has an entry for each rank of the group. A `global` group, such as the default one, defines them.
    Identity(std::string_view group_name, std::string_view description, std::vector<int> global_ranks,
             bool global = false);

    // Of the group that has these ranks of this one. For a global group only their number matters.
    [[nodiscard]] Identity successor(const std::vector<int>& ranks) const;

    // For libcomm's logs and traces, which have only this to tell the global ranks by.
    [[nodiscard]] const std::string& name() const { return name_; }
    // The name without the global ranks.
    [[nodiscard]] const std::string& title() const { return title_; }
    [[nodiscard]] const std::vector<int>& global_ranks() const { return global_ranks_; }
    [[nodiscard]] int size() const { return static_cast<int>(global_ranks_.size()); }

    // A message about the group, with its name, and with each "rank 1" as "rank 2 [1 in the group]".
    [[nodiscard]] std::string translate(std::string_view message) const;

    template <class... Parts>
    [[nodiscard]] c10::DistBackendError error(const Parts&... parts) const {
        return comm_torch::error(translate(c10::str(parts...)));
    }
    void check(comm_status_t status) const {
        if (status != COMM_OK) throw error(comm_last_error());
    }

private:
    void set_ranks(std::vector<int> global_ranks);
    [[nodiscard]] std::string with_global_ranks(std::string_view text) const;

    std::string title_;
    bool global_;
    std::vector<int> global_ranks_;
    bool renumbered_ = false;  // whether any rank differs from its global one
    std::string name_;
};

}  // namespace comm_torch
