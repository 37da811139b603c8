#pragma once

#include <map>
#include <string>
#include <string_view>

#include "cluster/job.h"

namespace shoal {

inline constexpr std::string_view kSameFlagsFix = "give every rank the same flags and --config file";

// Collective. "rank 2 on b and rank 0 on a differ in NAME", if two ranks have different values under one
// name. Not all need have every name.
std::optional<std::string> find_disagreement(Job& job, const std::map<std::string, std::string>& values);
// Collective. Fails with that on every rank.
void require_agreement(Job& job, const std::map<std::string, std::string>& values, std::string_view fix);

}  // namespace shoal
