#include "apps/server/response.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"

namespace shoal::server {
namespace {

// A message may quote what the client sent.
std::string clipped(std::string_view text) {
  constexpr size_t kMaxBytes = 2000;
  return std::string(text.substr(0, kMaxBytes)) + (text.size() > kMaxBytes ? "..." : "");
}

std::string_view type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

std::string_view header_for(int status) {
  if (status == 401) return "WWW-Authenticate: Bearer\r\n";
  return status == 429 ? "Retry-After: 1\r\n" : "";
}

}  // namespace

Refusal Refusal::of(const std::exception& error) {
  const std::string message = clipped(error.what());
  if (dynamic_cast<const UnknownModel*>(&error) != nullptr) return {404, message, "model", "model_not_found"};
  if (const auto* bad = dynamic_cast<const BadKey*>(&error)) return {400, message, clipped(bad->key())};
  if (dynamic_cast<const InputError*>(&error) != nullptr) return {400, message};
  log_warning("a request failed through a fault in Shoal: {}", message);
  return {500, "a fault in Shoal: " + message};
}

Response Refusal::to_json() const {
  const auto or_null = [](std::string_view text) { return text.empty() ? nullptr : OrderedJson(text); };
  const OrderedJson error = {
      {"message", message}, {"type", type_of(status)}, {"param", or_null(param)}, {"code", or_null(code)}};
  return {.status = status, .body = to_text({{"error", error}}), .header = header_for(status)};
}

}  // namespace shoal::server
