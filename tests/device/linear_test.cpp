#include <fmt/format.h>
#include <sys/mman.h>

#include <cmath>

#include "device/rig.h"

namespace shoal::testing {
namespace {

// Reading past its end is a segmentation fault.
Memory copy_before_a_hole(const Memory& memory) {
  if (memory.size() == 0) return memory;
  constexpr int64_t kPageBytes = 1 << 16;  // or a multiple of them
  const int64_t end = round_up(memory.size(), kPageBytes);
  const Memory pages = Memory::reserve(end + kPageBytes);
  EXPECT_EQ(mprotect(pages.data() + end, kPageBytes, PROT_NONE), 0);
  const Memory copy = pages.part({end - memory.size(), end});
  std::ranges::copy(memory.bytes(), copy.data());
  return copy;
}

// One side is float32 and the other is activations, as in a layer; which is which goes with the bias.
Floats multiply(Rig& rig, const Matrix& matrix, const Floats& input, const std::vector<float>& bias = {}) {
  const DType activations = rig->activation_dtype();
  const Tensor output =
      rig.upload(Floats::random(input.rows, matrix.outputs, 99), bias.empty() ? DType::f32 : activations);
  rig->linear(*rig->place(matrix), bias.empty() ? nullptr : rig.upload(bias),
              rig.upload(input, bias.empty() ? activations : DType::f32), output);
  return rig.download(output);
}

// Errors are measured against the usual size of a sum of that many random terms. `fast` rounds an input to
// one part in 63 of its neighbours' largest, which is 0.8% of a typical one.
void expect_like_the_oracle(Rig& rig, bool is_exact, const Matrix& matrix, const Floats& input,
                            bool has_bias) {
  Rig oracle = Rig::oracle();
  const std::vector<float> bias =
      has_bias ? Floats::random(1, matrix.outputs, 5).values : std::vector<float>();
  const double usual = std::sqrt(static_cast<double>(matrix.inputs)) / 3;
  EXPECT_LE(largest_difference(multiply(rig, matrix, input, bias), multiply(oracle, matrix, input, bias)),
            usual * (is_exact ? 2e-5 : 0.06));
}

TEST_P(OnEveryDevice, LinearComputesAWorkedExample) {
  const Memory values = Memory::allocate(6 * sizeof(float));
  std::ranges::copy(std::array<float, 6>{1, 2, 3, 4, 5, 6}, values.data<float>());
  Floats input(1, 3);
  input.values = {1, 0, -2};
  EXPECT_THAT(multiply(rig, {2, 3, {{.rows = 2, .width = 3, .values = values}}}, input, {10, 20}).values,
              ::testing::ElementsAre(5, 12));
}

// Token counts lie on both sides of each change of kernel, tile and pass.
TEST_P(OnEveryDevice, LinearMatchesThePlainTwinAtAnySize) {
  struct Size {
    int64_t tokens;
    int64_t outputs;
    int64_t inputs;
    int64_t lead = 0;
  };
  const std::vector<Size> sizes = {{1, 1, 1},     {1, 67, 64},      {1, 13, 4800},  {2, 9, 77, 33},
                                   {3, 40, 448},  {5, 17, 100, 63}, {12, 33, 1088}, {13, 8, 192},
                                   {16, 21, 576}, {17, 130, 72, 8}, {49, 50, 2368}, {300, 19, 130},
                                   {8, 16, 128},  {32, 35, 704},    {33, 16, 64},   {64, 18, 320},
                                   {65, 24, 256}, {128, 17, 64},    {150, 70, 1024}};
  const std::vector<Storage> storages = every_storage();
  uint64_t seed = 0;
  for (const Storage& storage : storages) {
    for (const Size& size : sizes) {
      SCOPED_TRACE(
          fmt::format("case {}: {} tokens, {} x {}", ++seed, size.tokens, size.outputs, size.inputs));
      expect_like_the_oracle(rig, is_exact(),
                             random_matrix(size.outputs, size.inputs, storage, seed, size.lead),
                             Floats::random(size.tokens, size.inputs, ~seed),
                             /*has_bias=*/(seed + (&storage - storages.data())) % 2 == 0);
    }
  }
}

TEST_P(OnEveryDevice, LinearFusesMatricesOfDifferentForms) {
  Matrix fused;
  for (const Storage& storage : every_storage()) {
    fused.append(random_matrix(11, 200, storage, fused.outputs, /*lead=*/fused.outputs % 64));
  }
  for (const int64_t tokens : {1, 20}) {
    expect_like_the_oracle(rig, is_exact(), fused, Floats::random(tokens, 200, 1), /*has_bias=*/true);
  }
}

// Enough rows and blocks that a GPU's thread blocks and warps each take several turns.
TEST_P(OnEveryDevice, LinearMatchesThePlainTwinOnLargeMatrices) {
  const Storage nested = {.quantization = Quantization{QuantType::nf4, /*nested=*/true}};
  for (const auto& [outputs, inputs] : {std::pair{6500, 128}, {2200, 1152}, {40, 9280}}) {
    for (const int64_t tokens : {1, 9}) {
      expect_like_the_oracle(rig, is_exact(), random_matrix(outputs, inputs, nested, 1),
                             Floats::random(tokens, inputs, 2), /*has_bias=*/false);
    }
  }
}

// As the query, key and value projections of a checkpoint: one form, but scales of their own.
TEST_P(OnEveryDevice, LinearFusesMatricesOfOneForm) {
  Matrix fused;
  for (const int64_t outputs : {40, 7, 16}) {
    Matrix part = random_matrix(outputs, 1024,
                                {.quantization = Quantization{QuantType::nf4, /*nested=*/true}}, outputs);
    BlockScales blocks = part.pieces.front().block_scales();
    NestedScales nested = blocks.nested.value_or(NestedScales());
    nested.offset = static_cast<float>(outputs) / 80;
    std::ranges::copy(Floats::random(1, 256, 1).values, nested.codebook.data<float>());
    blocks.nested = nested;
    part.pieces.front().quantized = blocks;
    fused.append(part);
  }
  for (const int64_t tokens : {1, 20, 70}) {
    expect_like_the_oracle(rig, is_exact(), fused, Floats::random(tokens, 1024, 1), /*has_bias=*/true);
  }
}

// Where blocks straddle rows, each piece has every fourth output.
TEST_P(OnEveryDevice, LinearInterleavesPieces) {
  constexpr int64_t kRows = 50;
  Matrix matrix = {.outputs = 4 * kRows, .inputs = 2000};
  for (int64_t phase = 0; phase < 4; ++phase) {
    MatrixPiece& piece = matrix.pieces.emplace_back(
        random_matrix(kRows, matrix.inputs, {.quantization = Quantization()}, phase, /*lead=*/16 * phase)
            .pieces.front());
    piece.first_output = phase;
    piece.output_step = 4;
  }
  for (const int64_t tokens : {1, 20, 70}) {
    expect_like_the_oracle(rig, is_exact(), matrix, Floats::random(tokens, matrix.inputs, 1),
                           /*has_bias=*/true);
  }
}

Floats multiply_and_gate(Rig& rig, const Matrix& matrix, const Floats& input, Activation activation) {
  const Tensor both = rig.upload_activations(Floats(input.rows, matrix.outputs));
  rig->gated_linear(*rig->place(matrix), rig.upload(Floats::random(1, matrix.outputs, 5).values), activation,
                    rig.upload_activations(input), both);
  const Floats all = rig.download(both);
  Floats gated(all.rows, all.cols / 2);
  for (int64_t row = 0; row < all.rows; ++row) {
    std::copy_n(&all.values[row * all.cols], gated.cols, &gated.values[row * gated.cols]);
  }
  return gated;
}

// Inputs are so small that sums are about 1, where the activations bend.
void expect_gates_like_the_oracle(Rig& rig, bool is_exact, const Matrix& matrix, int64_t tokens,
                                  Activation activation = Activation::silu) {
  Rig oracle = Rig::oracle();
  Floats input = Floats::random(tokens, matrix.inputs, 1);
  for (float& value : input.values) value *= 2 / std::sqrt(static_cast<float>(matrix.inputs));
  EXPECT_LE(largest_difference(multiply_and_gate(rig, matrix, input, activation),
                               multiply_and_gate(oracle, matrix, input, activation)),
            is_exact ? 2e-5 : 0.1)
      << tokens << " tokens, " << matrix.outputs << " outputs";
}

// A GPU fuses the gate if the halves have the same tiles, and the activation is a sigmoid's.
TEST_P(OnEveryDevice, AGatedLinearMatchesThePlainTwin) {
  const Storage nf4 = {.quantization = Quantization()};
  Matrix two_pieces = random_matrix(21, 256, nf4, 1);
  two_pieces.append(random_matrix(21, 256, nf4, 2));
  for (const Matrix& matrix : {random_matrix(800, 128, nf4, 1), two_pieces, random_matrix(42, 256, nf4, 1),
                               random_matrix(64, 64, {DType::bf16}, 1)}) {
    for (const int64_t tokens : {1, 5, 66, 130}) {
      expect_gates_like_the_oracle(rig, is_exact(), matrix, tokens);
    }
  }
  for (const Activation activation :
       {Activation::gelu, Activation::gelu_tanh, Activation::quick_gelu, Activation::sigmoid}) {
    expect_gates_like_the_oracle(rig, is_exact(), two_pieces, 3, activation);
  }
}

// Of 3 and 19 blocks, so that a ring has too few stages to fill, and goes round in splits of uneven length.
TEST_P(OnFastGpus, EveryVariantOfLinearMatchesThePlainTwin) {
  KernelChoices& choices = rig.gpu().choices();
  std::vector<MatmulVariant> variants = {{MatmulVariant::expanded}, {MatmulVariant::few, 4}};
  if (rig.gpu().offers(FastPath::pipelined_weights)) {
    variants.insert(variants.end(), {{MatmulVariant::pipelined}, {MatmulVariant::pipelined, 4}});
  }
  for (const MatmulVariant& variant : variants) {
    choices.launches_early = variant.waves > 1 && rig.gpu().offers(FastPath::dependent_launch);
    for (const auto& [outputs, inputs, is_nested] :
         {std::tuple{32, 192, true}, {32, 192, false}, {288, 1216, true}, {96, 1216, false}}) {
      const Matrix matrix =
          random_matrix(outputs, inputs, {.quantization = Quantization{.nested = is_nested}}, 1);
      for (const int64_t tokens : {1, 8, 16, 32, 64}) {
        SCOPED_TRACE(fmt::format("kernel {}, {} waves, {} tokens", static_cast<int>(variant.kernel),
                                 variant.waves, tokens));
        choices.matmuls = {{{outputs, inputs, tokens}, variant}};
        expect_like_the_oracle(rig, /*is_exact=*/false, matrix, Floats::random(tokens, inputs, 2),
                               /*has_bias=*/true);
        expect_gates_like_the_oracle(rig, /*is_exact=*/false, matrix, tokens);
        const FastPaths used = rig.gpu().take_used_paths();
        EXPECT_EQ(used.has(FastPath::pipelined_weights), variant.kernel == MatmulVariant::pipelined);
        EXPECT_EQ(used.has(FastPath::cublas), variant.kernel == MatmulVariant::expanded);
        EXPECT_EQ(used.has(FastPath::dependent_launch), choices.launches_early);
      }
    }
  }
}

void expect_variant_like_the_oracle(Rig& rig, MatmulVariant::Kernel kernel, const Matrix& matrix,
                                    int64_t tokens) {
  SCOPED_TRACE(fmt::format("{} tokens, {} x {}", tokens, matrix.outputs, matrix.inputs));
  for (const int64_t size : kTokenClasses) {
    rig.gpu().choices().matmuls[{matrix.outputs, matrix.inputs, size}] = {kernel};
  }
  expect_like_the_oracle(rig, /*is_exact=*/false, matrix, Floats::random(tokens, matrix.inputs, 2),
                         /*has_bias=*/true);
  expect_gates_like_the_oracle(rig, /*is_exact=*/false, matrix, tokens);
  EXPECT_EQ(rig.gpu().take_used_paths().has(FastPath::multiply_many), kernel == MatmulVariant::many);
}

TEST_P(OnFastGpus, EveryFusedKernelTakesEveryFormAndCountOfTokens) {
  for (const Storage& storage : every_storage()) {
    const std::optional<Quantization>& form = storage.quantization;
    if (!form || (form->has_codebook() && form->span() < kBlockValues)) continue;
    for (const int64_t tokens : {9, 20, 50, 130}) {
      const Matrix matrix =
          tokens < 50 ? random_matrix(42, 77, storage, 1, /*lead=*/33) : random_matrix(32, 320, storage, 1);
      expect_variant_like_the_oracle(rig, MatmulVariant::few, matrix, tokens);
      if (rig.gpu().offers(FastPath::multiply_many)) {
        expect_variant_like_the_oracle(rig, MatmulVariant::many, matrix, tokens);
      }
    }
  }
}

// More patches than multiprocessors, of which some are whole and some split, and rings that go round.
TEST_P(OnFastGpus, LargeMatricesTakeManyTokens) {
  const MatmulVariant::Kernel kernel =
      rig.gpu().offers(FastPath::multiply_many) ? MatmulVariant::many : MatmulVariant::few;
  rig.gpu().choices().launches_early = rig.gpu().offers(FastPath::dependent_launch);
  for (const auto& [tokens, outputs, inputs] :
       {std::tuple{16, 2560, 832}, {29, 224, 1216}, {50, 32, 2368}, {70, 32, 1216}}) {
    expect_variant_like_the_oracle(
        rig, kernel, random_matrix(outputs, inputs, {.quantization = Quantization{.nested = true}}, 1),
        tokens);
  }
}

TEST_P(OnFastGpus, IntegerAndFp8WeightsTakeTheFusedKernels) {
  for (const Storage& storage : every_storage()) {
    if (!storage.quantization || storage.quantization->has_codebook()) continue;
    const Matrix matrix = random_matrix(96, 1216, storage, 1);
    for (const int64_t tokens : {1, 9}) {
      expect_gates_like_the_oracle(rig, /*is_exact=*/false, matrix, tokens);
      const FastPaths used = rig.gpu().take_used_paths();
      EXPECT_TRUE(used.has(tokens == 1 ? FastPath::multiply_vector : FastPath::multiply_few));
      EXPECT_TRUE(used.has(FastPath::fused_gate));
    }
  }
}

TEST_P(OnFastGpus, WeightsAreNotExpandedForOneTokenMoreThanAKernelTakes) {
  const Matrix matrix = random_matrix(16, 64, {.quantization = Quantization()}, 1);
  const int most = rig.gpu().offers(FastPath::multiply_many) ? 1024 : 128;
  for (const auto& [tokens, is_expanded] : {std::pair{65, false}, {most, false}, {most + 1, true}}) {
    multiply(rig, matrix, Floats(tokens, 64));
    EXPECT_EQ(rig.gpu().take_used_paths().has(FastPath::cublas), is_expanded) << tokens;
  }
}

// The worst case for integer sums: every product as large as it can be, and of one sign.
TEST_P(OnEveryDevice, LinearDoesNotOverflow) {
  constexpr int64_t kInputs = 8192;
  for (const bool is_quantized : {true, false}) {
    const Storage storage = is_quantized ? Storage{.quantization = Quantization()} : Storage();
    const Matrix matrix = random_matrix(4, kInputs, storage, 1);
    const MatrixPiece& piece = matrix.pieces.front();
    if (is_quantized) {
      std::ranges::fill(piece.values.bytes(), std::byte{0xFF});
      std::fill_n(piece.block_scales().scales.data<float>(), 4 * kInputs / kBlockValues, 1);
    } else {
      std::fill_n(piece.values.data<float>(), 4 * kInputs, 1);
    }
    for (const int64_t tokens : {1, 20, 70}) {
      Floats input(tokens, kInputs);
      std::ranges::fill(input.values, -1e20F);
      EXPECT_THAT(multiply(rig, matrix, input).values,
                  ::testing::Each(::testing::FloatNear(-1e20F * kInputs, 1e18F * kInputs)));
    }
  }
}

TEST_P(OnEveryDevice, LinearKeepsZerosAndNansToTheirTokens) {
  for (const Storage& storage : every_storage()) {
    for (const int64_t tokens : {3, 20, 70}) {
      Floats input = Floats::random(tokens, 256, 1);
      std::fill_n(input.values.begin(), 256, 0);
      input.values[256 + 100] = NAN;
      const Floats output = multiply(rig, random_matrix(5, 256, storage, 1), input);
      const auto row = [&](int64_t token) {
        return std::vector(&output.values[token * 5], &output.values[token * 5] + 5);
      };
      EXPECT_THAT(row(0), ::testing::Each(0));
      EXPECT_THAT(row(1), ::testing::Each(::testing::IsNan()));
      EXPECT_THAT(row(2), ::testing::Each(::testing::Not(::testing::IsNan())));
    }
  }
}

// Trained models have inputs that are hundreds of times the others. These meet weights of zero, so that the
// others alone make the sums.
TEST_P(OnEveryDevice, AnOutlierLeavesItsNeighboursTheirPrecision) {
  constexpr int64_t kInputs = 1024;
  constexpr int64_t kRunInputs = 4;  // that may share a scale with it
  for (const int64_t block_size : {32, 64}) {
    const Matrix matrix =
        random_matrix(40, kInputs, {.quantization = Quantization{.block_size = block_size}}, 1);
    for (const int64_t tokens : {1, 2, 20}) {
      Floats input = Floats::random(tokens, kInputs, 2);
      for (int64_t column = 40; column < kInputs; column += 200) {
        constexpr uint8_t kTwoZeros = 0x77;  // in nf4
        for (int64_t row = 0; row < matrix.outputs; ++row) {
          matrix.pieces.front().values.data<uint8_t>()[((row * kInputs) + column) / 2] = kTwoZeros;
        }
        for (int64_t token = 0; token < tokens; ++token) {
          std::fill_n(&input.values[(token * kInputs) + column], kRunInputs, 0);
          input.values[(token * kInputs) + column] = 500;
        }
      }
      expect_like_the_oracle(rig, is_exact(), matrix, input, /*has_bias=*/false);
    }
  }
}

// Weights are mapped from files, so the page after them may not exist.
TEST_P(OnEveryDevice, LinearReadsNothingAfterItsWeights) {
  for (const Storage& storage : every_storage()) {
    for (const auto& [outputs, inputs] : {std::pair{32, 64}, {33, 67}, {64, 330}}) {
      Matrix matrix = random_matrix(outputs, inputs, storage, 1);
      MatrixPiece& piece = matrix.pieces.front();
      piece.values = copy_before_a_hole(piece.values);
      if (piece.quantized) {
        piece.quantized->scales = copy_before_a_hole(piece.quantized->scales);
        piece.quantized->zero_points = copy_before_a_hole(piece.quantized->zero_points);
      }
      for (const int64_t tokens : {1, 30}) {
        expect_like_the_oracle(rig, is_exact(), matrix, Floats::random(tokens, inputs, 2),
                               /*has_bias=*/false);
      }
    }
  }
}

TEST(Levels, AreThoseOfTheFormats) {
  EXPECT_EQ(level_of(CodeType::int8, 0), -128);
  EXPECT_EQ(level_of(CodeType::e4m3, 0x01), 0x1p-9F);
  EXPECT_EQ(level_of(CodeType::e4m3, 0x38), 1);
  EXPECT_EQ(level_of(CodeType::e4m3, 0xFE), -448);
}

TEST_P(OnEveryDevice, ColumnsAreGathered) {
  Floats input(2, 3);
  input.values = {1, 2, 3, 4, 5, 6};
  const Tensor output = rig.upload_activations(Floats::random(2, 4, 1));
  rig->gather_columns(rig.upload_activations(input), rig.upload<int32_t>({2, -1, 0, 2}), output);
  EXPECT_THAT(rig.download(output).values, ::testing::ElementsAre(3, 0, 1, 3, 6, 0, 4, 6));
}

// A rank may hold no input of a small matrix.
TEST_P(OnEveryDevice, LinearOverNoInputsGivesTheBias) {
  EXPECT_THAT(multiply(rig, {.outputs = 2}, Floats(2, 0), {3, 4}).values, ::testing::ElementsAre(3, 4, 3, 4));
}

TEST_P(OnEveryDevice, EmbeddingsAddOnlyTheRowsOfTheirShare) {
  for (const Storage& storage : every_storage()) {
    const Matrix table = random_matrix(4, 70, storage, 1);
    const Tensor output = rig.upload(Floats(3, 70));
    rig->add_embeddings(*rig->place(table), /*first_id=*/10, rig.upload<int32_t>({9, 12, 14}), /*scale=*/2,
                        output);
    std::vector<float> row(table.pieces.front().width);
    decode_row(table.pieces.front(), 2, row.data());
    Floats expected(3, 70);
    for (int64_t i = 0; i < 70; ++i) expected.values[70 + i] = 2 * row[i];
    EXPECT_EQ(rig.download(output).values, (storage.quantization ? expected : rig.rounded(expected)).values);
  }
}

// On its way to a GPU, this fills both pinned buffers and then the first again.
TEST_P(OnEveryDevice, ALargeMatrixArrivesWhole) {
  constexpr int32_t kRows = 1100;
  static const Matrix table =
      random_matrix(kRows, 1 << 16, {.quantization = Quantization{.nested = true}}, 1);
  const std::vector<int32_t> ids = {0, 511, 512, kRows - 1};
  Floats expected(std::ssize(ids), table.inputs);
  const Tensor output = rig.upload(expected);
  rig->add_embeddings(*rig->place(table), /*first_id=*/0, rig.upload(ids), /*scale=*/1, output);
  for (size_t i = 0; i < ids.size(); ++i) {
    decode_row(table.pieces.front(), ids[i], &expected.values[i * table.inputs]);
  }
  EXPECT_EQ(largest_difference(rig.download(output), expected), 0);
}

}  // namespace
}  // namespace shoal::testing
