#include "cluster/beat.h"

#include <sodium/core.h>
#include <sodium/crypto_auth.h>

#include <cstring>
#include <type_traits>

#include "base/error.h"

namespace shoal {

static_assert(std::has_unique_object_representations_v<Beat>, "no padding is sent");
static_assert(sizeof(Beat::Sealed) == sizeof(Beat) + crypto_auth_BYTES &&
              sizeof(Secret) == crypto_auth_KEYBYTES);

Secret Secret::fresh() {
  expect(sodium_init() >= 0, "a source of random numbers");
  Secret secret;
  crypto_auth_keygen(secret.key.data());
  return secret;
}

std::optional<Beat> Beat::open(std::span<const unsigned char> datagram, const Secret& secret) {
  if (datagram.size() != sizeof(Sealed) ||
      crypto_auth_verify(&datagram[sizeof(Beat)], datagram.data(), sizeof(Beat), secret.key.data()) != 0) {
    return std::nullopt;
  }
  Beat beat;
  std::memcpy(&beat, datagram.data(), sizeof(Beat));
  return beat;
}

Beat::Sealed Beat::seal(const Secret& secret) const {
  Sealed sealed = {};
  std::memcpy(sealed.data(), this, sizeof(Beat));
  crypto_auth(&sealed[sizeof(Beat)], sealed.data(), sizeof(Beat), secret.key.data());
  return sealed;
}

}  // namespace shoal
