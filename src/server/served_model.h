#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "engine/session.h"
#include "server/options.h"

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
};

}  // namespace shoal::server
