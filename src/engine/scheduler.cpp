#include "engine/scheduler.h"

#include <algorithm>

#include "core/error.h"

namespace shoal {
namespace {

// `row_shift` turns a position into a row of the step.
void add_images(std::vector<PromptImage>& images, Range positions, int64_t row_shift, Step& step) {
  for (PromptImage& image : images) {
    ImageUse use;
    for (auto slot = std::ranges::lower_bound(image.positions, positions.begin);
         slot != image.positions.end() && *slot < positions.end; ++slot) {
      use.rows.push_back(static_cast<int32_t>(*slot + row_shift));
      use.features.push_back(image.features[slot - image.positions.begin()]);
    }
    if (use.rows.empty()) continue;
    use.image = std::move(image.input);
    step.images.push_back(std::move(use));
  }
}

void add_samples(int64_t id, const SequenceRequest& request, Range positions, int64_t row_shift, Step& step) {
  const std::vector<int32_t>& tokens = request.prompt.token_ids;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const auto row = static_cast<int32_t>(position + row_shift);
    if (position + 1 == std::ssize(tokens)) {
      SampleRequest& sample =
          step.samples.emplace_back(SampleRequest{.sequence = id, .row = row, .sampling = request.sampling});
      if (request.sampling.repetition_penalty != 1) sample.seen_tokens = tokens;
    } else if (request.scores_prompt) {
      step.samples.push_back({.sequence = id, .row = row, .known_token = tokens[position + 1]});
    }
  }
}

}  // namespace

Scheduler::Scheduler(const Limits& limits, int stage_count) : limits_(limits), stage_count_(stage_count) {}

bool Scheduler::wants_requests() const {
  int64_t prompt_backlog = 0;
  for (const auto& [id, sequence] : sequences_) {
    prompt_backlog += std::max<int64_t>(sequence.prompt_length - sequence.scheduled, 0);
  }
  return std::ssize(sequences_) < limits_.max_sequences &&
         prompt_backlog < limits_.max_step_tokens * stage_count_;
}

void Scheduler::add(int64_t id, SequenceRequest request) {
  const int64_t length = std::ssize(request.prompt.token_ids);
  expect(length > 0 && request.max_tokens > 0 && length + request.max_tokens <= limits_.max_model_len,
         "a request that fits the context");
  sequences_.emplace(id, Sequence{.request = std::move(request), .prompt_length = length});
}

std::optional<Step> Scheduler::next_step() {
  Step step;
  const auto room = [&] { return limits_.max_step_tokens - std::ssize(step.token_ids); };
  // Replies come first, spread over as many steps as there are stages to keep busy.
  const int64_t max_replies = std::min(ceil_div(started_, stage_count_), limits_.max_step_tokens);
  for (auto& [id, sequence] : sequences_) {
    if (std::ssize(step.sequences) == max_replies) break;
    if (sequence.scheduled >= sequence.prompt_length && sequence.unscheduled() > 0) {
      schedule(id, sequence, 1, step);
    }
  }
  // Prompts follow strictly in order. At most one is thus ever half done, and one held image is enough.
  for (auto& [id, sequence] : sequences_) {
    if (sequence.scheduled >= sequence.prompt_length) continue;
    if (room() == 0 || !try_to_start(sequence)) break;
    schedule(id, sequence, std::min(sequence.unscheduled(), room()), step);
  }
  if (step.token_ids.empty()) return std::nullopt;
  return step;
}

bool Scheduler::try_to_start(Sequence& sequence) {
  if (sequence.reserved_pages > 0) return true;
  const int64_t pages = ceil_div(sequence.prompt_length + sequence.request.max_tokens, kPageTokens);
  if (started_ == limits_.max_sequences || reserved_pages_ + pages > limits_.kv_pages) return false;
  sequence.reserved_pages = pages;
  reserved_pages_ += pages;
  ++started_;
  return true;
}

int32_t Scheduler::take_page() {
  if (returned_pages_.empty()) return next_new_page_++;
  const int32_t page = returned_pages_.back();
  returned_pages_.pop_back();
  return page;
}

void Scheduler::schedule(int64_t id, Sequence& sequence, int64_t count, Step& step) {
  const Range positions = {sequence.scheduled, sequence.scheduled + count};
  const int64_t first_row = std::ssize(step.token_ids);
  while (std::ssize(sequence.pages) * kPageTokens < positions.end) sequence.pages.push_back(take_page());
  step.sequences.push_back({.first_row = static_cast<int32_t>(first_row),
                            .token_count = static_cast<int32_t>(count),
                            .context_length = static_cast<int32_t>(positions.end),
                            .first_page = static_cast<int32_t>(step.pages.size())});
  step.pages.insert(step.pages.end(), sequence.pages.begin(), sequence.pages.end());
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    step.token_ids.push_back(sequence.request.prompt.token_ids[position]);
    step.positions.push_back(static_cast<int32_t>(position));
    const int64_t page = sequence.pages[position / kPageTokens];
    step.cache_slots.push_back(static_cast<int32_t>((page * kPageTokens) + (position % kPageTokens)));
  }
  add_images(sequence.request.prompt.images, positions, first_row - positions.begin, step);
  add_samples(id, sequence.request, positions, first_row - positions.begin, step);
  sequence.scheduled = positions.end;
}

void Scheduler::extend(int64_t id, int32_t token) {
  sequences_.at(id).request.prompt.token_ids.push_back(token);
}

void Scheduler::remove(int64_t id) {
  const Sequence& sequence = sequences_.at(id);
  returned_pages_.insert(returned_pages_.end(), sequence.pages.rbegin(), sequence.pages.rend());
  reserved_pages_ -= sequence.reserved_pages;
  --started_;
  sequences_.erase(id);
}

}  // namespace shoal
