#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "device/rig.h"

namespace shoal::testing {
namespace {

struct Inputs {
  Inputs(const Heads& heads, int64_t query_rows, int64_t key_rows)
      : queries(Floats::random(query_rows, heads.query_count * heads.size, 1)),
        keys(Floats::random(key_rows, heads.kv_count * heads.size, 2)),
        values(Floats::random(key_rows, heads.kv_count * heads.size, 3)) {}

  Floats queries;
  Floats keys;
  Floats values;
};

// The definition, for one row of queries and a run of key rows.
void attend_by_definition(const Heads& heads, const Inputs& inputs, int64_t row, Range key_rows,
                          Floats& output) {
  for (int64_t head = 0; head < heads.query_count; ++head) {
    const int64_t start = (row * output.cols) + (head * heads.size);
    const float* query = &inputs.queries.values[start];
    std::vector<double> sum(heads.size);
    double total = 0;
    for (int64_t key_row = key_rows.begin; key_row < key_rows.end; ++key_row) {
      const int64_t at =
          (key_row * inputs.keys.cols) + ((heads.first_in_group + head) / heads.group * heads.size);
      const double weight = std::exp(
          heads.score_scale * std::inner_product(query, query + heads.size, &inputs.keys.values[at], 0.0));
      total += weight;
      for (int64_t i = 0; i < heads.size; ++i) sum[i] += weight * inputs.values.values[at + i];
    }
    for (int64_t i = 0; i < heads.size; ++i) output.values[start + i] = static_cast<float>(sum[i] / total);
  }
}

// Scores are scaled up, so that a few keys dominate and a wrong one shows.
std::vector<Heads> every_head_layout() {
  const auto sharp = [](int64_t size) { return 6 / std::sqrt(static_cast<float>(size)); };
  return {{.query_count = 9, .kv_count = 3, .size = 16, .group = 3, .score_scale = sharp(16)},
          {.query_count = 2, .kv_count = 2, .size = 72, .score_scale = sharp(72)},
          {.query_count = 2, .kv_count = 1, .size = 256, .group = 4, .score_scale = sharp(256)},
          {.query_count = 4,
           .kv_count = 2,
           .size = 64,
           .group = 7,
           .first_in_group = 4,
           .score_scale = sharp(64)},
          {.query_count = 1, .kv_count = 1, .size = 6, .score_scale = sharp(6)}};
}

// A decode token, a whole prompt and a later chunk of one, on pages in reverse order.
struct RaggedBatch {
  RaggedBatch() {
    int32_t next_page = kPageCount;
    for (const auto& [tokens, context] : {std::pair{1, 131}, {37, 37}, {1, 1}, {20, 84}, {1, 64}}) {
      sequences.push_back({query_rows, tokens, context, static_cast<int32_t>(pages.size())});
      query_rows += tokens;
      for (int32_t position = 0; position < context; ++position) {
        if (position % kPageTokens == 0) pages.push_back(--next_page);
        slots.push_back(static_cast<int32_t>((pages.back() * kPageTokens) + (position % kPageTokens)));
      }
    }
  }

  Floats by_definition(const Heads& heads, int64_t window, const Inputs& inputs) const {
    Floats output(query_rows, inputs.queries.cols);
    int64_t first_key = 0;
    for (const StepSequence& sequence : sequences) {
      for (int64_t token = 0; token < sequence.token_count; ++token) {
        const int64_t end = sequence.context_length - sequence.token_count + token + 1;
        const Range visible = {window == 0 ? 0 : std::max<int64_t>(end - window, 0), end};
        attend_by_definition(heads, inputs, sequence.first_row + token, visible.shifted(first_key), output);
      }
      first_key += sequence.context_length;
    }
    return output;
  }

  static constexpr int32_t kPageCount = 14;
  int32_t query_rows = 0;
  std::vector<StepSequence> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> slots;  // of every cached token, sequence after sequence
};

TEST_P(OnEveryDevice, PagedAttentionFollowsItsDefinition) {
  const RaggedBatch batch;
  const PagedBatch paged = {rig.upload(batch.sequences), std::ssize(batch.sequences),
                            rig.upload(batch.pages)};
  for (const Heads& heads : every_head_layout()) {
    const Inputs inputs(heads, batch.query_rows, std::ssize(batch.slots));
    // Unused slots hold NaNs, as a failed request may leave them.
    const int64_t cache_values = RaggedBatch::kPageCount * kPageTokens * 2 * inputs.keys.cols;
    const KvCache cache = {rig.upload(std::vector<int32_t>(cache_values, -1)), rig->cache_dtype()};
    rig->write_cache(heads, rig.upload(inputs.keys), rig.upload(inputs.values), rig.upload(batch.slots),
                     cache);
    for (const int64_t window : {0, 1, 32, 45}) {
      const Tensor output = rig.upload(Floats(batch.query_rows, inputs.queries.cols));
      rig->attend_cached(heads, window, paged, cache, rig.upload(inputs.queries), output);
      EXPECT_LE(largest_difference(rig.download(output), batch.by_definition(heads, window, inputs)),
                is_exact() ? 1e-5 : 3e-3)
          << fmt::format("heads of {}, window {}", heads.size, window);
    }
  }
}

TEST_P(OnEveryDevice, UnmaskedAttentionFollowsItsDefinition) {
  constexpr int64_t kGroups = 3;
  for (const Heads& heads : every_head_layout()) {
    for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{1, 4}, {50, 65}}) {
      const Inputs inputs(heads, kGroups * queries, kGroups * keys);
      Floats expected(inputs.queries.rows, inputs.queries.cols);
      const Tensor output = rig.upload(expected);
      rig->attend(heads, kGroups, rig.upload(inputs.queries), rig.upload(inputs.keys),
                  rig.upload(inputs.values), output);
      for (int64_t row = 0; row < expected.rows; ++row) {
        attend_by_definition(heads, inputs, row, deal(inputs.keys.rows, kGroups, row / queries), expected);
      }
      EXPECT_LE(largest_difference(rig.download(output), expected), 1e-5) << "heads of " << heads.size;
    }
  }
}

}  // namespace
}  // namespace shoal::testing
