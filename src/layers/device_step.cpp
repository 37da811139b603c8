#include "layers/device_step.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"

namespace shoal {

DeviceStep DeviceStep::upload(const Step& step, int64_t rows, int64_t max_pages, bool is_for_graph,
                              Workspace::Frame& frame) {
  expect(std::ssize(step.pages) <= max_pages, "a page table within the plan");
  std::vector<int32_t> padding(rows - std::ssize(step.token_ids));
  std::iota(padding.begin(), padding.end(), step.token_ids.size());

  // All in one buffer, because each copy to a GPU takes microseconds.
  std::vector<int32_t> words;
  const auto append_padded = [&](const std::vector<int32_t>& values, int32_t filler) {
    words.insert(words.end(), values.begin(), values.end());
    words.insert(words.end(), padding.size(), filler);
  };
  append_padded(step.token_ids, 0);
  append_padded(step.cache_slots, -1);
  for (const RotaryPosition& position : step.rotary_positions) {
    std::ranges::copy(position, std::back_inserter(words));
  }
  words.resize(words.size() + (padding.size() * std::tuple_size_v<RotaryPosition>));

  const int64_t first_sample = std::ssize(words);
  std::vector<int32_t> sampled_vision_rows;
  for (int32_t index = 0; index < std::ssize(step.samples); ++index) {
    words.push_back(step.samples[index].row);
    if (std::ranges::binary_search(step.vision_rows, words.back())) sampled_vision_rows.push_back(index);
  }
  words.insert(words.end(), padding.begin(), padding.end());

  const int64_t first_sequence = std::ssize(words);
  const auto append_sequence = [&](const StepSequence& sequence) {
    std::ranges::copy(std::bit_cast<std::array<int32_t, 5>>(sequence), std::back_inserter(words));
  };
  std::ranges::for_each(step.sequences, append_sequence);
  for (const int32_t row : padding) append_sequence({.first_row = row, .token_count = 1});
  int64_t sequence_count = std::ssize(step.sequences) + std::ssize(padding);
  for (; is_for_graph && sequence_count < rows; ++sequence_count) {
    append_sequence({.first_row = static_cast<int32_t>(rows)});
  }

  // A CUDA graph must serve any adapters, and so has them even if this step has none.
  const bool has_adapters = is_for_graph || !step.adapters.empty();
  const int64_t first_adapter = std::ssize(words);
  const auto adapter_of = [&](int64_t row) {
    return row < std::ssize(step.adapters) ? step.adapters[row] : kNoAdapter;
  };
  if (has_adapters) {
    for (int64_t row = 0; row < rows; ++row) words.push_back(adapter_of(row));
    for (int64_t i = first_sample; i < first_sequence; ++i) words.push_back(adapter_of(words[i]));
  }

  const int64_t first_block_end = std::ssize(words);
  words.insert(words.end(), step.block_ends.begin(), step.block_ends.end());
  if (!step.block_ends.empty()) words.resize(first_block_end + rows);

  const int64_t first_page = std::ssize(words);
  words.insert(words.end(), step.pages.begin(), step.pages.end());

  const int32_t* copy = frame.upload(words, first_page + max_pages);
  return {.rows = rows,
          .has_images = step.has_images,
          .token_ids = copy,
          .positions = reinterpret_cast<const RotaryPosition*>(copy + (2 * rows)),
          .cache_slots = copy + rows,
          .batch = {reinterpret_cast<const StepSequence*>(copy + first_sequence), sequence_count,
                    copy + first_page, step.block_ends.empty() ? nullptr : copy + first_block_end},
          .sample_count = first_sequence - first_sample,
          .sampled_rows = copy + first_sample,
          .types = TokenTypes::upload(rows, step.vision_rows, frame),
          .sampled_types = TokenTypes::upload(std::ssize(step.samples), sampled_vision_rows, frame),
          .adapters = {has_adapters ? copy + first_adapter : nullptr},
          .sampled_adapters = {has_adapters ? copy + first_adapter + rows : nullptr}};
}

}  // namespace shoal
