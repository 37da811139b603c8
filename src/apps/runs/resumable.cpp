#include "apps/runs/resumable.h"

#include <algorithm>

namespace shoal {

void run_resumable(Job& job, Session& session, std::span<Journal* const> journals, bool has_work,
                   const std::function<void(Coordinator*)>& work) {
  struct Needs {
    bool model;
    bool digest;
  };
  const bool is_doubted = std::ranges::any_of(journals, [&](const Journal* it) {
    return has_work || !it->vouches_for_weights(session.weight_stamp());
  });
  const Needs needs = job.all_gather(Needs{has_work, is_doubted}).front();
  const auto confirm_and_work = [&](Coordinator* coordinator) {
    for (Journal* journal : journals) {
      if (needs.digest) journal->confirm_weights(session.weight_digests(), session.weight_stamp());
    }
    work(coordinator);
  };
  if (needs.model) {
    session.run([&](Coordinator& coordinator) { confirm_and_work(&coordinator); }, needs.digest);
    return;
  }
  if (needs.digest) session.digest_weights();
  job.on_rank_zero([&] { confirm_and_work(nullptr); });
}

int64_t limiting_context(const Session& session, std::span<const Result> results) {
  const int64_t context = session.plan().limits.max_model_len;
  const auto fills_context = [&](const Result& it) {
    return it.finish_reason == FinishReason::length && it.prompt_tokens + std::ssize(it.token_ids) == context;
  };
  const bool may_be_limited = results.empty() || std::ranges::any_of(results, fills_context);
  return may_be_limited && context < session.model().max_positions ? context : 0;
}

}  // namespace shoal
