#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "apps/server/options.h"
#include "engine/session.h"

namespace shoal::server {

// What the calls know of the model behind the server. The session and the options must outlive it.
struct ServedModel {
  ServedModel(const Session& served, const ServerOptions& flags);

  // Throws an UnknownModel unless a client may call it this.
  void require_name(const std::string& given) const;
  // Its entry in /v1/models.
  std::string describe() const;

  const Session& session;
  const ServerOptions& options;
  std::string name;
  std::time_t started = std::time(nullptr);
  mutable std::atomic<int64_t> seeds_dealt = 0;  // to requests, from --seed
};

}  // namespace shoal::server
