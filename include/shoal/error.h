#pragma once

#include <stdexcept>

namespace shoal {

// Something the user can fix: a flag, a checkpoint, a request, a full disk. The message names the file,
// the place and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A rank, a link or a GPU failed, and the same command may well succeed. An exception of neither type is a
// fault in Shoal.
class Interruption : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shoal
