#pragma once

#include <memory>

#include "engine/opened_model.h"

namespace shoal {

// The model that --draft-model names, or null. Throws an InputError unless it is of a kind that can draft for
// `target`.
std::unique_ptr<const OpenedModel> open_draft_model(const OpenedModel& target);

// Throws an InputError unless the token ids of the target's draft model, if it has one, mean the same as its
// own. This loads both tokenizers, so one rank should do it for all.
void require_same_tokens(const OpenedModel& target);

}  // namespace shoal
