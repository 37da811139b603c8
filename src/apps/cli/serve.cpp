#include "apps/cli/commands.h"
#include "apps/server/server.h"
#include "base/error.h"

namespace shoal::cli {

int Serve::run(Job& job) const {
  job.on_rank_zero([&] { validate_defaults(serving.generation); });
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
