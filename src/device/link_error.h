#pragma once

#include "shoal/error.h"

namespace shoal {

// A link that is being tried does not move. That may only be the effect of another rank's failure.
class StuckLink : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace shoal
