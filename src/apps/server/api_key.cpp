#include "apps/server/api_key.h"

#include <sodium.h>

#include <cstdlib>

#include "base/error.h"
#include "text/strings.h"

namespace shoal::server {

ApiKey::ApiKey(const std::optional<std::string>& flag) {
  const char* variable = std::getenv("SHOAL_API_KEY");
  if (!flag && variable == nullptr) return;
  // An empty one is likely a variable that was never set, and must not open the server.
  const std::string given = flag ? *flag : variable;
  if (trimmed(given).empty()) {
    fail("{} is empty; give a key, or leave it out", flag ? "--api-key" : "SHOAL_API_KEY");
  }
  digest_ = digest_of(trimmed(given));
}

ApiKey::Digest ApiKey::digest_of(std::string_view key) {
  Digest digest = {};
  crypto_generichash(digest.data(), digest.size(), reinterpret_cast<const unsigned char*>(key.data()),
                     key.size(), nullptr, 0);
  return digest;
}

bool ApiKey::admits(std::string_view authorization) const {
  if (!digest_) return true;
  const size_t space = authorization.find(' ');
  const std::string scheme = lower_case(authorization.substr(0, space));
  if (space == std::string_view::npos || (scheme != "bearer" && scheme != "api-key")) return false;
  return sodium_memcmp(digest_of(trimmed(authorization.substr(space))).data(), digest_->data(),
                       digest_->size()) == 0;
}

}  // namespace shoal::server
