#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "engine/prompt_lookup.h"

namespace shoal {
namespace {

constexpr Symbol kNoTokenBit = Symbol{1} << 63;

// Whatever follows a symbol is cached under it, so this sets all that apart.
void qualify(Symbol& symbol, uint64_t by) { symbol = random_bits(symbol, by) | kNoTokenBit; }

void lengthen(ScheduledSequence& sequence) {
  sequence.request.prompt.is_long = true;
  qualify(sequence.symbols.front(), kNoTokenBit);
}

std::vector<Symbol> symbols_of(const Prompt& prompt, int32_t adapter) {
  std::vector<Symbol> symbols(prompt.token_ids.begin(), prompt.token_ids.end());
  for (const PromptImage& image : prompt.images) {
    for (size_t slot = 0; slot < image.positions.size(); ++slot) {
      Symbol& symbol = symbols[image.positions[slot]];
      symbol = random_bits(random_bits(image.content, image.features[slot]), symbol) | kNoTokenBit;
    }
  }
  // A block's first keys depend on its last tokens.
  for (const BidirectionalBlock& block : prompt.blocks) {
    const auto [first, end] = block.extent();
    for (int64_t position = first + 1; position < end; ++position) qualify(symbols[first], symbols[position]);
  }
  if (adapter != kNoAdapter) qualify(symbols.front(), adapter);
  return symbols;
}

}  // namespace

Scheduler::Scheduler(const Limits& limits, int64_t max_idle_pages)
    : limits_(limits),
      pool_(limits.kv_pages, max_idle_pages),
      states_(limits.state_slots, max_idle_pages > 0),
      reuses_prefixes_(max_idle_pages > 0) {
  if (limits.draft_model_len > 0) drafter_.emplace(limits);
}

int64_t Scheduler::prompt_backlog() const {
  int64_t tokens = 0;
  for (const auto& [id, sequence] : sequences_) tokens += sequence.is_decoding ? 0 : sequence.unscheduled();
  return tokens;
}

bool Scheduler::wants_requests() const {
  return sequence_count() < limits_.max_sequences &&
         prompt_backlog() < limits_.max_step_tokens * limits_.stage_count;
}

void Scheduler::add(int64_t id, SequenceRequest request) {
  const int64_t length = std::ssize(request.prompt.token_ids);
  expect(request.scored_tokens < length && request.scored_tokens + request.max_tokens > 0 &&
             length + request.max_tokens <= limits_.max_model_len,
         "a request that asks for something and fits the context");
  Sequence sequence = {.symbols = symbols_of(request.prompt, request.adapter),
                       .next_sampled = length - 1 - request.scored_tokens,
                       .prompt_length = length,
                       .acceptance = {.is_greedy = request.sampling.temperature == 0}};
  sequence.request = std::move(request);
  if (limits_.short_context > 0 && length > limits_.short_context) lengthen(sequence);
  if (sequence.request.max_tokens == 0) sequence.symbols.resize(sequence.with_whole_blocks(length - 1));
  sequence.scheduled = cut_to_snapshot(sequence, find_pages(sequence)).length;
  sequences_.emplace(id, std::move(sequence));
}

std::optional<Step> Scheduler::next_step() {
  if (drafter_) {
    if (drafter_->is_waiting()) return std::nullopt;
    if (std::optional<Step> step = drafter_->next_step(sequences_, pool_)) return step;
  }
  Step step;
  if (!tasks_.empty()) {
    step.task = std::move(tasks_.front());
    tasks_.pop_front();
    if (drafter_) drafter_->note_target_step({});
    return step;
  }
  schedule_decodes(step);
  DecodeShape decodes = {std::ssize(step.sequences), std::ssize(step.token_ids)};
  const std::vector<Sequence*> paused = schedule_prompts(step);
  pool_.end_step();
  if (step.token_ids.empty()) return std::nullopt;
  step.state_copies = states_.take_copies();
  // Copies come first in a step, so the next one makes these.
  for (Sequence* sequence : paused) save_state(*sequence);
  decodes.has_prompts = std::ssize(step.token_ids) > decodes.rows;
  if (drafter_) drafter_->note_target_step(decodes);
  return step;
}

void Scheduler::finish_step(double seconds) {
  if (drafter_) drafter_->finish_target_step(seconds);
}

void Scheduler::finish_draft_step(const StepResult& samples, double seconds) {
  if (drafter_) drafter_->finish_step(sequences_, samples, seconds);
}

// Decode tokens come first, spread over as many steps as there are stages to keep busy.
void Scheduler::schedule_decodes(Step& step) {
  const int64_t max_decodes = std::min(ceil_div(running_, limits_.stage_count), limits_.max_step_tokens);
  int64_t spare_rows = limits_.max_rows_with_drafts() - max_decodes;
  for (auto& [id, sequence] : sequences_) {
    const int64_t room = limits_.max_step_tokens - std::ssize(step.token_ids);
    if (std::ssize(step.sequences) == max_decodes || room == 0) break;
    // More than one token, if a recurrent state had to go back.
    const int64_t count = std::min(sequence.unscheduled(), room);
    if (!sequence.is_decoding || count == 0 || !grow_to(std::ssize(sequence.symbols), sequence)) continue;
    schedule(id, sequence, count, step);
    const std::vector<int32_t> draft_tokens = take_draft(sequence, count, std::min(spare_rows, room - count));
    if (!draft_tokens.empty()) add_draft_tokens(id, sequence, draft_tokens, step);
    spare_rows -= std::ssize(draft_tokens);
  }
}

// To follow the `run_tokens` that were just scheduled.
std::vector<int32_t> Scheduler::take_draft(Sequence& sequence, int64_t run_tokens, int64_t most) const {
  most =
      std::min({most, limits_.max_draft_tokens, sequence.tokens_left() - 1,
                ((std::ssize(sequence.table.pages) + pool_.free_pages()) * kPageTokens) - sequence.length()});
  if (limits_.short_context > 0 && !sequence.request.prompt.is_long) {
    most = std::min(most, limits_.short_context - sequence.length());
  }
  if (most <= 0 || sequence.request.may_rewind) return {};
  if (!drafter_) {
    return run_tokens == 1 ? propose_draft(sequence.request.prompt.token_ids, most) : std::vector<int32_t>();
  }
  std::vector<int32_t> tokens(std::min(most, sequence.draft.offered));
  for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = sequence.draft.proposals[i].token;
  return tokens;
}

void Scheduler::add_draft_tokens(int64_t id, Sequence& sequence, const std::vector<int32_t>& draft_tokens,
                                 Step& step) {
  std::vector<int32_t>& tokens = sequence.request.prompt.token_ids;
  const std::vector<int32_t>& pages = sequence.table.pages;
  const int64_t length = sequence.length();
  const int64_t end = length + std::ssize(draft_tokens);
  grow_to(end, sequence);
  StepSequence& run = step.sequences.back();
  sequence.draft_start = length - run.token_count;
  run.token_count += static_cast<int32_t>(draft_tokens.size());
  run.context_length = static_cast<int32_t>(end);
  step.pages.insert(step.pages.end(), pages.begin() + ceil_div(length, kPageTokens),
                    pages.begin() + ceil_div(end, kPageTokens));
  for (const int32_t draft_token : draft_tokens) {
    const Range position = Range{0, 1}.shifted(std::ssize(tokens));
    tokens.push_back(draft_token);
    sequence.add_samples(id, position, std::ssize(step.token_ids) - position.begin, step);
    sequence.add_tokens(position, step);
  }
  tokens.resize(length);
  sequence.draft_tokens.assign(draft_tokens.rbegin(), draft_tokens.rend());
  if (limits_.state_slots > 0) sequence.state_before_draft = states_.duplicate(sequence.state);
  draft_tokens_ += end - length;
}

// Returns whether it is accepted.
bool Scheduler::verify_draft_token(Sequence& sequence, int32_t token) {
  const bool is_accepted = token == sequence.draft_tokens.back();
  if (is_accepted) {
    sequence.draft_tokens.pop_back();
    ++accepted_tokens_;
    ++sequence.next_sampled;
    if (sequence.is_running()) ++sequence.scheduled;
  } else {
    sequence.void_samples = std::ssize(std::exchange(sequence.draft_tokens, {}));
    // Pages are simply written again, but a state has taken the wrong tokens in.
    if (sequence.state_before_draft) {
      std::swap(sequence.state, *sequence.state_before_draft);
      sequence.scheduled = sequence.draft_start;
    }
  }
  if (sequence.draft_tokens.empty()) {
    if (const auto slot = std::exchange(sequence.state_before_draft, std::nullopt)) states_.release(*slot);
  }
  return is_accepted;
}

// Prompts follow strictly in order. At most one is thus ever in the middle of an image, and one held image
// is enough. Returns those that have reached a pause.
std::vector<Scheduler::Sequence*> Scheduler::schedule_prompts(Step& step) {
  const int64_t end = std::min(std::ssize(step.token_ids) + limits_.max_prompt_tokens(prompt_backlog()),
                               limits_.max_step_tokens);
  std::vector<Sequence*> paused;
  for (auto& [id, sequence] : sequences_) {
    if (sequence.is_decoding) continue;
    const int64_t room = end - std::ssize(step.token_ids);
    if (room <= 0 || (!sequence.is_running() && !try_to_start(sequence, step))) break;
    const std::optional<int64_t> pause = next_pause(sequence);
    const int64_t cut = std::min(pause.value_or(std::ssize(sequence.symbols)), sequence.scheduled + room);
    schedule(id, sequence, sequence.with_whole_blocks(cut) - sequence.scheduled, step);
    if (sequence.scheduled == pause) paused.push_back(&sequence);
    if (!sequence.is_decoding) break;
  }
  return paused;
}

// A position that is sampled has to run, cached or not. So does the end of a prompt whose state is kept.
PagePool::Match Scheduler::find_pages(const Sequence& sequence) const {
  const int64_t most = sequence.request.may_rewind ? sequence.prompt_length - 1 : sequence.next_sampled;
  return pool_.find(sequence.prefix(most));
}

PagePool::Match Scheduler::cut_to_snapshot(const Sequence& sequence, PagePool::Match match) const {
  while (limits_.state_slots > 0) {
    const int64_t length = states_.longest_snapshot(sequence.prefix(match.length));
    if (length == match.length) break;
    match = pool_.find(sequence.prefix(length));
  }
  return match;
}

// Where a chunk must end so that the recurrent state can be saved: at a prompt that may be returned to, at a
// branch, and after the last image, which other questions may follow.
std::optional<int64_t> Scheduler::next_pause(const Sequence& sequence) const {
  if (limits_.state_slots == 0 || sequence.is_rewound) return std::nullopt;
  std::vector<int64_t> pauses = {sequence.branch};
  const std::vector<PromptImage>& images = sequence.request.prompt.images;
  if (sequence.request.may_rewind) {
    pauses.push_back(sequence.prompt_length);
  } else if (reuses_prefixes_ && !images.empty()) {
    pauses.push_back(images.back().positions.back() + 1);
  }
  std::erase_if(pauses, [&](int64_t pause) {
    return pause <= sequence.scheduled || pause > std::ssize(sequence.symbols);
  });
  return pauses.empty() ? std::nullopt : std::optional(std::ranges::min(pauses));
}

void Scheduler::save_state(Sequence& sequence) {
  if (sequence.request.may_rewind && sequence.scheduled == sequence.prompt_length) {
    sequence.prompt_state = states_.duplicate(sequence.state);
  } else if (states_.free_slots() > 0) {
    states_.release(states_.duplicate(sequence.state), sequence.prefix(sequence.scheduled),
                    sequence.scheduled == sequence.branch);
  }
}

bool Scheduler::try_to_start(Sequence& sequence, Step& step) {
  // One that was preempted may still wait for a sample.
  const int64_t length = std::ssize(sequence.symbols);
  if (running_ == limits_.max_sequences || sequence.next_sampled == length) return false;
  const PagePool::Match in_pages = find_pages(sequence);
  const PagePool::Match match = cut_to_snapshot(sequence, in_pages);
  // Each of the others keeps a page to grow into, or this one would be preempted at once.
  if (pool_.cost_of(match, length) + running_ > pool_.free_pages()) return false;
  sequence.table = pool_.claim(match, length, step.copies);
  sequence.scheduled = match.length;
  sequence.first_match = sequence.first_match.value_or(match.length);
  ++running_;
  if (limits_.state_slots > 0) sequence.state = states_.claim(sequence.prefix(match.length));
  // A pause costs a step, which a few tokens do not repay.
  sequence.branch = in_pages.length >= match.length + kPageTokens ? in_pages.length : 0;
  return true;
}

// At the cost of younger sequences. Returns whether theirs were enough.
bool Scheduler::grow_to(int64_t positions, Sequence& sequence) {
  while (std::ssize(sequence.table.pages) * kPageTokens < positions) {
    for (auto youngest = sequences_.rbegin(); pool_.free_pages() == 0; ++youngest) {
      if (&youngest->second == &sequence) return false;
      if (!youngest->second.is_running()) continue;
      stop(youngest->second);
      ++preemptions_;
    }
    pool_.grow(sequence.table);
  }
  return true;
}

void Scheduler::stop(Sequence& sequence) {
  pool_.publish(sequence.table, sequence.prefix(sequence.settled()));
  pool_.release(sequence.table);
  if (const auto slot = std::exchange(sequence.prompt_state, std::nullopt)) states_.release(*slot);
  if (const auto slot = std::exchange(sequence.state_before_draft, std::nullopt)) {
    states_.release(*slot, sequence.prefix(sequence.draft_start));
  }
  if (limits_.state_slots > 0) {
    const bool is_reusable = !sequence.request.may_rewind && sequence.draft_tokens.empty();
    states_.release(sequence.state, sequence.prefix(is_reusable ? sequence.scheduled : 0));
  }
  sequence.scheduled = 0;
  sequence.is_decoding = false;
  sequence.draft = {};
  --running_;
}

void Scheduler::schedule(int64_t id, Sequence& sequence, int64_t count, Step& step) {
  const Range positions = {sequence.scheduled, sequence.scheduled + count};
  const int64_t row_shift = sequence.add_run(positions, step);
  add_images(sequence.request, positions, row_shift, step);
  sequence.add_blocks(positions, row_shift, step);
  // The last token of a prompt that is only scored runs for its block's sake alone.
  const int64_t last_sampled = sequence.request.max_tokens == 0 ? sequence.prompt_length - 1 : positions.end;
  sequence.add_samples(id, {sequence.next_sampled, std::min(positions.end, last_sampled)}, row_shift, step);
  sequence.next_sampled = std::max(sequence.next_sampled, positions.end);
  sequence.scheduled = positions.end;
  if (!sequence.is_decoding || sequence.settled() / kPageTokens > sequence.table.sealed) {
    pool_.publish(sequence.table, sequence.prefix(sequence.settled()));
  }
  sequence.is_decoding = sequence.unscheduled() == 0;
}

// `row_shift` turns a position into a row of the step.
void Scheduler::add_images(SequenceRequest& request, Range positions, int64_t row_shift, Step& step) {
  for (PromptImage& image : request.prompt.images) {
    if (image.positions.front() >= positions.end) break;
    const std::shared_ptr<const ImageInput> input = std::move(image.input);
    const auto first = std::ranges::lower_bound(image.positions, positions.begin);
    ImageUse use = {.adapter = request.adapter};
    for (auto slot = first; slot != image.positions.end() && *slot < positions.end; ++slot) {
      use.rows.push_back(static_cast<int32_t>(*slot + row_shift));
      if (image.replaces_tokens) step.token_ids[use.rows.back()] = blanked(step.token_ids[use.rows.back()]);
      use.features.push_back(image.features[slot - image.positions.begin()]);
    }
    if (use.rows.empty()) continue;
    const std::pair encoding(image.content, request.adapter);
    const bool is_held = std::exchange(held_image_, encoding) == encoding &&
                         (reuses_prefixes_ || first != image.positions.begin());
    if (!is_held) use.image = input != nullptr ? input : image.remake_input();
    step.images.push_back(std::move(use));
    step.has_images = true;
  }
}

bool Scheduler::discards_sample(int64_t id) {
  int64_t& count = sequences_.at(id).void_samples;
  if (count == 0) return false;
  --count;
  return true;
}

void Scheduler::obey(int64_t id, SequenceCommand command) {
  if (const auto* extension = std::get_if<command::Extend>(&command)) {
    extend(sequences_.at(id), extension->token);
  } else if (const auto* rewinding = std::get_if<command::Rewind>(&command)) {
    rewind(sequences_.at(id), *rewinding);
  } else if (auto* task = std::get_if<command::RunTask>(&command)) {
    tasks_.push_back(std::make_shared<const FamilyTask>(FamilyTask{id, std::move(task->inputs)}));
  }
}

void Scheduler::extend(Sequence& sequence, int32_t token) {
  const bool is_accepted = !sequence.draft_tokens.empty() && verify_draft_token(sequence, token);
  if (drafter_) drafter_->note_token(sequence, token, is_accepted);
  sequence.request.prompt.token_ids.push_back(token);
  sequence.symbols.push_back(token);
  if (limits_.short_context > 0 && sequence.length() == limits_.short_context + 1) {
    start_again_as_long(sequence);
  }
}

// As in transformers, all its keys are computed again. It keeps its place, since it could otherwise wait for
// pages that younger prompts hold while they wait for it.
void Scheduler::start_again_as_long(Sequence& sequence) {
  lengthen(sequence);
  if (!sequence.is_running()) return;
  pool_.release(sequence.table);
  sequence.scheduled = 0;
  sequence.is_decoding = false;
  sequence.draft = {};
  if (grow_to(sequence.length(), sequence)) return;
  stop(sequence);
  ++preemptions_;
}

void Scheduler::rewind(Sequence& sequence, const command::Rewind& command) {
  const auto& [tokens, hidden_rows] = command;
  const int64_t length = sequence.prompt_length + std::ssize(tokens);
  expect(sequence.request.may_rewind && !sequence.is_rewound && hidden_rows <= std::ssize(tokens) &&
             length <= limits_.max_model_len,
         "one rewind, after which the sequence fits the context");
  if (sequence.is_running() && !grow_to(length, sequence)) {
    stop(sequence);
    ++preemptions_;
  }
  if (sequence.scheduled > sequence.prompt_length && sequence.prompt_state) {
    states_.copy(*sequence.prompt_state, sequence.state);
  }
  sequence.scheduled = sequence.settled();
  sequence.request.prompt.token_ids.resize(sequence.prompt_length);
  sequence.symbols.resize(sequence.prompt_length);
  for (const int32_t token : tokens) extend(sequence, token);
  sequence.next_sampled = length - hidden_rows;
  sequence.is_decoding = false;
  sequence.is_rewound = true;
}

void Scheduler::remove(int64_t id) {
  Sequence& sequence = sequences_.at(id);
  if (drafter_) drafter_->note_end(sequence);
  if (sequence.is_running()) stop(sequence);
  sequences_.erase(id);
  std::erase_if(tasks_, [&](const auto& task) { return task->sequence == id; });
  pool_.end_step();  // what it has just published was written by earlier steps
}

}  // namespace shoal
