#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "cluster/placement/plan.h"
#include "engine/draft_scheduler.h"
#include "engine/page_pool.h"
#include "engine/scheduled_sequence.h"
#include "engine/state_pool.h"
#include "layers/step.h"
#include "models/interface/sequence.h"

namespace shoal {

// Decides what each step holds. It knows nothing of devices, ranks or text.
//
// Sequences start in order of arrival, each once the pages for its prompt are free. When a completion needs a
// page and there is none, the youngest sequence gives up its own and starts again later, so the oldest always
// advances. Several steps may be out at once. Ranks run them in order, so a page can be shared or reused as
// soon as the step that writes it has been made.
//
// A decoded token may be followed by draft tokens, whose rows are all sampled. Those samples count for as
// long as they equal the draft. The noise of a sample depends only on seed and position, so the output stays
// the same. The draft tokens come from prompt lookup, or from a draft model, whose steps it also makes.
class Scheduler {
 public:
  // See PagePool for `max_idle_pages`.
  Scheduler(const Limits& limits, int64_t max_idle_pages);

  // Whether one more request could start soon. Requests hold their images, so they are best added late.
  bool wants_requests() const;
  int64_t sequence_count() const { return std::ssize(sequences_); }
  int64_t running_count() const { return running_; }
  int64_t used_pages() const { return limits_.kv_pages - free_pages(); }
  int64_t free_pages() const { return pool_.free_pages(); }
  int64_t free_states() const { return states_.free_slots(); }
  int64_t preemptions() const { return preemptions_; }
  int64_t draft_tokens() const { return draft_tokens_; }
  int64_t accepted_tokens() const { return accepted_tokens_; }
  // How much of its prompt a sequence found in the prefix cache when it first started.
  int64_t cached_tokens(int64_t id) const { return sequences_.at(id).first_match.value_or(0); }

  // Ids must rise.
  void add(int64_t id, SequenceRequest request);
  // Absent if every sequence waits for a result or for pages.
  std::optional<Step> next_step();
  // For each step of the target model, in order and before its samples: the time from sending to its result.
  void finish_step(double seconds);
  // Likewise for a step of the draft model.
  void finish_draft_step(const StepResult& samples, double seconds);
  // To be asked once of each sample that comes: whether it follows a rejected draft token, and is to be
  // dropped.
  bool discards_sample(int64_t id);
  // All samples of a step come before the next step is made.
  void obey(int64_t id, SequenceCommand command);
  // At any time. Steps that are out may still bring samples for it.
  void remove(int64_t id);

 private:
  using Sequence = ScheduledSequence;

  void extend(Sequence& sequence, int32_t token);
  void start_again_as_long(Sequence& sequence);
  void rewind(Sequence& sequence, const command::Rewind& command);
  int64_t prompt_backlog() const;
  void schedule_decodes(Step& step);
  std::vector<int32_t> take_draft(Sequence& sequence, int64_t run_tokens, int64_t most) const;
  void add_draft_tokens(int64_t id, Sequence& sequence, const std::vector<int32_t>& draft_tokens, Step& step);
  bool verify_draft_token(Sequence& sequence, int32_t token);
  std::vector<Sequence*> schedule_prompts(Step& step);
  PagePool::Match find_pages(const Sequence& sequence) const;
  PagePool::Match cut_to_snapshot(const Sequence& sequence, PagePool::Match match) const;
  std::optional<int64_t> next_pause(const Sequence& sequence) const;
  void save_state(Sequence& sequence);
  bool try_to_start(Sequence& sequence, Step& step);
  bool grow_to(int64_t positions, Sequence& sequence);
  void stop(Sequence& sequence);
  void schedule(int64_t id, Sequence& sequence, int64_t count, Step& step);
  void add_images(SequenceRequest& request, Range positions, int64_t row_shift, Step& step);

  Limits limits_;
  PagePool pool_;
  StatePool states_;
  std::deque<std::shared_ptr<const FamilyTask>> tasks_;
  ScheduledSequences sequences_;
  std::optional<DraftScheduler> drafter_;  // if there is a draft model
  int64_t running_ = 0;
  int64_t preemptions_ = 0;
  int64_t draft_tokens_ = 0;
  int64_t accepted_tokens_ = 0;
  bool reuses_prefixes_;
  // The image and the adapter whose features the first stage has, once it has run all steps.
  std::optional<std::pair<uint64_t, int32_t>> held_image_;
};

}  // namespace shoal
