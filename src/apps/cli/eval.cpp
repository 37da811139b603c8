#include <memory>

#include "apps/cli/commands.h"
#include "apps/cli/rank_stats.h"
#include "apps/eval/evaluation.h"
#include "apps/runs/resumable.h"
#include "base/error.h"
#include "base/log.h"

namespace shoal::cli {

int Evaluate::run(Job& job) const {
  job.on_rank_zero([&] {
    validate(generation);
    if (task.by_likelihood && task.metric != eval::Metric::multiple_choice) {
      fail("--choose-by likelihood needs --metric multiple_choice");
    }
  });
  EngineOptions options = engine;
  options.optimize = engine.optimize.value_or(Objective::throughput);
  Session session(job, options);

  std::unique_ptr<eval::Evaluation> evaluation;
  job.on_rank_zero([&] {
    evaluation = std::make_unique<eval::Evaluation>(task, generation, session, output, retry_failed);
  });
  run_resumable(job, session, evaluation != nullptr ? &evaluation->journal() : nullptr,
                evaluation != nullptr && evaluation->has_work(), [&](Coordinator* coordinator) {
                  if (coordinator != nullptr) evaluation->run(job, *coordinator);
                });

  int exit_code = 0;
  job.on_rank_zero([&] {
    const eval::Summary summary = evaluation->conclude();
    if (summary.truncated > 0) {
      log_info("{} of the completions were cut at max_tokens or at the end of the context",
               summary.truncated);
    }
    if (summary.failed > 0) {
      log_warning("{} failed; --retry-failed runs those again", counted(summary.failed, "item"));
      exit_code = kExitItemsFailed;
    }
    log_info("the results are in {}", output);
    File::standard_output().write(json ? summary.to_json() : summary.to_table());
  });
  if (rank_stats) write_rank_stats(job, session, *rank_stats);
  return job.all_gather(exit_code).front();
}

}  // namespace shoal::cli
