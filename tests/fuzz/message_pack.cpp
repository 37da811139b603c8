// The input is a WebSocket message for a policy.

#include "apps/server/message_pack.h"

#include <nlohmann/json.hpp>

#include "fuzz/target.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  const Json value = server::unpack(input);
  // The first round may turn a double into a float.
  const std::string packed = server::pack(server::unpack(server::pack(value)));
  expect(server::pack(server::unpack(packed)) == packed, "that a value survives being packed");
  if (server::NumpyArray::is(value)) server::NumpyArray::of(value, "the message");
}

}  // namespace shoal::fuzzing
