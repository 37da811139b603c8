#include <cmath>
#include <utility>

#include "device/rig.h"

namespace shoal::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr std::array<int64_t, 5> kWidths = {1, 16, 77, 1000, 8200};

Floats row_of(std::vector<float> values) {
  Floats row(1, std::ssize(values));
  row.values = std::move(values);
  return row;
}

auto is_near(const std::vector<float>& values) { return Pointwise(FloatNear(1e-5F), values); }

Floats normalized(Rig& rig, Normalization norm, const Floats& input, const Floats& weight,
                  const Floats& bias) {
  norm.weight = rig.upload(weight.values);
  norm.bias = norm.kind == Normalization::layer ? rig.upload(bias.values) : nullptr;
  const Tensor values = rig.upload(input);
  rig->normalize(norm, values, values);
  return rig.download(values);
}

TEST_P(OnEveryDevice, CopiesWithinTheDevice) {
  int32_t* values = rig.upload(std::vector<int32_t>{1, 2, 3, 4, 5});
  rig->copy(values, 2 * sizeof(int32_t), values + 2);
  rig->copy(nullptr, 0, nullptr);
  EXPECT_THAT(rig.download(values, 5), ::testing::ElementsAre(1, 2, 1, 2, 5));
}

TEST_P(OnEveryDevice, NormsComputeWorkedExamples) {
  const Floats input = row_of({1, 7, 0, 0});
  const Floats weight = row_of({1, 2});
  const Floats bias = row_of({10, 20});
  EXPECT_THAT(normalized(rig, {Normalization::rms, 2, 1e-9F}, input, weight, bias).values,
              is_near({0.2F, 2.8F, 0, 0}));
  EXPECT_THAT(normalized(rig, {Normalization::layer, 2, 7}, input, weight, bias).values,
              is_near({9.25F, 21.5F, 10, 20}));
}

TEST_P(OnEveryDevice, NormsMatchThePlainTwin) {
  Rig oracle = Rig::oracle();
  for (const Normalization::Kind kind : {Normalization::rms, Normalization::layer}) {
    for (const int64_t width : kWidths) {
      const auto run = [&](Rig& on) {
        return normalized(on, {kind, width, 1e-5F}, Floats::random(9, 3 * width, 1),
                          Floats::random(1, width, 2), Floats::random(1, width, 3));
      };
      EXPECT_LE(largest_difference(run(rig), run(oracle)), 1e-5) << width;
    }
  }
}

TEST_P(OnEveryDevice, ANormCanAddToTheResidualStreamFirst) {
  Rig oracle = Rig::oracle();
  for (const int64_t width : kWidths) {
    const Floats weight = Floats::random(1, width, 1);
    const Floats update = Floats::random(3, width, 2);
    Floats sum = Floats::random(3, width, 3);
    const Tensor hidden = rig.upload(sum);
    const Tensor output = rig.upload_activations(Floats(3, width));
    const Normalization norm = {Normalization::rms, width, 1e-5F, rig.upload(weight.values)};
    rig->add_and_normalize(rig.upload(update), hidden, norm, output);

    std::ranges::transform(sum.values, update.values, sum.values.begin(), std::plus());
    EXPECT_EQ(rig.download(hidden).values, sum.values);
    EXPECT_LE(largest_difference(rig.download(output), normalized(oracle, norm, sum, weight, weight)),
              1e-5 + rig.rounding_error(3))
        << width;
  }
}

TEST_P(OnEveryDevice, ActivationsComputeWorkedExamples) {
  const auto activated = [&](Activation activation) {
    const Tensor values = rig.upload(row_of({-1e4F, -1, 0, 2, 1e4F}));
    rig->activate(activation, values);
    return rig.download(values).values;
  };
  EXPECT_THAT(activated(Activation::silu), is_near({0, -0.268941F, 0, 1.761594F, 1e4F}));
  EXPECT_THAT(activated(Activation::sigmoid), is_near({0, 0.268941F, 0.5F, 0.880797F, 1}));
  EXPECT_THAT(activated(Activation::gelu), is_near({0, -0.158655F, 0, 1.954500F, 1e4F}));
  EXPECT_THAT(activated(Activation::gelu_tanh), is_near({0, -0.158808F, 0, 1.954598F, 1e4F}));
  EXPECT_THAT(activated(Activation::quick_gelu), is_near({0, -0.154204F, 0, 1.935659F, 1e4F}));
}

TEST_P(OnEveryDevice, GatesMatchThePlainTwin) {
  Rig oracle = Rig::oracle();
  for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh,
                                      Activation::quick_gelu, Activation::sigmoid}) {
    for (const int64_t width : kWidths) {
      Floats gate = Floats::random(20, width, 1);
      for (float& value : gate.values) value *= 12;
      const auto run = [&](Rig& on) {
        const Tensor values = on.upload_activations(rig.rounded(Floats::random(20, width, 2)));
        on->gate({activation}, on.upload_activations(rig.rounded(gate)), values);
        return on.download(values);
      };
      EXPECT_LE(largest_difference(run(rig), run(oracle)), 1e-5 + rig.rounding_error(12)) << width;
    }
  }
}

TEST_P(OnEveryDevice, AClampedGateComputesAWorkedExample) {
  const Tensor values = rig.upload(row_of({-9, 9, 1, 1}));
  rig->gate({Activation::silu, {.limit = 2, .offset = 1}}, rig.upload(row_of({2, 2, 50, -1})), values);
  EXPECT_THAT(rig.download(values).values, is_near({-1.761594F, 5.284782F, 3.523188F, -0.537883F}));
}

TEST_P(OnEveryDevice, EachRowTakesItsOwnGate) {
  Floats logits(2, 1);
  Floats rows(2, 2);
  logits.values = {0, 2};
  rows.values = {4, -6, 1, 10};
  const Tensor values = rig.upload(rows);
  rig->gate_rows(rig.upload(logits), values);
  EXPECT_THAT(rig.download(values).values, is_near({2, -3, 0.880797F, 8.807971F}));
}

TEST_P(OnEveryDevice, ASoftCapBoundsLogits) {
  const Tensor values = rig.upload(row_of({-1e4F, 0, 2, 1e4F}));
  rig->soft_cap(4, values);
  EXPECT_THAT(rig.download(values).values, is_near({-4, 0, 1.848469F, 4}));
}

TEST_P(OnEveryDevice, RotationPairsTheHalvesOfEachHead) {
  const Tensor angles = rig.upload(Floats(1, 4));
  const Tensor heads = rig.upload(row_of({1, 2, 3, 4, 5, 6, 7, 8}));
  const float quarter_turn = std::acos(0.0F);
  rig->rotary_angles({rig.upload<float>({quarter_turn / 3, 1}), rig.upload<int32_t>({2, 1}), /*amplitude=*/2},
                     rig.upload(std::vector{RotaryPosition{5, 0, 3}}), angles);
  rig->rotate_and_cache({.query_count = 2, .size = 4}, angles, {heads}, rig.upload<int32_t>({0}), {});
  EXPECT_THAT(rig.download(heads).values, is_near({-6, 4, 2, 8, -14, 12, 10, 16}));
}

TEST_P(OnEveryDevice, RotationPairsHalvesOrNeighbours) {
  const auto turned = [&](Pairing pairing) {
    const Tensor heads = rig.upload(row_of({1, 2, 3, 4, 5, 6, 7, 8}));
    rig->rotate(rig.upload(row_of({0, 1, 1, 0})), pairing, heads);
    return rig.download(heads).values;
  };
  EXPECT_THAT(turned(Pairing::halves), is_near({-3, 2, 1, 4, -7, 6, 5, 8}));
  EXPECT_THAT(turned(Pairing::neighbours), is_near({-2, 1, 3, 4, -6, 5, 7, 8}));
}

TEST_P(OnEveryDevice, NarrowAnglesTurnOnlyTheStartOfAHead) {
  for (const auto& [size, pairs] : {std::pair{6, 1}, {64, 8}}) {
    Floats angles(1, int64_t{2} * pairs);
    std::fill_n(angles.values.begin() + pairs, pairs, 1);
    Floats head = Floats::random(1, size, 1);
    const Tensor turned = rig.upload(head);
    rig->rotate_and_cache({.query_count = 1, .size = size}, rig.upload(angles), {turned},
                          rig.upload<int32_t>({0}), {});
    for (int i = 0; i < pairs; ++i) head.values[i] = -std::exchange(head.values[pairs + i], head.values[i]);
    EXPECT_THAT(rig.download(turned).values, is_near(head.values));
  }
}

TEST_P(OnEveryDevice, ANormInHalvesEqualsTheWhole) {
  Rig oracle = Rig::oracle();
  for (const int64_t width : kWidths) {
    const Floats input = Floats::random(3, width, 1);
    const Floats weight = Floats::random(1, width, 2);
    const Tensor values = rig.upload(input);
    const Tensor squares = rig.upload(Floats(3, 2)).column_range({1, 2});
    const Normalization norm = {Normalization::rms, width, 1e-5F, rig.upload(weight.values)};
    rig->sum_squares(values, squares);
    rig->normalize_by(norm, squares, values);
    EXPECT_LE(largest_difference(rig.download(values), normalized(oracle, norm, input, weight, weight)), 1e-5)
        << width;
  }
}

TEST_P(OnEveryDevice, ColumnsAreScaled) {
  Floats values(2, 2);
  values.values = {1, 2, 3, 4};
  const Tensor scaled = rig.upload(values);
  rig->scale_columns(rig.upload<float>({10, -1}), scaled);
  EXPECT_THAT(rig.download(scaled).values, is_near({10, -2, 30, -4}));
}

TEST_P(OnEveryDevice, RowsAreAddedWhereAsked) {
  Floats source(2, 1);
  source.values = {1, 2};
  const Tensor sum = rig.upload(Floats::random(3, 1, 1));
  rig->zero(sum);
  rig->add_rows(rig.upload(source), rig.upload<int32_t>({1, -1, 0}), /*scale=*/10, sum);
  rig->add(sum, sum);
  EXPECT_THAT(rig.download(sum).values, is_near({40, 0, 20}));
}

TEST_P(OnEveryDevice, RepeatedOperationsSeeNewValues) {
  const Tensor sum = rig.upload(Floats(1, 1));
  const Tensor addend = rig.upload(Floats(1, 1));
  int calls = 0;
  for (const float value : {1.0F, 10.0F, 100.0F, 1000.0F}) {
    rig->upload(std::as_bytes(std::span(&value, 1)), addend.data);
    rig->repeat(7, [&] {
      ++calls;
      rig->add(addend, sum);
    });
  }
  EXPECT_THAT(rig.download(sum).values, is_near({1111}));
  EXPECT_EQ(calls, rig->captures_graphs() ? 2 : 4);
}

}  // namespace
}  // namespace shoal::testing
