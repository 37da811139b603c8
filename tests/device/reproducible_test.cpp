#include <fmt/format.h>

#include <cmath>
#include <iterator>

#include "device/rig.h"

namespace shoal::testing {
namespace {

// Some columns of a matrix, as the loader cuts them: 4-bit rows keep whole blocks.
Matrix columns_of(const Matrix& whole, Range columns) {
  MatrixPiece piece = whole.pieces.front();
  const int64_t unit = piece.quantized ? kBlockValues : 1;
  const Range stored = {(piece.lead + columns.begin) / unit * unit, round_up(piece.lead + columns.end, unit)};
  const auto cut = [&](const Memory& memory, Range kept, int64_t count) {
    const int64_t row_bytes = memory.size() / piece.rows;
    const int64_t bytes = kept.size() * row_bytes / count;
    Memory part = Memory::allocate(piece.rows * bytes);
    for (int64_t row = 0; row < piece.rows; ++row) {
      std::copy_n(memory.data() + (row * row_bytes) + (kept.begin * row_bytes / count), bytes,
                  part.data() + (row * bytes));
    }
    return part;
  };
  piece.values = cut(piece.values, stored, piece.width);
  if (piece.quantized) {
    BlockScales& blocks = *piece.quantized;
    const int64_t all = blocks.spans_in(piece.width);
    const Range spans = {(blocks.phase + stored.begin) / blocks.span, blocks.spans_in(stored.end)};
    blocks.scales = cut(blocks.scales, spans, all);
    blocks.zero_points = cut(blocks.zero_points, spans, all);
    blocks.phase = (blocks.phase + stored.begin) % blocks.span;
    if (blocks.nested) blocks.nested->first_index += stored.begin / blocks.span;
  }
  piece.lead += columns.begin - stored.begin;
  piece.width = stored.size();
  return {whole.outputs, columns.size(), {piece}};
}

std::vector<double> exact_sums(Rig& rig, const Matrix& matrix, const float* bias, int64_t segment,
                               Tensor input) {
  double* sums = rig.upload(std::vector<double>(input.rows * matrix.outputs, NAN));
  rig->linear_exactly(*rig->place(matrix), bias, segment, input,
                      {sums, input.rows, matrix.outputs, matrix.outputs, DType::f64});
  return rig.download(sums, input.rows * matrix.outputs);
}

std::vector<Storage> storages_to_sum() {
  return {{DType::f32},
          {DType::f16},
          {DType::bf16},
          {.quantization = Quantization{.nested = true}},
          {.quantization = Quantization{QuantType::fp4, /*nested=*/false, /*block_size=*/32}},
          grouped(CodeType::int4, 128, DType::f16, /*has_zero_points=*/true),
          grouped(CodeType::int8, 64, DType::bf16, /*has_zero_points=*/true),
          grouped(CodeType::e4m3, kWholeRow, DType::f32)};
}

TEST_P(Reproducibly, SlicesOfInputsAddUpToTheSameBitsAndToTheProduct) {
  struct Cut {
    int64_t tokens;
    int64_t inputs;
    int64_t segment;
    int64_t lead = 0;
  };
  Rig oracle = Rig::oracle();
  for (const Storage& storage : storages_to_sum()) {
    for (const auto [tokens, inputs, segment, lead] :
         {Cut{1, 4288, 256}, {7, 960, 192}, {40, 448, 64}, {3, 360, 72}, {2, 300, 64, 24}, {5, 50, 10}}) {
      SCOPED_TRACE(fmt::format("{} inputs", inputs));
      const Matrix matrix = random_matrix(19, inputs, storage, 1, lead);
      const Floats values = Floats::random(tokens, inputs, 2);
      const std::vector<float> biases = Floats::random(1, matrix.outputs, 3).values;
      const Tensor input = rig.upload_activations(values);
      const float* bias = rig.upload(biases);
      std::vector<double> whole = exact_sums(rig, matrix, bias, segment, input);

      std::vector<double> sum =
          exact_sums(rig, {.outputs = matrix.outputs}, bias, segment, input.column_range({}));
      for (const Range columns : {Range{3 * segment, inputs}, {0, segment}, {segment, 3 * segment}}) {
        std::ranges::transform(
            sum, exact_sums(rig, columns_of(matrix, columns), nullptr, segment, input.column_range(columns)),
            sum.begin(), std::plus());
      }
      EXPECT_EQ(sum, whole);

      const Tensor rounded = rig.upload(Floats(tokens, matrix.outputs));
      rig->round_sums({rig.upload(whole), tokens, matrix.outputs, matrix.outputs, DType::f64}, rounded);
      const Tensor expected = oracle.upload(Floats(tokens, matrix.outputs));
      oracle->linear(*oracle->place(matrix), oracle.upload(biases), oracle.upload(values), expected);
      EXPECT_LE(largest_difference(rig.download(rounded), oracle.download(expected)),
                std::sqrt(inputs) / 3 * (is_exact() ? 2e-5 : 0.06));
    }
  }
}

// Some kernels treat outliers apart.
Floats with_outliers(Floats values) {
  for (size_t i = 0; i < values.values.size(); i += 97) values.values[i] *= 40;
  return values;
}

// Every count of tokens that has loops of its own, and some beyond.
constexpr std::array<Range, 10> kBatches = {
    {{0, 1}, {1, 3}, {3, 6}, {6, 10}, {10, 15}, {15, 21}, {21, 28}, {28, 36}, {36, 45}, {45, 70}}};

TEST_P(Reproducibly, ATokensProductIsTheSameAmongAnyOthers) {
  for (const Storage& storage : storages_to_sum()) {
    const std::unique_ptr<Weight> weight = rig->place(random_matrix(37, 1000, storage, 1));
    const Tensor input = rig.upload_activations(with_outliers(Floats::random(70, weight->inputs(), 2)));
    const Tensor together = rig.upload(Floats(input.rows, weight->outputs()));
    const Tensor apart = rig.upload(Floats(input.rows, weight->outputs()));
    rig->linear(*weight, nullptr, input, together);
    for (const Range rows : kBatches) {
      rig->linear(*weight, nullptr, input.row_range(rows), apart.row_range(rows));
    }
    EXPECT_EQ(rig.download(apart).values, rig.download(together).values);
    EXPECT_THAT(rig.download(apart).values, ::testing::Each(::testing::Ne(0)));
  }
}

TEST_P(Reproducibly, ATokensExactSumsAreTheSameAmongAnyOthers) {
  for (const Storage& storage : storages_to_sum()) {
    for (const int64_t segment : {72, 576}) {
      const Matrix matrix = random_matrix(37, 1152, storage, 1, /*lead=*/segment % 64);
      const Tensor input = rig.upload_activations(with_outliers(Floats::random(70, matrix.inputs, 2)));
      std::vector<double> apart;
      for (const Range rows : kBatches) {
        std::ranges::copy(exact_sums(rig, matrix, nullptr, segment, input.row_range(rows)),
                          std::back_inserter(apart));
      }
      EXPECT_EQ(apart, exact_sums(rig, matrix, nullptr, segment, input));
    }
  }
}

TEST_P(Reproducibly, EachSegmentOfLogitsHasItsLogSumExp) {
  Floats logits(1, 5);
  logits.values = {100, 100, -3, -3, 7};
  const Tensor totals = rig.upload(Floats(1, 4));
  rig->log_sum_exps(rig.upload(logits), /*segment=*/2, totals);
  const float twice = std::log(2.0F);
  EXPECT_THAT(
      rig.download(totals).values,
      ::testing::Pointwise(::testing::FloatEq(), std::vector<float>{100 + twice, -3 + twice, 7, -INFINITY}));
}

}  // namespace
}  // namespace shoal::testing
