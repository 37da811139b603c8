#include "engine/scheduled_sequence.h"

namespace shoal {

int64_t ScheduledSequence::with_whole_blocks(int64_t end) const {
  for (const BidirectionalBlock& block : request.prompt.blocks) {
    if (block.extent().contains(end - 1)) return block.extent().end;
  }
  return end;
}

int64_t ScheduledSequence::add_run(Range positions, Step& step) const {
  const int64_t first_row = std::ssize(step.token_ids);
  step.sequences.push_back({.first_row = static_cast<int32_t>(first_row),
                            .token_count = static_cast<int32_t>(positions.size()),
                            .context_length = static_cast<int32_t>(positions.end),
                            .first_page = static_cast<int32_t>(step.pages.size()),
                            .state = state});
  step.pages.insert(step.pages.end(), table.pages.begin(),
                    table.pages.begin() + ceil_div(positions.end, kPageTokens));
  add_tokens(positions, step);
  return first_row - positions.begin;
}

void ScheduledSequence::add_blocks(Range positions, int64_t row_shift, Step& step) const {
  for (const BidirectionalBlock& block : request.prompt.blocks) {
    for (const Range& run : block.runs) {
      const Range rows =
          Range{std::max(run.begin, positions.begin), std::min(run.end, positions.end)}.shifted(row_shift);
      if (rows.begin >= rows.end) continue;
      step.block_ends.resize(rows.begin);
      step.block_ends.resize(rows.end, static_cast<int32_t>(block.extent().end));
    }
  }
}

void ScheduledSequence::add_tokens(Range positions, Step& step) const {
  const Prompt& prompt = request.prompt;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    if (prompt.vision_tokens.contains(position)) {
      step.vision_rows.push_back(static_cast<int32_t>(step.token_ids.size()));
    }
    if (request.adapter != kNoAdapter) {
      step.adapters.resize(step.token_ids.size(), kNoAdapter);
      step.adapters.push_back(request.adapter);
    }
    step.token_ids.push_back(prompt.token_ids[position]);
    step.positions.push_back(static_cast<int32_t>(position));
    step.rotary_positions.push_back(prompt.rotary_position(position));
    const int64_t page = table.pages[position / kPageTokens];
    step.cache_slots.push_back(static_cast<int32_t>((page * kPageTokens) + (position % kPageTokens)));
  }
}

void ScheduledSequence::add_samples(int64_t id, Range positions, int64_t row_shift, Step& step) const {
  const std::vector<int32_t>& tokens = request.prompt.token_ids;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    SampleRequest& sample =
        step.samples.emplace_back(SampleRequest{.sequence = id,
                                                .row = static_cast<int32_t>(position + row_shift),
                                                .returns_hidden_state = is_rewound});
    if (is_rewound) continue;
    if (position + 1 < std::ssize(tokens)) {
      sample.known_token = tokens[position + 1];
      sample.sampling.top_logprobs = request.sampling.top_logprobs;
      continue;
    }
    sample.sampling = request.sampling;
    request.rules.apply(tokens, prompt_length, sample);
  }
}

}  // namespace shoal
