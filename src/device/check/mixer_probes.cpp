#include "device/check/mixer_probes.h"

#include <fmt/format.h>

#include <cmath>

#include "base/random.h"

namespace shoal::check {
namespace {

struct Run {
  int32_t tokens = 0;
  int32_t context = 0;
};

// A step on pages in falling order.
struct ProbeStep {
  explicit ProbeStep(const std::vector<Run>& runs) {
    for (const Run& run : runs) page_count += static_cast<int32_t>(ceil_div(run.context, kPageTokens));
    for (const auto [tokens, context] : runs) {
      sequences.push_back({rows(), tokens, context, static_cast<int32_t>(pages.size()),
                           static_cast<int32_t>(runs.size() - 1 - sequences.size())});
      for (int32_t position = 0; position < context; ++position) {
        if (position % kPageTokens == 0) pages.push_back(page_count - 1 - static_cast<int32_t>(pages.size()));
        (position < context - tokens ? past_slots : slots)
            .push_back(static_cast<int32_t>((pages.back() * kPageTokens) + (position % kPageTokens)));
      }
    }
  }

  int32_t rows() const { return static_cast<int32_t>(slots.size()); }
  // As for a CUDA graph: a row of padding, and an empty sequence.
  void pad() {
    sequences.push_back({.first_row = rows(), .token_count = 1});
    slots.push_back(-1);
    sequences.push_back({.first_row = rows()});
  }
  // All but each sequence's first and last token, with a gap of three.
  void add_blocks() {
    for (const StepSequence& sequence : sequences) {
      for (int32_t token = 0; token < sequence.token_count; ++token) {
        const bool is_in_block = token > 0 && token + 1 < sequence.token_count && token / 3 != 3;
        block_ends.push_back(is_in_block ? sequence.context_length - 1 : 0);
      }
    }
  }
  PagedBatch upload(Harness& harness) const {
    return {harness.upload(sequences), std::ssize(sequences), harness.upload(pages),
            block_ends.empty() ? nullptr : harness.upload(block_ends)};
  }

  int32_t page_count = 0;
  std::vector<StepSequence> sequences;
  std::vector<int32_t> pages;
  std::vector<int32_t> slots;
  std::vector<int32_t> past_slots;
  std::vector<int32_t> block_ends;
};

// These round nothing, and still tell cosine from sine and each pair from the others.
Tensor quarter_turns(Harness& harness, int64_t rows, const Operand& operand) {
  const int64_t pairs = operand.cols / 2;
  if (pairs == 0) return harness.poisoned(rows, operand);
  std::vector<float> angles(rows * operand.cols);
  for (int64_t i = 0; i < rows * pairs; ++i) {
    const uint64_t turns = random_bits(4, i);
    angles[(i / pairs * operand.cols) + (i % pairs) + (turns % 2 * pairs)] = turns % 4 < 2 ? 1 : -1;
  }
  return harness.tensor_of(angles, operand);
}

// Scores of about 2, so that a few keys dominate and a wrong one shows.
Heads sharpened(Heads heads) {
  heads.score_scale = 6 / std::sqrt(static_cast<float>(heads.size));
  return heads;
}

// The softmax's weights are rounded as well as the output.
double attention_tolerance(const Operand& output) { return 3 * output.tolerance(); }

Probe cached_probe(const AttentionUse& use, const std::string& name, const std::vector<Run>& runs) {
  return {fmt::format("{}, {}", use.describe(), name), [use, runs](Harness& harness) {
            constexpr int64_t kWindow = 45;
            ProbeStep step(runs);
            const int64_t compared_rows = step.rows();
            if (runs.size() > 1 && !harness.is_oracle()) step.pad();
            if (use.has_blocks && compared_rows > 1) step.add_blocks();
            Heads heads = sharpened(use.heads);
            if (heads.sinks != nullptr) heads.sinks = harness.random_floats(heads.query_count);
            const DType dtype = harness->cache_dtype();
            const KvCache cache = {
                harness.poisoned(step.page_count * kPageTokens, {2 * use.keys.cols, dtype}).data, dtype};

            const int64_t past = std::ssize(step.past_slots);
            const Tensor past_keys = harness.random(past, use.keys);
            const QueryKeyValue earlier = {past_keys.column_range({0, 0}), past_keys,
                                           harness.random(past, use.values)};
            harness->rotate_and_cache({.kv_count = heads.kv_count, .size = heads.size},
                                      quarter_turns(harness, past, use.angles), earlier,
                                      harness.upload(step.past_slots), cache);

            const int64_t rows = step.rows();
            const NewTokens tokens = {{harness.random(rows, use.queries), harness.random(rows, use.keys),
                                       harness.random(rows, use.values)},
                                      quarter_turns(harness, rows, use.angles),
                                      harness.upload(step.slots)};
            const PagedBatch batch = step.upload(harness);
            const Tensor output = harness.poisoned(rows, use.output);
            harness.run([&](int) {
              harness->cache_and_attend(heads, use.has_window ? kWindow : 0, batch, cache, tokens, output);
            });
            harness.read(output, attention_tolerance(use.output), compared_rows);
          }};
}

// One that goes on from its state, and one that starts and takes several chunks.
ProbeStep recurrent_step() { return ProbeStep({{1, 5}, {37, 37}}); }

}  // namespace

std::string AttentionUse::describe() const {
  return fmt::format("attention of {} over {} heads of {}{}{}{}", heads.query_count, heads.kv_count,
                     Operand{heads.size, queries.dtype, queries.is_aligned}.describe(),
                     has_window ? " in a window" : "", heads.sinks != nullptr ? " with sinks" : "",
                     has_blocks ? " and bidirectional blocks" : "");
}

Probe AttentionUse::decode_probe(int32_t context) const {
  return cached_probe(*this, fmt::format("context of {}", context), {{1, context}});
}

std::vector<Probe> AttentionUse::cached_probes() const {
  return {decode_probe(1), decode_probe(33), decode_probe(1000),
          cached_probe(*this, "a batch", {{1, 31}, {3, 66}}),
          cached_probe(*this, "prompts", {{37, 37}, {20, 84}})};
}

Probe AttentionUse::unmasked_probe(int64_t query_rows, int64_t key_rows) const {
  return {fmt::format("unmasked {}, {} by {} rows", describe(), query_rows, key_rows),
          [*this, query_rows, key_rows](Harness& harness) {
            constexpr int64_t kGroups = 2;
            const QueryKeyValue inputs = {harness.random(kGroups * query_rows, queries),
                                          harness.random(kGroups * key_rows, keys),
                                          harness.random(kGroups * key_rows, values)};
            const Tensor attended = harness.poisoned(inputs.queries.rows, output);
            harness.run([&](int) {
              harness->attend(sharpened(heads), kGroups, inputs.queries, inputs.keys, inputs.values,
                              attended);
            });
            harness.read(attended, attention_tolerance(output));
          }};
}

Probe convolution_probe(int64_t taps, const Operand& states, const Operand& input, const Operand& output) {
  return {fmt::format("convolution of {}", input.describe()), [=](Harness& harness) {
            const ProbeStep step = recurrent_step();
            const Convolution convolution = {taps, harness.random_floats(taps * input.cols)};
            const PagedBatch batch = step.upload(harness);
            const Tensor kept = harness.random(batch.sequence_count, states);
            const Tensor inputs = harness.random(step.rows(), input);
            const Tensor outputs = harness.poisoned(step.rows(), output);
            harness.run([&](int) { harness->convolve(convolution, batch, kept, inputs, outputs); });
            harness.read(outputs, output.tolerance());
            harness.read(kept, /*tolerance=*/0);
          }};
}

Probe delta_rule_probe(DeltaHeads heads, const Operand& output) {
  return {
      fmt::format("delta rule of {} heads of {} x {}", heads.value_count(), heads.key_size, heads.value_size),
      [=](Harness& harness) {
        constexpr double kTolerance = 1e-3;
        const ProbeStep step = recurrent_step();
        const auto random = [&](int64_t cols) { return harness.random(step.rows(), Operand::floats(cols)); };
        DeltaHeads own = heads;
        own.log_rates = harness.upload(std::vector<float>(heads.value_count(), -3));
        own.decay_biases = harness.random_floats(heads.value_count());
        const DeltaInputs inputs = {random(heads.key_count * heads.key_size),
                                    random(heads.key_count * heads.key_size), random(output.cols),
                                    random(heads.value_count()), random(heads.value_count())};
        const PagedBatch batch = step.upload(harness);
        const Tensor states =
            harness.random(batch.sequence_count, Operand::floats(output.cols * heads.key_size));
        const Tensor outputs = harness.poisoned(step.rows(), output);
        harness.run([&](int) { harness->delta_rule(own, batch, states, inputs, outputs); });
        harness.read(outputs, std::max(output.tolerance(), kTolerance));
        harness.read(states, kTolerance);
      }};
}

}  // namespace shoal::check
