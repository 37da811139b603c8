#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/cli/request_batch.h"
#include "base/error.h"
#include "models/cogwam/observation_json.h"
#include "models/cogwam/policy.h"

namespace shoal::cli {

int Act::run(Job& job) const {
  EngineOptions options = engine;
  // A pipe is likely a robot, which waits for each answer.
  options.optimize = engine.optimize.value_or(input == "-" ? Objective::latency : Objective::throughput);
  Session session(job, options);

  const bool has_succeeded = answer_lines(*this, job, session, [&] {
    const auto policy = std::make_shared<const policy::Policy>(session);
    const Request defaults = {.options = generation, .observation = Observation{.num_steps = num_steps}};
    const auto read = [defaults](const JsonObject& line, const Path& folder) {
      return policy::read_request(line, defaults, folder);
    };
    LineWork work = {RequestSource::of_lines(input, {read, policy::request_keys()}),
                     [policy](const Request& request, int64_t /*sample_count*/) {
                       std::vector<PreparedRequest> one;
                       one.push_back(policy->prepare(request));
                       return one;
                     }};
    if (num_steps) work.settings["num-steps"] = std::to_string(*num_steps);
    return work;
  });
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(has_succeeded ? 0 : kExitItemsFailed).front();
}

}  // namespace shoal::cli
