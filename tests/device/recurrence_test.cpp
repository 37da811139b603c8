#include <cmath>

#include "device/rig.h"

namespace shoal::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr int64_t kSlots = 5;

// Sequences that start, go on, and end on either side of a chunk's border. Slot 2 is nobody's.
struct Batch {
  explicit Batch(Rig& rig, bool is_padded) {
    std::vector<StepSequence> sequences = {
        {0, 1, 9, 0, 3}, {1, 70, 70, 0, 0}, {71, 17, 20, 0, 4}, {88, 2, 2, 0, 1}};
    if (is_padded) sequences.push_back({.first_row = kRows, .token_count = 1, .state = 2});
    batch = {rig.upload(sequences), std::ssize(sequences)};
    rows = kRows + (is_padded ? 1 : 0);
  }

  static constexpr int32_t kRows = 90;
  PagedBatch batch;
  int64_t rows;
};

// A failed request may leave NaN in the slots of those that start.
Floats stale_states(int64_t width) {
  Floats states = Floats::random(kSlots, width, 7);
  std::fill_n(states.values.begin(), 2 * width, NAN);
  return states;
}

struct Outcome {
  Floats output;
  Floats states;
};

Floats without_padding(Floats floats) {
  floats.rows = Batch::kRows;
  floats.values.resize(floats.rows * floats.cols);
  return floats;
}

TEST_P(OnEveryDevice, AConvolutionCarriesOnFromItsState) {
  Floats input(2, 1);
  input.values = {3, 4};
  Floats earlier(1, 2);
  earlier.values = {1, 2};
  const Tensor states = rig.upload(earlier);
  const Tensor output = rig.upload(Floats(2, 1));
  rig->convolve({3, rig.upload<float>({100, 10, 1})}, {rig.upload<StepSequence>({{0, 2, 4}}), 1}, states,
                rig.upload(input), output);
  EXPECT_THAT(rig.download(output).values, Pointwise(FloatNear(1e-4F), {123, 234}));
  EXPECT_THAT(rig.download(states).values, ::testing::ElementsAre(3, 4));
}

TEST_P(OnEveryDevice, ConvolutionsMatchThePlainTwin) {
  Rig oracle = Rig::oracle();
  for (const auto& [taps, channels] : {std::pair{4, 600}, {2, 7}, {32, 3}}) {
    const auto run = [&, taps = taps, channels = channels](Rig& on) {
      const Batch batch(on, on->captures_graphs());
      const Tensor states = on.upload(stale_states(int64_t{taps - 1} * channels));
      const Tensor output = on.upload_activations(Floats(batch.rows, channels));
      on->convolve({taps, on.upload(Floats::random(taps, channels, 1).values)}, batch.batch, states,
                   on.upload_activations(rig.rounded(Floats::random(batch.rows, channels, 2))), output);
      return Outcome{without_padding(on.download(output)), on.download(states)};
    };
    const Outcome ours = run(rig);
    const Outcome expected = run(oracle);
    EXPECT_LE(largest_difference(ours.output, expected.output), 1e-5 + rig.rounding_error(8)) << taps;
    EXPECT_EQ(largest_difference(ours.states, expected.states), 0) << taps;
  }
}

// With no decay and a beta of one, a key recalls exactly the last value that was stored under it.
TEST_P(OnEveryDevice, TheDeltaRuleReplacesWhatAKeyRecalls) {
  const auto tensor = [&](int64_t cols, const std::vector<float>& values) {
    Floats floats(3, cols);
    floats.values = values;
    return rig.upload(floats);
  };
  const Tensor output = rig.upload(Floats(3, 1));
  rig->delta_rule({.key_count = 1,
                   .key_size = 4,
                   .value_size = 1,
                   .log_rates = rig.upload<float>({0}),
                   .decay_biases = rig.upload<float>({-50})},
                  {rig.upload<StepSequence>({{0, 3, 3}}), 1}, rig.upload(Floats(1, 4)),
                  {.queries = tensor(4, {1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0}),
                   .keys = tensor(4, {5, 0, 0, 0, 0, 2, 0, 0, 3, 0, 0, 0}),
                   .values = tensor(1, {8, 6, -2}),
                   .beta_logits = tensor(1, {50, 50, 50}),
                   .decay_logits = tensor(1, {0, 0, 0})},
                  output);
  EXPECT_THAT(rig.download(output).values, Pointwise(FloatNear(1e-4F), {4, 4, -1}));
}

TEST_P(OnEveryDevice, TheDeltaRuleMatchesThePlainTwin) {
  Rig oracle = Rig::oracle();
  for (const DeltaHeads& shape : {DeltaHeads{1, 2, 128, 128}, {3, 1, 18, 41}, {1, 2, 256, 8}}) {
    const auto run = [&](Rig& on) {
      const Batch batch(on, on->captures_graphs());
      const int64_t count = shape.value_count();
      const auto random = [&](int64_t cols, uint64_t seed) {
        return on.upload_activations(rig.rounded(Floats::random(batch.rows, cols, seed)));
      };
      // One head hardly forgets, and one forgets so fast that its decays underflow.
      DeltaHeads heads = shape;
      heads.log_rates = on.upload(std::vector<float>{-5, 4, 0});
      heads.decay_biases = on.upload(std::vector<float>{0, 2, -1});
      const Tensor states = on.upload(stale_states(count * heads.key_size * heads.value_size));
      const Tensor output = on.upload_activations(Floats(batch.rows, count * heads.value_size));
      const int64_t key_width = heads.key_count * heads.key_size;
      on->delta_rule(heads, batch.batch, states,
                     {random(key_width, 1), random(key_width, 2), random(output.cols, 3), random(count, 4),
                      random(count, 5)},
                     output);
      return Outcome{without_padding(on.download(output)), on.download(states)};
    };
    const Outcome ours = run(rig);
    const Outcome expected = run(oracle);
    EXPECT_LE(largest_difference(ours.output, expected.output), 1e-5 + rig.rounding_error(1))
        << shape.key_size;
    EXPECT_LE(largest_difference(ours.states, expected.states), 1e-5) << shape.key_size;
  }
}

}  // namespace
}  // namespace shoal::testing
