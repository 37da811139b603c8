#pragma once

#include <optional>
#include <string>
#include <vector>

// While MPI's start waits for a rank, MPI cannot say for which. The launcher's PMIx store can: ranks that
// have waited long sign in there. These are called from another thread than the waiting one.

namespace shoal {

struct RankOnHost {
  int rank = 0;
  std::string host;
};

// This process's rank, as the launcher's variables give it.
int launched_rank();

// Returns false if PMIx has not started yet, or is out of reach.
bool sign_in();
// The ranks that have not signed in. It takes two seconds, and gives nothing if PMIx is out of reach.
std::optional<std::vector<RankOnHost>> find_absent_ranks();

}  // namespace shoal
