#include "cluster/agreement.h"

#include <sstream>

namespace shoal {

std::optional<std::string> find_disagreement(Job& job, const std::map<std::string, std::string>& values) {
  std::string mine;
  for (const auto& [name, value] : values) mine += fmt::format("{0}{2}{1}{2}", name, value, '\0');
  const std::vector<std::string> all = job.all_gather_text(mine);
  std::map<std::string, std::pair<std::string, int>> first_seen;
  for (int rank = 0; rank < job.size(); ++rank) {
    std::istringstream fields(all[rank]);
    for (std::string name, value; std::getline(fields, name, '\0') && std::getline(fields, value, '\0');) {
      const auto& [earlier, earlier_rank] = first_seen.try_emplace(name, value, rank).first->second;
      if (earlier != value) {
        return fmt::format("{} and {} differ in {}", job.name_of(rank), job.name_of(earlier_rank), name);
      }
    }
  }
  return std::nullopt;
}

void require_agreement(Job& job, const std::map<std::string, std::string>& values, std::string_view fix) {
  if (const std::optional<std::string> difference = find_disagreement(job, values)) {
    job.on_rank_zero([&] { fail("{}; {}", *difference, fix); });
  }
}

}  // namespace shoal
