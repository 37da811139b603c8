// The input is a datagram from a stranger. It also supplies the fields of a true beat, and damage to it.

#include <cstring>

#include "cluster/beat.h"
#include "fuzz/target.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  static const Secret secret = Secret::fresh();
  const std::vector<unsigned char> datagram(input.begin(), input.end());
  expect(!Beat::open(datagram, secret), "that no beat can be forged");
  if (datagram.size() < sizeof(Beat)) fail("too short for a beat");

  Beat beat;
  std::memcpy(static_cast<void*>(&beat), datagram.data(), sizeof(Beat));
  const Beat::Sealed sealed = beat.seal(secret);
  Beat::Sealed received = sealed;
  for (size_t i = sizeof(Beat); i < datagram.size(); ++i) received[i % received.size()] ^= datagram[i];
  const std::optional<Beat> opened = Beat::open(received, secret);
  expect(opened.has_value() == (received == sealed), "that a beat opens only if it is unchanged");
  expect(!opened || opened->seal(secret) == sealed, "the same fields");
}

}  // namespace shoal::fuzzing
