#pragma once

#include <memory>
#include <string>

#include "apps/server/options.h"
#include "cluster/job.h"
#include "engine/session.h"

namespace shoal::server {

// Rank 0's server. It listens from its construction on, and requests wait in its queue until `run`. One
// thread serves all connections. The job, the session and the options must outlive it.
class Server {
 public:
  // Throws an InputError if it cannot listen.
  Server(const Job& job, const Session& session, const ServerOptions& options);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // On the coordinator's thread. Returns after a drain, when the last answers have left.
  void run(Coordinator& coordinator);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace shoal::server
