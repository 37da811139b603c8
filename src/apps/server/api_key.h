#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace shoal::server {

class ApiKey {
 public:
  // The flag's, or else that in SHOAL_API_KEY. Without either, everyone is let in.
  explicit ApiKey(const std::optional<std::string>& flag);

  bool is_set() const { return digest_.has_value(); }
  // Takes the value of an Authorization header. Its time tells nothing of the key.
  bool admits(std::string_view authorization) const;

 private:
  using Digest = std::array<unsigned char, 32>;
  static Digest digest_of(std::string_view key);

  std::optional<Digest> digest_;
};

}  // namespace shoal::server
