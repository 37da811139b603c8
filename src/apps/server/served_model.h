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
  bool is_adapter(const std::string& given) const { return session.described().adapters.has(given); }
  // The entry in /v1/models of the model, or of an adapter by that name; and those of all, with commas.
  std::string describe(const std::string& given) const;
  std::string describe_all() const;

  const Session& session;
  const ServerOptions& options;
  std::string name;
  std::time_t started = std::time(nullptr);
  mutable std::atomic<int64_t> seeds_dealt = 0;  // to requests, from --seed
};

}  // namespace shoal::server
