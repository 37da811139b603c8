#pragma once

#include <functional>
#include <span>

#include "apps/runs/journal.h"
#include "engine/session.h"

namespace shoal {

// Collective. Calls `work` on rank 0, once the weights are known to be those of the journals' items. Unless
// it `has_work`, no model is loaded and `work` gets no coordinator. A run that cannot be resumed has no
// journal; those and `has_work` count on rank 0 only.
void run_resumable(Job& job, Session& session, std::span<Journal* const> journals, bool has_work,
                   const std::function<void(Coordinator*)>& work);

// What Journal::Record::context is to be, for an item with these results, or with none if it failed.
int64_t limiting_context(const Session& session, std::span<const Result> results);

}  // namespace shoal
