#pragma once

#include <map>
#include <string>
#include <vector>

namespace shoal {

// What a run's results depend on. The layout is no part of it, so a run can go on with other ranks. What is
// left at its default is absent, so that a later release can add settings.
struct Origin {
  using Entries = std::map<std::string, std::string>;

  // "--seed was 1 and is now 2; the data has changed", or nothing.
  std::string changes_since(const Origin& earlier) const;

  Entries digests;   // by a name such as "the data"
  Entries settings;  // by flag, without its dashes
};

inline constexpr const char* kModelDigest = "the model";

}  // namespace shoal
