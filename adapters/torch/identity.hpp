#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "adapters/torch/errors.hpp"

namespace comm_torch {

// A process group as its user knows it. To libcomm each group is a job of its own, whose ranks count from 0.
class Identity {
public:
    // `global_ranks` has an entry for each rank of the group.
    Identity(std::string_view group_name, std::string_view description, std::vector<int> global_ranks);

    // For libcomm's logs and traces, which have only this to tell the global ranks by.
    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] const std::vector<int>& global_ranks() const { return global_ranks_; }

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
    [[nodiscard]] std::string with_global_ranks(std::string_view text) const;

    std::vector<int> global_ranks_;
    bool renumbered_;  // whether any rank differs from its global one
    std::string name_;
};

}  // namespace comm_torch
