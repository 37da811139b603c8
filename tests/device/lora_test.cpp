#include <fmt/format.h>

#include <cmath>

#include "device/rig.h"

namespace shoal::testing {
namespace {

constexpr int64_t kMaxRank = 19;
constexpr std::array<Range, 2> kParts = {{{0, 45}, {45, 115}}};
constexpr int64_t kOutputs = kParts.back().end;
constexpr int64_t kWideOutputs = 400;  // of which the adapters leave the last alone
// By adapter and part.
constexpr std::array<int64_t, 4> kRanks = {kMaxRank, 0, 4, 16};

// Two adapters for two fused matrices, with values that bfloat16 holds.
class Adapters {
 public:
  Adapters(const Rig& rig, int64_t inputs) {
    for (size_t index = 0; index < kRanks.size(); ++index) {
      a_.push_back(rig.rounded(Floats::random(kRanks.at(index), inputs, index)));
      b_.push_back(rig.rounded(Floats::random(kParts.at(index % 2).size(), kRanks.at(index), ~index)));
    }
  }

  LoraTable place(Rig& rig, Range columns) const {
    const DType dtype = rig->activation_dtype();
    const auto upload = [&](const Floats& floats) {
      std::vector<std::byte> bytes((floats.values.size() + 1) * size_of(dtype));
      narrow(floats.values, dtype, bytes.data());
      return Tensor{rig.upload(bytes), floats.rows, floats.cols, floats.cols, dtype};
    };
    std::vector<LoraFactors> factors;
    for (size_t index = 0; index < kRanks.size(); ++index) {
      const Floats& b = b_[index];
      Floats a(b.cols, columns.size());
      Floats tiles(ceil_div(b.rows, kLoraTileOutputs) * b.cols, kLoraTileOutputs);
      for (int64_t r = 0; r < b.cols; ++r) {
        std::copy_n(&a_[index].values[(r * a_[index].cols) + columns.begin], a.cols, &a.values[r * a.cols]);
        for (int64_t i = 0; i < b.rows; ++i) {
          tiles.view().row((i / kLoraTileOutputs * b.cols) + r)[i % kLoraTileOutputs] =
              b.values[(i * b.cols) + r];
        }
      }
      factors.push_back({upload(a), upload(tiles), kParts.at(index % 2)});
    }
    return {rig.upload(factors), std::ssize(kParts), kMaxRank, kParts.back().size(), dtype};
  }

  void add_to(Floats& output, const Floats& input, const std::vector<int32_t>& ids) const {
    for (int64_t token = 0; token < input.rows; ++token) {
      for (size_t part = 0; part < kParts.size() && ids[token] != kNoAdapter; ++part) {
        const Floats& a = a_[(kParts.size() * ids[token]) + part];
        const Floats& b = b_[(kParts.size() * ids[token]) + part];
        for (int64_t r = 0; r < a.rows; ++r) {
          double inner = 0;
          for (int64_t i = 0; i < a.cols; ++i) {
            inner += double{a.values[(r * a.cols) + i]} * input.values[(token * a.cols) + i];
          }
          float* sums = output.view().row(token) + kParts.at(part).begin;
          for (int64_t i = 0; i < b.rows; ++i) {
            sums[i] += static_cast<float>(inner * b.values[(i * b.cols) + r]);
          }
        }
      }
    }
  }

 private:
  std::vector<Floats> a_;
  std::vector<Floats> b_;  // [output][r]
};

// In runs of one to five rows.
std::vector<int32_t> mixed_ids(int64_t tokens) {
  std::vector<int32_t> ids(tokens);
  for (int32_t token = 0; token < tokens; ++token) ids[token] = (((token / 5) + (token / 7) + 2) % 3) - 1;
  return ids;
}

TEST_P(OnEveryDevice, EachRowGainsItsOwnAdaptersProduct) {
  for (const auto& [tokens, inputs] : {std::pair{1, 2304}, {9, 77}, {41, 128}}) {
    SCOPED_TRACE(fmt::format("{} tokens of {}", tokens, inputs));
    const Adapters adapters(rig, inputs);
    const Floats input = rig.rounded(Floats::random(tokens, inputs, 1));
    const std::vector<int32_t> ids = mixed_ids(tokens);
    Floats expected = Floats::random(tokens, kOutputs, 2);
    const Tensor output = rig.upload(expected);
    const LoraTable table = adapters.place(rig, {0, inputs});
    const RowAdapters rows = {rig.upload(ids)};
    const Tensor inner = rig.upload(Floats(tokens, table.inner_width()));
    rig->lora_shrink(table, rows, /*segment=*/0, rig.upload_activations(input), inner);
    rig->lora_expand(table, rows, inner, output);
    adapters.add_to(expected, input, ids);
    EXPECT_LE(largest_difference(rig.download(output), expected), 2e-5 * std::sqrt(inputs));
  }
}

// Matrices of few and of many weights, for which CPUs deal the work out differently.
TEST_P(OnEveryDevice, AnAdaptedMatrixGivesTheBitsOfItsThreeSteps) {
  for (const auto& [tokens, inputs] : {std::pair{9, 2304}, {9, 16}}) {
    const auto weight = rig->place(random_matrix(kWideOutputs, inputs, {DType::bf16}, 1));
    const LoraTable table = Adapters(rig, inputs).place(rig, {0, inputs});
    const LoraUse lora = {
        table, {rig.upload(mixed_ids(tokens))}, rig.upload(Floats(tokens, table.inner_width()))};
    const Tensor input = rig.upload_activations(Floats::random(tokens, inputs, 1));
    const Tensor apart = rig.upload(Floats(tokens, kWideOutputs));
    rig->linear(*weight, nullptr, input, apart);
    rig->add_lora(lora, input, apart);
    const Tensor together = rig.upload(Floats(tokens, kWideOutputs));
    rig->adapted_linear(*weight, nullptr, lora, input, together);
    EXPECT_EQ(rig.download(together).values, rig.download(apart).values);
  }
}

TEST_P(Reproducibly, SlicesOfAnAdaptersInputsAddUpToTheSameBits) {
  constexpr int64_t kTokens = 6;
  for (const int64_t segment : {64, 36}) {
    const int64_t inputs = 5 * segment;
    const Adapters adapters(rig, inputs);
    const Tensor input = rig.upload_activations(Floats::random(kTokens, inputs, 1));
    const auto shrink = [&](Range columns) {
      const LoraTable table = adapters.place(rig, columns);
      const int64_t width = table.inner_width();
      double* sums = rig.upload(std::vector<double>(kTokens * width));
      rig->lora_shrink(table, {.of_all = 1}, segment, input.column_range(columns),
                       {sums, kTokens, width, width, DType::f64});
      return rig.download(sums, kTokens * width);
    };
    std::vector<double> added = shrink({0, 2 * segment});
    std::ranges::transform(added, shrink({2 * segment, inputs}), added.begin(), std::plus());
    EXPECT_EQ(added, shrink({0, inputs}));
    EXPECT_NE(added.front(), 0);
  }
}

}  // namespace
}  // namespace shoal::testing
