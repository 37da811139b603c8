#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "cluster/placement/plan.h"
#include "engine/draft_policy.h"
#include "engine/scheduled_sequence.h"

namespace shoal {

// Makes the steps of a replica's draft model, for the Scheduler.
//
// A *round* of them may precede a step of the target model. The draft model first catches up with the tokens
// that it has not read, and then proposes one token for each of the round's members in every *pass*. It
// samples as the request says and with the same noise, so two models that are alike choose alike.
//
// Its KV cache has the same page numbers as the target's, and is filled only when a round needs it.
class DraftScheduler {
 public:
  explicit DraftScheduler(const Limits& limits) : limits_(limits) {}

  // Whether a step of the draft model is out. No other step may be made meanwhile.
  bool is_waiting() const { return sent_.rows > 0; }
  // Absent once the round is over, when each sequence's DraftProgress says what to verify.
  std::optional<Step> next_step(ScheduledSequences& sequences, PagePool& pool);
  void finish_step(ScheduledSequences& sequences, const StepResult& samples, double seconds);

  // Of the target model's steps, which finish in order.
  void note_target_step(const DecodeShape& shape) { target_steps_.push_back(shape); }
  void finish_target_step(double seconds);
  // Before a sampled token is appended. `is_accepted` says that it has confirmed a draft token in the step.
  void note_token(ScheduledSequence& sequence, int32_t token, bool is_accepted);
  void note_end(const ScheduledSequence& sequence);

 private:
  struct Round {
    DecodeShape plain;
    DraftPlan plan;
    std::vector<int64_t> drafting;  // the members that the next pass is for
    int64_t passes = 0;
  };
  struct SentStep {
    int64_t rows = 0;
    int64_t delayed_steps = 0;  // of the target model, which it keeps the pipeline from replacing
  };

  Round plan_round(ScheduledSequences& sequences, const PagePool& pool) const;
  int64_t most_tokens(const ScheduledSequence& sequence) const;
  int64_t spare_rows(const DecodeShape& plain) const;
  void choose_who_goes_on(const ScheduledSequences& sequences);
  Step make_catch_up(ScheduledSequences& sequences, PagePool& pool) const;
  Step make_pass(ScheduledSequences& sequences, PagePool& pool);
  void offer_proposals(ScheduledSequences& sequences) const;

  Limits limits_;
  AcceptanceModel acceptance_;
  DraftPolicy policy_;
  Round round_;
  SentStep sent_;                         // has no rows unless one is out
  std::deque<DecodeShape> target_steps_;  // that are out
  double usual_output_tokens_ = 128;      // a guess, until sequences have ended
};

}  // namespace shoal
