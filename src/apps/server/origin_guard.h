#pragma once

#include <optional>
#include <set>
#include <string>

#include "apps/server/options.h"

namespace shoal::server {

// Keeps web pages away from a server without a key. A browser lets any page post to the loopback interface or
// open a WebSocket to it, which the Origin header shows. A page can also point its own name there, which the
// Host header shows.
class OriginGuard {
 public:
  explicit OriginGuard(const ServerOptions& options);

  // Why a request with these headers is refused, if it is. Either is empty if the request lacks it.
  std::optional<std::string> objection_to(const std::string& host, const std::string& origin) const;
  // Whether --allowed-origins lets a page of this origin read responses.
  bool allows(const std::string& origin) const;

 private:
  bool is_own_host(const std::string& name) const;

  std::set<std::string> origins_;
  std::set<std::string> hosts_;
  bool is_on_loopback_;
};

}  // namespace shoal::server
