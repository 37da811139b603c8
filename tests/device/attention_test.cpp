#include <fmt/format.h>

#include <cmath>
#include <complex>
#include <numeric>

#include "base/random.h"
#include "device/rig.h"

namespace shoal::testing {
namespace {

struct Inputs {
  Inputs(const Rig& rig, const Heads& heads, int64_t query_rows, int64_t key_rows)
      : queries(rig.rounded(Floats::random(query_rows, heads.query_count * heads.size, 1))),
        keys(rig.rounded(Floats::random(key_rows, heads.kv_count * heads.size, 2))),
        values(rig.rounded(Floats::random(key_rows, heads.kv_count * heads.size, 3))) {}

  Floats queries;
  Floats keys;
  Floats values;
};

// The definition, for one row of queries and a run of key rows, but for those in the `gap`.
void attend_by_definition(const Heads& heads, const Inputs& inputs, int64_t row, Range key_rows,
                          Floats& output, Range gap = {}) {
  for (int64_t head = 0; head < heads.query_count; ++head) {
    const int64_t start = (row * output.cols) + (head * heads.size);
    const float* query = &inputs.queries.values[start];
    std::vector<double> sum(heads.size);
    double total = heads.sinks != nullptr ? std::exp(double{heads.sinks[head]}) : 0;
    for (int64_t key_row = key_rows.begin; key_row < key_rows.end; ++key_row) {
      if (gap.contains(key_row)) continue;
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

// Each head's halves are the real and imaginary parts of complex numbers, and so are the angles'.
void rotate_by_definition(const Floats& angles, Floats& heads) {
  const int64_t half = angles.cols / 2;
  for (int64_t start = 0; start < std::ssize(heads.values); start += angles.cols) {
    const float* turn = &angles.values[start / heads.cols * angles.cols];
    float* head = &heads.values[start];
    for (int64_t i = 0; i < half; ++i) {
      const std::complex<float> turned =
          std::complex(head[i], head[half + i]) * std::complex(turn[i], turn[half + i]);
      head[i] = turned.real();
      head[half + i] = turned.imag();
    }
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
          {.query_count = 16, .kv_count = 2, .size = 128, .group = 8, .score_scale = sharp(128)},
          {.query_count = 1, .kv_count = 1, .size = 6, .score_scale = sharp(6)}};
}

// Sequences on pages in reverse order.
struct RaggedBatch {
  explicit RaggedBatch(const std::vector<std::pair<int32_t, int32_t>>& tokens_and_contexts) {
    int32_t next_page = kPageCount;
    for (const auto& [tokens, context] : tokens_and_contexts) {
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

  // Unused slots hold NaNs, as a failed request may leave them.
  KvCache fill_cache(Rig& rig, const Heads& heads, const Floats& angles, const Inputs& inputs,
                     Tensor queries) const {
    const int64_t words = kPageCount * kPageTokens * 2 * inputs.keys.cols * size_of(rig->cache_dtype()) / 4;
    const KvCache cache = {rig.upload(std::vector<int32_t>(words, -1)), rig->cache_dtype()};
    rig->rotate_and_cache(
        heads, rig.upload(angles),
        {queries, rig.upload_activations(inputs.keys), rig.upload_activations(inputs.values)},
        rig.upload(slots), cache);
    return cache;
  }

  Floats attend(Rig& rig, const Heads& heads, int64_t window, const KvCache& cache, Tensor queries) const {
    const Tensor output = rig.upload_activations(Floats::random(query_rows, queries.cols, 9));
    rig->attend_cached(heads, window,
                       {rig.upload(sequences), std::ssize(sequences), rig.upload(pages),
                        block_ends.empty() ? nullptr : rig.upload(block_ends)},
                       cache, queries, output);
    return rig.download(output);
  }

  static constexpr int32_t kPageCount = 42;
  int32_t query_rows = 0;
  std::vector<StepSequence> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> block_ends;
  std::vector<int32_t> slots;  // of every cached token, sequence after sequence
};

Floats no_rotation(int64_t rows, int64_t head_size) {
  Floats angles(rows, head_size);
  for (int64_t row = 0; row < rows; ++row) std::fill_n(&angles.values[row * head_size], head_size / 2, 1);
  return angles;
}

// A CPU rounds keys and values to float16. A GPU gets them as they are, and rounds weights and result.
double paged_tolerance(const Rig& rig, bool is_exact) {
  return is_exact ? 1e-5 : std::max(3e-3, rig.rounding_error(1.5));
}

void expect_the_definition(Rig& rig, bool is_exact, const RaggedBatch& batch) {
  const int64_t key_rows = std::ssize(batch.slots);
  // From no weight at all to more than float32 can hold.
  const std::vector<float> sinks = {4, -200, 0, 100, 2, 7, -1, 3, 5, 1, 6, 0, -3, 4, 8, 2};
  for (Heads heads : every_head_layout()) {
    const Inputs inputs(rig, heads, batch.query_rows, key_rows);
    const KvCache cache = batch.fill_cache(rig, heads, no_rotation(key_rows, heads.size), inputs,
                                           rig.upload_activations(Floats(key_rows, inputs.queries.cols)));
    for (const auto& [window, has_sinks] :
         {std::pair{0, false}, {1, false}, {32, false}, {45, false}, {0, true}}) {
      Heads on_device = heads;
      heads.sinks = has_sinks ? sinks.data() : nullptr;
      on_device.sinks = has_sinks ? rig.upload(sinks) : nullptr;
      EXPECT_LE(largest_difference(
                    batch.attend(rig, on_device, window, cache, rig.upload_activations(inputs.queries)),
                    batch.by_definition(heads, window, inputs)),
                paged_tolerance(rig, is_exact))
          << fmt::format("heads of {}, window {}", heads.size, window);
    }
  }
}

// Decode tokens, a whole prompt and a later chunk of one.
TEST_P(OnEveryDevice, PagedAttentionFollowsItsDefinition) {
  expect_the_definition(rig, is_exact(), RaggedBatch({{1, 131}, {37, 37}, {1, 1}, {20, 84}, {1, 64}}));
}

// A later chunk of a prompt, whose block crosses pages and tiles, has text within it, and text around it.
TEST_P(OnEveryDevice, TokensOfABidirectionalBlockSeeItsLaterOnes) {
  constexpr int32_t kEarlier = 20;
  constexpr Range kBlock = {25, 120};
  constexpr Range kGap = {60, 70};
  RaggedBatch batch({{110, kEarlier + 110}});
  const auto is_in_block = [&](int64_t position) {
    return kBlock.contains(position) && !kGap.contains(position);
  };
  for (int64_t row = 0; row < batch.query_rows; ++row) {
    batch.block_ends.push_back(is_in_block(kEarlier + row) ? kBlock.end : 0);
  }
  const int64_t key_rows = std::ssize(batch.slots);
  for (const Heads& heads : every_head_layout()) {
    const Inputs inputs(rig, heads, batch.query_rows, key_rows);
    const KvCache cache = batch.fill_cache(rig, heads, no_rotation(key_rows, heads.size), inputs,
                                           rig.upload_activations(Floats(key_rows, inputs.queries.cols)));
    for (const int64_t window : {0, 13}) {
      Floats expected(batch.query_rows, inputs.queries.cols);
      for (int64_t own = kEarlier; own < key_rows; ++own) {
        const Range visible = {window > 0 ? own + 1 - window : 0, is_in_block(own) ? kBlock.end : own + 1};
        attend_by_definition(heads, inputs, own - kEarlier, visible, expected,
                             own < kGap.begin ? kGap : Range());
      }
      EXPECT_LE(
          largest_difference(batch.attend(rig, heads, window, cache, rig.upload_activations(inputs.queries)),
                             expected),
          paged_tolerance(rig, is_exact()))
          << fmt::format("heads of {}, window {}", heads.size, window);
    }
  }
}

// A GPU splits these contexts, into more parts than the short one has pages.
TEST_P(OnEveryDevice, DecodingFollowsTheDefinitionOfAttention) {
  expect_the_definition(rig, is_exact(), RaggedBatch({{1, 1100}}));
  expect_the_definition(rig, is_exact(), RaggedBatch({{1, 33}, {1, 300}}));
}

TEST_P(OnEveryDevice, QueriesAndKeysAreRotatedAndValuesAreNot) {
  const RaggedBatch batch({{40, 40}});
  for (const Heads& heads : every_head_layout()) {
    // Quarter turns, which round nothing.
    Floats angles(batch.query_rows, heads.size);
    const int64_t half = heads.size / 2;
    for (int64_t i = 0; i < angles.rows * half; ++i) {
      const uint64_t turns = random_bits(1, i);
      angles.values[(i / half * heads.size) + (i % half) + (turns % 2 * half)] = turns % 4 < 2 ? 1 : -1;
    }
    const Inputs inputs(rig, heads, batch.query_rows, batch.query_rows);
    const Tensor queries = rig.upload_activations(inputs.queries);
    const Floats output =
        batch.attend(rig, heads, 0, batch.fill_cache(rig, heads, angles, inputs, queries), queries);
    Inputs turned = inputs;
    for (Floats* rotated : {&turned.queries, &turned.keys}) rotate_by_definition(angles, *rotated);
    EXPECT_LE(largest_difference(output, batch.by_definition(heads, 0, turned)),
              paged_tolerance(rig, is_exact()))
        << "heads of " << heads.size;
  }
}

// Rotating in the attention kernel must give the output and the cache of doing so before it.
TEST_P(OnFastGpus, ALoneTokenIsRotatedAndCachedByTheAttentionKernel) {
  for (const Heads& heads : every_head_layout()) {
    for (const auto& [context, pairs, splits] :
         {std::tuple<int32_t, int64_t, int>{1, heads.size / 2, 32}, {65, 3, 16}, {1100, heads.size / 2, 8}}) {
      const RaggedBatch batch({{1, context}});
      const Inputs inputs(rig, heads, context, context);
      const Inputs fresh(rig, heads, 1, 1);
      const auto outputs = [&, context = context, pairs = pairs] {
        const KvCache cache = batch.fill_cache(rig, heads, Floats::random(context, heads.size, 4), inputs,
                                               rig.upload_activations(inputs.queries));
        const NewTokens token = {{rig.upload_activations(fresh.queries), rig.upload_activations(fresh.values),
                                  rig.upload_activations(fresh.keys)},
                                 rig.upload(Floats::random(1, 2 * pairs, 5)),
                                 rig.upload(std::vector{batch.slots.back()})};
        const Tensor output = rig.upload_activations(fresh.queries);
        rig->cache_and_attend(heads, 0, {rig.upload(batch.sequences), 1, rig.upload(batch.pages)}, cache,
                              token, output);
        return std::pair(rig.download(output),
                         batch.attend(rig, heads, 0, cache, rig.upload_activations(fresh.queries)));
      };
      rig.gpu().choices() = {.max_attention_splits = splits};
      const auto fused = outputs();
      EXPECT_EQ(rig.gpu().take_used_paths().has(FastPath::fused_rotation), heads.size % 8 == 0);
      rig.gpu().choices() = {.banned = {FastPath::fused_rotation}};
      const auto apart = outputs();
      EXPECT_LE(largest_difference(fused.first, apart.first), paged_tolerance(rig, /*is_exact=*/false));
      EXPECT_LE(largest_difference(fused.second, apart.second), paged_tolerance(rig, /*is_exact=*/false));
    }
  }
}

TEST_P(OnEveryDevice, PaddingWritesNoCacheAndGivesZeros) {
  if (!rig->captures_graphs()) GTEST_SKIP() << "only recorded steps are padded";
  RaggedBatch batch({{1, 1}, {1, 0}});
  batch.slots.push_back(-1);
  for (const Heads& heads : every_head_layout()) {
    const Inputs inputs(rig, heads, 2, 2);
    const Tensor queries = rig.upload_activations(inputs.queries);
    const Floats output = batch.attend(
        rig, heads, 0, batch.fill_cache(rig, heads, no_rotation(2, heads.size), inputs, queries), queries);
    EXPECT_FLOAT_EQ(output.values.front(), inputs.values.values.front());
    EXPECT_THAT(std::vector(output.values.begin() + output.cols, output.values.end()), ::testing::Each(0));
  }
}

double unmasked_error(Rig& rig, const Heads& heads, int64_t groups, const Inputs& inputs) {
  Floats expected(inputs.queries.rows, inputs.queries.cols);
  const Tensor output = rig.upload_activations(expected);
  rig->attend(heads, groups, rig.upload_activations(inputs.queries), rig.upload_activations(inputs.keys),
              rig.upload_activations(inputs.values), output);
  for (int64_t row = 0; row < expected.rows; ++row) {
    attend_by_definition(heads, inputs, row, deal(inputs.keys.rows, groups, row / (expected.rows / groups)),
                         expected);
  }
  return largest_difference(rig.download(output), expected);
}

TEST_P(OnEveryDevice, UnmaskedAttentionFollowsItsDefinition) {
  constexpr int64_t kGroups = 3;
  for (const Heads& heads : every_head_layout()) {
    for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{1, 4}, {50, 65}, {48, 3}}) {
      EXPECT_LE(unmasked_error(rig, heads, kGroups, {rig, heads, kGroups * queries, kGroups * keys}),
                1e-5 + rig.rounding_error(1.5))
          << "heads of " << heads.size;
    }
  }
}

// In `fast`, a CPU rounds so many rows to 16-bit integers, which must lose less than bfloat16 does.
TEST_P(OnEveryDevice, UnmaskedAttentionOverManyRowsFollowsItsDefinition) {
  for (const Heads& heads : every_head_layout()) {
    if (heads.query_count > 4) continue;  // the emulation would take long
    for (const auto& [groups, queries, keys] : {std::array<int64_t, 3>{2, 64, 64}, {1, 300, 259}}) {
      EXPECT_LE(unmasked_error(rig, heads, groups, {rig, heads, groups * queries, groups * keys}),
                is_exact() ? 1e-5 : std::max(1e-3, rig.rounding_error(1.5)))
          << "heads of " << heads.size;
    }
  }
}

// Equal values and equal weights give the largest sums that integers have to hold.
TEST_P(OnEveryDevice, UnmaskedAttentionOverflowsNowhereAndPassesNanOn) {
  const Heads heads = {.query_count = 1, .kv_count = 1, .size = 128};
  Inputs inputs(rig, heads, 64, 256);
  for (Floats* part : {&inputs.queries, &inputs.keys, &inputs.values}) std::ranges::fill(part->values, -1);
  std::fill_n(inputs.keys.values.begin(), heads.size, 1);
  EXPECT_LE(unmasked_error(rig, heads, 1, inputs), std::max(1e-3, rig.rounding_error(1)));
  for (Floats Inputs::* part : {&Inputs::queries, &Inputs::keys, &Inputs::values}) {
    Inputs spoilt = inputs;
    (spoilt.*part).values[5 * heads.size] = std::nanf("");
    EXPECT_TRUE(std::isnan(unmasked_error(rig, heads, 1, spoilt)));
  }
}

}  // namespace
}  // namespace shoal::testing
