#include <unistd.h>

#include <filesystem>

#include "apps/cli/commands.h"
#include "apps/server/server.h"
#include "base/error.h"
#include "cluster/launch_environment.h"

namespace shoal::cli {

void Serve::start_ranks(std::span<char*> arguments) const {
  const int64_t ranks = int64_t{engine.tp.value_or(1)} * engine.pp.value_or(1) * engine.dp.value_or(1);
  if (ranks == 1 || is_started_by_launcher()) return;
  const Path program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> start = {program.parent_path() / "shoal-run", "--shoal", program, "-n",
                                    std::to_string(ranks)};
  std::vector<char*> words;
  words.reserve(start.size() + arguments.size() + 1);
  for (std::string& word : start) words.push_back(word.data());
  words.insert(words.end(), arguments.begin(), arguments.end());
  words.push_back(nullptr);
  execv(words.front(), words.data());
  fail("cannot start {} ranks: {}: {}; start them with mpirun or srun", ranks, start.front(),
       system_error_text());
}

int Serve::run(Job& job) const {
  job.on_rank_zero([&] { validate(serving.generation); });
  Session session(job, engine, /*is_served=*/true);
  // Before the load, so that a port that is taken shows at once.
  std::unique_ptr<server::Server> listening;
  job.on_rank_zero([&] { listening = std::make_unique<server::Server>(job, session, serving); });
  session.run([&](Coordinator& coordinator) {
    job.wait_for_drains();
    listening->run(coordinator);
    throw Interruption("stopped by SIGUSR1");
  });
  return kExitStoppedEarly;
}

}  // namespace shoal::cli
