#pragma once

#include "engine/opened_model.h"

namespace shoal {

// Throws an InputError unless the token ids of the target's draft model, if it has one, mean the same as its
// own. This loads both tokenizers, so one rank should do it for all.
void require_same_tokens(const OpenedModel& target);

}  // namespace shoal
