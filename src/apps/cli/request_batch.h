#pragma once

#include <functional>
#include <memory>

#include "apps/cli/commands.h"
#include "apps/cli/request_source.h"
#include "apps/runs/origin.h"
#include "engine/session.h"

namespace shoal::cli {

// What a command makes of its --input.
struct LineWork {
  std::unique_ptr<RequestSource> source;
  Origin::Entries settings;  // its own, that results depend on
};

// Collective. Runs those requests that have no result yet, and returns on rank 0 whether all succeeded. Only
// rank 0 calls `open_work`.
bool answer_lines(const LineCommand& command, Job& job, Session& session,
                  const std::function<LineWork()>& open_work);

}  // namespace shoal::cli
