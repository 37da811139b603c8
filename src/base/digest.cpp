#include "base/digest.h"

#include <fmt/ranges.h>
#include <sodium/crypto_generichash.h>

#include <array>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shoal {
namespace {

constexpr size_t kBytes = kDigestLength / 2;

class Hasher {
 public:
  Hasher() { crypto_generichash_init(&state_, nullptr, 0, kBytes); }

  void add(std::string_view bytes) {
    crypto_generichash_update(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  }
  std::array<unsigned char, kBytes> finish() {
    std::array<unsigned char, kBytes> digest = {};
    crypto_generichash_final(&state_, digest.data(), digest.size());
    return digest;
  }
  std::string finish_as_text() { return fmt::format("{:02x}", fmt::join(finish(), "")); }

 private:
  crypto_generichash_state state_ = {};
};

}  // namespace

std::string digest_of(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.finish_as_text();
}

uint64_t short_digest_of(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  uint64_t bits = 0;
  for (const unsigned char byte : hasher.finish()) bits = (bits << 8) | byte;
  return bits;
}

std::string digest_of_file(const Path& path) { return digest_of_file(File::open_at_once(path)); }

std::string digest_of_file(const File& file) {
  constexpr int64_t kBlockBytes = int64_t{1} << 20;
  Hasher hasher;
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    hasher.add(file.text_at(offset, kBlockBytes));
  }
  return hasher.finish_as_text();
}

void BlockSum::add(std::string_view block, uint64_t place) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(block.data(), block.size(), place);
  *this += {hash.low64, hash.high64};
}

BlockSum& BlockSum::operator+=(const BlockSum& other) {
  low += other.low;
  high += other.high;
  return *this;
}

std::string BlockSum::to_text() const { return fmt::format("{:016x}{:016x}", high, low); }

}  // namespace shoal
