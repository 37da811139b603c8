#pragma once

#include <stdexcept>

namespace shoal {

// Something the user can mend: a flag, a checkpoint, a request, a full disk. The message names the file,
// the place and the cause. Any other exception is a fault in Shoal.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shoal
