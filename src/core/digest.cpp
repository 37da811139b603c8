#include "core/digest.h"

#include <fmt/format.h>
#include <sodium/crypto_generichash.h>

#include <array>
#include <vector>

namespace shoal {
namespace {

class Hasher {
 public:
  Hasher() { crypto_generichash_init(&state_, nullptr, 0, kBytes); }

  void add(std::string_view bytes) {
    crypto_generichash_update(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  }
  std::string finish() {
    std::array<unsigned char, kBytes> digest = {};
    crypto_generichash_final(&state_, digest.data(), digest.size());
    return fmt::format("{:02x}", fmt::join(digest, ""));
  }

 private:
  static constexpr size_t kBytes = 16;

  crypto_generichash_state state_ = {};
};

}  // namespace

std::string digest_of(std::string_view bytes) {
  Hasher hasher;
  hasher.add(bytes);
  return hasher.finish();
}

std::string digest_of_file(const Path& path) {
  const File file = File::open(path);
  Hasher hasher;
  std::vector<char> block(size_t{1} << 20);
  while (const size_t count = file.read_some(block)) hasher.add({block.data(), count});
  return hasher.finish();
}

}  // namespace shoal
