#pragma once

#include <memory>
#include <string>

#include "cluster/backends/backend.h"

namespace shoal::testing {

// The implementations that the device's and the communicator's suites run on. CTest tells them apart by name.
enum class BackendKind : uint8_t { cpu, emulated, gpu };

std::string name_of(BackendKind kind);
// Under a launcher, each rank of a node gets another GPU. Throws an InputError if there is none.
std::unique_ptr<Backend> open_backend(BackendKind kind);

}  // namespace shoal::testing
