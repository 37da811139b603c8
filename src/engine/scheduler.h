#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/prompt.h"
#include "core/step.h"
#include "plan/plan.h"

namespace shoal {

// What the scheduler needs of a request.
struct SequenceRequest {
  Prompt prompt;
  Sampling sampling;
  int64_t max_tokens = 0;
  bool scores_prompt = false;
};

// Decides what each step holds, and owns the cache's pages. It knows nothing of devices, ranks or text.
//
// Sequences start in order of arrival, each once the pages for its longest possible reply are free, so none
// is ever evicted. Several steps may be out at once; ranks run them in order.
class Scheduler {
 public:
  Scheduler(const Limits& limits, int stage_count);

  // Whether one more request could start soon. Requests hold their pictures, so they are best added late.
  bool wants_requests() const;
  int64_t sequence_count() const { return std::ssize(sequences_); }
  int64_t free_pages() const { return limits_.kv_pages - next_new_page_ + std::ssize(returned_pages_); }

  // Ids must rise.
  void add(int64_t id, SequenceRequest request);
  // Absent if every sequence waits for a result or for pages.
  std::optional<Step> next_step();
  // Once a sequence's drawn token is back, one of these two follows.
  void extend(int64_t id, int32_t token);
  void remove(int64_t id);

 private:
  struct Sequence {
    SequenceRequest request;  // its token ids grow with the reply
    int64_t prompt_length = 0;
    int64_t scheduled = 0;       // tokens already sent in a step
    int64_t reserved_pages = 0;  // 0 until it starts
    std::vector<int32_t> pages;

    int64_t unscheduled() const { return std::ssize(request.prompt.token_ids) - scheduled; }
  };

  bool try_to_start(Sequence& sequence);
  int32_t take_page();
  void schedule(int64_t id, Sequence& sequence, int64_t count, Step& step);

  Limits limits_;
  int stage_count_;
  std::map<int64_t, Sequence> sequences_;
  int64_t started_ = 0;
  int64_t reserved_pages_ = 0;
  // Returned pages are used first, so that the part of the cache in use stays small and warm.
  std::vector<int32_t> returned_pages_;
  int32_t next_new_page_ = 0;
};

}  // namespace shoal
