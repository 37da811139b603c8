// The input is a WebSocket message for a policy.

#include "models/cogwam/message_pack.h"

#include <nlohmann/json.hpp>

#include "fuzz/target.h"

namespace shoal::fuzzing {

void try_input(std::string_view input) {
  const Json value = cogwam::unpack(input);
  // The first round may turn a double into a float.
  const std::string packed = cogwam::pack(cogwam::unpack(cogwam::pack(value)));
  expect(cogwam::pack(cogwam::unpack(packed)) == packed, "that a value survives being packed");
  if (cogwam::NumpyArray::is(value)) cogwam::NumpyArray::of(value, "the message");
}

}  // namespace shoal::fuzzing
