#include "apps/server/origin_guard.h"

#include <boost/asio/ip/address.hpp>
#include <netdb.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/json.h"
#include "cluster/resources.h"
#include "text/strings.h"

namespace shoal::server {
namespace {

constexpr std::string_view kAfterScheme = "://";

// The host and port of an origin.
std::string authority_of(const std::string& origin) {
  const size_t scheme = origin.find(kAfterScheme);
  return scheme == std::string::npos ? "" : origin.substr(scheme + kAfterScheme.size());
}

// Without its port, and without the brackets of an IPv6 address.
std::string name_in(const std::string& authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

std::optional<boost::asio::ip::address> as_address(const std::string& name) {
  boost::system::error_code error;
  const boost::asio::ip::address address = boost::asio::ip::make_address(name, error);
  return error ? std::nullopt : std::optional(address);
}

// A value is a list with commas, or in JSON as vLLM takes it.
std::vector<std::string> origins_in(const std::string& value) {
  constexpr const char* kFlag = "--allowed-origins";
  if (value.starts_with('[')) {
    return JsonObject::of({{"each", parse_json(value, kFlag)}}, kFlag).list<std::string>("each");
  }
  std::vector<std::string> origins;
  std::istringstream list(value);
  for (std::string origin; std::getline(list, origin, ',');) origins.emplace_back(trimmed(origin));
  return origins;
}

std::string full_host_name() {
  const addrinfo wanted = {.ai_flags = AI_CANONNAME};
  addrinfo* found = nullptr;
  if (getaddrinfo(host_name().c_str(), nullptr, &wanted, &found) != 0) return host_name();
  std::string name = found->ai_canonname;
  freeaddrinfo(found);
  return name;
}

}  // namespace

OriginGuard::OriginGuard(const ServerOptions& options)
    : hosts_{"localhost", lower_case(options.host)},
      is_on_loopback_(options.host == "localhost" ||
                      as_address(options.host).value_or(boost::asio::ip::address()).is_loopback()) {
  if (!is_on_loopback_) {
    const std::string name = lower_case(host_name());
    hosts_.insert({name, name.substr(0, name.find('.')), lower_case(full_host_name())});
  }
  for (const std::string& value : options.allowed_origins) {
    for (std::string& origin : origins_in(value)) {
      if (origin.ends_with('/')) origin.pop_back();
      origin = lower_case(origin);
      const std::string authority = authority_of(origin);
      if (origin != "*" && (authority.empty() || authority.find_first_of("/*") != std::string::npos)) {
        fail("--allowed-origins needs origins such as https://chat.example.org:3000, or *, not '{}'", origin);
      }
      origins_.insert(origin);
      if (!authority.empty()) hosts_.insert(name_in(authority));
    }
  }
}

bool OriginGuard::allows(const std::string& origin) const {
  return !origin.empty() && (origins_.contains("*") || origins_.contains(lower_case(origin)));
}

// No page can point an address elsewhere, so any will do where the server is open to the network.
bool OriginGuard::is_own_host(const std::string& name) const {
  if (hosts_.contains(name) || origins_.contains("*")) return true;
  const std::optional<boost::asio::ip::address> address = as_address(name);
  return address && (!is_on_loopback_ || address->is_loopback() || address->is_unspecified());
}

std::optional<std::string> OriginGuard::objection_to(const std::string& host,
                                                     const std::string& origin) const {
  if (!host.empty() && !is_own_host(name_in(lower_case(host)))) {
    return fmt::format(
        "without an API key, this server does not answer to the name {0}; start it with a key, or "
        "with --allowed-origins http://{0}",
        host);
  }
  // Some WebSocket libraries send the server's own origin.
  if (origin.empty() || allows(origin) ||
      (!host.empty() && lower_case(authority_of(origin)) == lower_case(host))) {
    return std::nullopt;
  }
  return fmt::format(
      "without an API key, this server does not answer pages of {0}; start it with a key, or with "
      "--allowed-origins {0}",
      origin);
}

}  // namespace shoal::server
