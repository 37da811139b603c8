#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/file.h"

namespace shoal {

inline constexpr int64_t kDigestLength = 32;

// That many hexadecimal digits of BLAKE2b.
std::string digest_of(std::string_view bytes);
// 64 bits of the same.
uint64_t short_digest_of(std::string_view bytes);
// Streams the file.
std::string digest_of_file(const Path& path);
std::string digest_of_file(const File& file);

// A sum of 128-bit XXH3 hashes, for data that is too large for BLAKE2b. The order of the blocks does not
// matter, so ranks can each add some. It finds accidents, not forgeries.
struct BlockSum {
  // `place` tells a block from an equal one elsewhere.
  void add(std::string_view block, uint64_t place);
  BlockSum& operator+=(const BlockSum& other);
  bool operator==(const BlockSum&) const = default;
  std::string to_text() const;

  uint64_t low = 0;
  uint64_t high = 0;
};

}  // namespace shoal
