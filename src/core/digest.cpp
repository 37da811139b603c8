#include "core/digest.h"

#include <fmt/ranges.h>
#include <sodium/crypto_generichash.h>

#include <array>
#include <vector>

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

std::string digest_of_file(const Path& path) {
  const File file = File::open(path);
  Hasher hasher;
  std::vector<char> block(size_t{1} << 20);
  while (const size_t count = file.read_some(block)) hasher.add({block.data(), count});
  return hasher.finish_as_text();
}

}  // namespace shoal
