#include "cluster/rank_names.h"

#include <fmt/format.h>

namespace shoal {

std::string name_ranks(std::span<const RankOnHost> ranks) {
  constexpr int kMaxRuns = 6;
  std::string text;
  for (int run = 0; run < kMaxRuns && !ranks.empty(); ++run) {
    const auto& [first, host] = ranks.front();
    int length = 1;
    while (length < std::ssize(ranks) && ranks[length].rank == first + length && ranks[length].host == host) {
      ++length;
    }
    if (run > 0) text += ", ";
    text += length == 1 ? fmt::format("rank {} on {}", first, host)
                        : fmt::format("ranks {}-{} on {}", first, first + length - 1, host);
    ranks = ranks.subspan(length);
  }
  return ranks.empty() ? text : fmt::format("{} and {} more", text, ranks.size());
}

}  // namespace shoal
