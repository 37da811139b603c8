#include "engine/rank_workers.h"

#include <utility>

#include "base/stall.h"

namespace shoal {

RankWorkers::RankWorkers(Device& device, std::unique_ptr<Worker> target, std::unique_ptr<Worker> draft)
    : device_(device), target_(std::move(target)), draft_(std::move(draft)) {}

std::vector<Worker*> RankWorkers::all() const {
  return draft_ != nullptr ? std::vector{target_.get(), draft_.get()} : std::vector{target_.get()};
}

void RankWorkers::serve(Channel& channel, WorkClock& clock, const std::function<void()>& after_step) {
  const ExpectProgress working("running the model");
  while (const std::optional<Step> step = channel.await_step()) {
    const bool is_draft = step->is_for_draft_model;
    const WorkClock::Span busy(clock, {WorkClock::State::computing, is_draft ? "draft" : "compute", "tokens",
                                       std::ssize(step->token_ids)});
    Worker& worker = is_draft ? *draft_ : *target_;
    StepResult result = worker.run(*step);
    // A step without samples downloads nothing, and the coordinator is to time all of it.
    if (is_draft) device_.finish();
    if (worker.reports_results()) channel.send_result(std::move(result), is_draft);
    // A rank that downloads nothing would otherwise never learn that its device or a link has failed.
    device_.finish();
    after_step();
  }
}

}  // namespace shoal
