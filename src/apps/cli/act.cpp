#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/cli/request_batch.h"
#include "base/error.h"
#include "models/interface/policy.h"

namespace shoal::cli {

int Act::run(Job& job) const {
  EngineOptions options = engine;
  // A pipe is likely a robot, which waits for each answer.
  options.optimize = engine.optimize.value_or(input == "-" ? Objective::latency : Objective::throughput);
  Session session(job, options);

  const bool has_succeeded = answer_lines(*this, job, session, [&] {
    if (session.frontend().policy() == nullptr) {
      fail("{}: is a {} model, which gives text and no actions; run it with `shoal generate`", engine.model,
           session.model().family);
    }
    const auto read = [this](const JsonObject& line, const Path& folder) {
      return read_observation(line, {.options = generation, .observation = observation}, folder);
    };
    return LineWork{RequestSource::of_lines(input, {read, observation_keys()}),
                    settings_that_change_results(observation_options(), observation)};
  });
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
