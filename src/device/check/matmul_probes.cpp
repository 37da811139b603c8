#include "device/check/matmul_probes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/random.h"
#include "base/units.h"
#include "device/cpu/kernels.h"

namespace shoal::check {
namespace {

std::string form_of(const Matrix& matrix) {
  std::string form = fmt::format("{} x {}", matrix.outputs, matrix.inputs);
  for (const MatrixPiece& piece : matrix.pieces) {
    form += fmt::format(", {} {} {}", piece.rows, piece.lead, name_of(piece.dtype));
    if (const std::optional<BlockScales>& blocks = piece.quantized) {
      form += fmt::format(" {} {} {} {} {}", static_cast<int>(blocks->codes), blocks->span, blocks->phase,
                          blocks->nested ? "nested" : name_of(blocks->scale_dtype),
                          blocks->zero_points.size() > 0);
    }
  }
  return form;
}

std::vector<float> base_input(int index, int64_t count) {
  std::vector<float> signs(count);
  for (int64_t i = 0; i < count; ++i) signs[i] = random_bits(random_bits(2, index), i) % 2 == 0 ? 1 : -1;
  return signs;
}

std::array<std::vector<float>, kBaseInputs> base_inputs(int64_t count) {
  return {base_input(0, count), base_input(1, count), base_input(2, count)};
}

// In lanes, which the compiler can turn into independent vector sums.
float dot(std::span<const float> a, std::span<const float> b) {
  constexpr size_t kLanes = 32;
  std::array<float, kLanes> sums = {};
  const size_t whole = a.size() - (a.size() % kLanes);
  for (size_t first = 0; first < whole; first += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[first + lane] * b[first + lane];
  }
  for (size_t i = whole; i < a.size(); ++i) sums[i - whole] += a[i] * b[i];
  return std::reduce(sums.begin(), sums.end());
}

// A token's input is a base times this. No two within 42 are alike, so that a kernel cannot mix them up
// unseen.
float factor_of(int64_t token) {
  return std::ldexp(token / kBaseInputs % 2 == 0 ? 1.0F : -1.0F, static_cast<int>((token + 3) % 7) - 3);
}

// Gates the first half of the values by the second, and bounds what becomes of their errors.
void gate_with_errors(const cpu::Kernels& kernels, const Gating& gating, std::span<float> values,
                      std::span<float> errors) {
  const size_t width = values.size() / 2;
  const std::span gates = values.subspan(width);
  for (float& gate : gates) gate = gating.clamp.of_gate(gate);
  kernels.activate(gating.activation, gates.data(), nullptr, gates.data(), std::ssize(gates));
  for (size_t i = 0; i < width; ++i) {
    const float value = gating.clamp.of_value(values[i]);
    const float error = errors[i] + (0x1p-7F * std::abs(gating.clamp.offset));
    const float gate_error = 1.2F * errors[width + i];  // no activation is steeper
    errors[i] = ((std::abs(value) + error) * gate_error) + (2 * std::abs(gates[i]) * error);
    values[i] = value * gates[i];
  }
}

void run_products(const MatmulUse& use, int64_t tokens, Harness& harness) {
  const MatrixFacts& facts = *use.facts;
  const Tensor input = use.make_input(harness, tokens);
  const float* bias = use.has_bias ? harness.upload(use.biases()) : nullptr;
  const Tensor output = harness.poisoned(tokens, use.output);
  const Tensor rounded = use.segment > 0 ? harness.poisoned(tokens, Operand::floats(output.cols)) : output;
  harness.run([&](int turn) {
    // Matrices take turns, so that timing finds none in the L2 cache.
    const Weight& weight = *facts.weights[turn % facts.weights.size()];
    if (use.gate) {
      harness->gated_linear(weight, bias, use.gate->activation, input, output);
    } else if (use.segment > 0) {
      harness->linear_exactly(weight, bias, use.segment, input, output);
      harness->round_sums(output, rounded);
    } else {
      harness->linear(weight, bias, input, output);
    }
  });
  harness.read(rounded, /*tolerance=*/0, tokens, use.gate ? output.cols / 2 : output.cols);
}

}  // namespace

MatrixFacts::MatrixFacts(const Matrix& matrix, int threads) : form(form_of(matrix)), lengths(matrix.outputs) {
  products.fill(lengths);
  const std::array bases = base_inputs(matrix.inputs);
  for (const MatrixPiece& piece : matrix.pieces) {
    can_be_fused = can_be_fused && piece.quantized &&
                   (piece.quantized->codes != CodeType::codebook4 || piece.quantized->span == kBlockValues);
    bits = piece.bits();
#pragma omp parallel for num_threads(threads)
    for (int part = 0; part < threads; ++part) {
      std::vector<float> decoded(piece.width);
      const Range own = deal(piece.rows, threads, part);
      for (int64_t index = own.begin; index < own.end; ++index) {
        decode_row(piece, index, decoded.data());
        const std::span row = std::span(decoded).subspan(piece.lead, matrix.inputs);
        const int64_t output = piece.output_of(index);
        for (int base = 0; base < kBaseInputs; ++base) products.at(base)[output] = dot(row, bases.at(base));
        lengths[output] = std::sqrt(dot(row, row));
      }
    }
    for (const int64_t index : {int64_t{0}, piece.rows / 2, piece.rows - 1}) {
      std::vector<float> decoded(piece.width);
      decode_row(piece, index, decoded.data());
      rows[static_cast<int32_t>(piece.output_of(index))].assign(decoded.begin() + piece.lead,
                                                                decoded.begin() + piece.lead + matrix.inputs);
    }
  }
}

void MatrixCatalog::note(const Matrix& matrix, const Weight& weight) {
  std::unique_ptr<MatrixFacts>& facts = by_form_[form_of(matrix)];
  if (facts == nullptr) facts = std::make_unique<MatrixFacts>(matrix, threads_);
  facts->weights.push_back(&weight);
  by_weight_[&weight] = facts.get();
}

std::string MatmulUse::describe() const {
  return fmt::format("{}matmul of {} by {} into {}{}", gate ? "gated " : "", input.describe(),
                     facts->can_be_fused ? fmt::format("{} bits", facts->bits) : "weights", output.describe(),
                     has_bias ? " with a bias" : "");
}

Tensor MatmulUse::make_input(Harness& harness, int64_t tokens) const {
  const std::array bases = base_inputs(input.cols);
  std::vector<float> row(input.cols);
  return harness.tensor_of(tokens, input, [&](int64_t token) {
    std::ranges::transform(bases.at(token % kBaseInputs), row.begin(),
                           [factor = factor_of(token)](float sign) { return factor * sign; });
    return std::span<const float>(row);
  });
}

// Of the size of a product.
std::vector<float> MatmulUse::biases() const {
  std::vector<float> values(facts->lengths.size());
  for (size_t i = 0; i < values.size() && has_bias; ++i) {
    const float length = facts->lengths[i];
    if (std::isfinite(length)) {
      values[i] = length * static_cast<float>(static_cast<int8_t>(random_bits(3, i))) / 128;
    }
  }
  return values;
}

// Rounding the weights to bfloat16 moves a product by a random sum, whose deviation is at most 2^-8 of the
// row's length and usually less than half that. Losing one block of 500 moves it by 4% of that length.
Readings MatmulUse::expected(int64_t tokens) const {
  constexpr float kAbsolute = 1e-5F;
  const int64_t outputs = facts->weight().outputs();
  const std::vector<float> bias = biases();
  const float of_length = activations == DType::f32 ? 1e-4F : 0x1p-6F;
  const float of_value = output.dtype == DType::bf16 ? 0x1p-7F : 1e-5F;
  const int64_t width = gate ? outputs / 2 : outputs;
  Readings readings;
  readings.values.reserve(tokens * width);
  readings.tolerances.reserve(tokens * width);
  std::vector<float> values(outputs);
  std::vector<float> errors(outputs);
  const cpu::Kernels kernels = cpu::best_kernels();
  for (int64_t token = 0; token < tokens; ++token) {
    const float factor = factor_of(token);
    for (int64_t i = 0; i < outputs; ++i) {
      values[i] = (factor * facts->products[token % kBaseInputs][i]) + bias[i];
      errors[i] =
          (of_length * std::abs(factor) * facts->lengths[i]) + (of_value * std::abs(values[i])) + kAbsolute;
    }
    if (gate) gate_with_errors(kernels, *gate, values, errors);
    readings.values.insert(readings.values.end(), values.begin(), values.begin() + width);
    readings.tolerances.insert(readings.tolerances.end(), errors.begin(), errors.begin() + width);
  }
  return readings;
}

Probe MatmulUse::probe(int64_t tokens) const {
  return {fmt::format("{}, {}", describe(), counted(tokens, "token")),
          [*this, tokens](Harness& harness) { run_products(*this, tokens, harness); },
          [*this, tokens] { return expected(tokens); }};
}

std::vector<Probe> MatmulUse::probes() const {
  std::set<int64_t> counts;
  for (const int64_t count :
       can_be_fused() ? std::vector<int64_t>{1, 7, 16, 29, 64} : std::vector<int64_t>{1, 33}) {
    counts.insert(std::min(count, max_tokens));
  }
  std::vector<Probe> all;
  all.reserve(counts.size() + 2);
  for (const int64_t count : counts) all.push_back(probe(count));
  if (can_be_fused() && max_tokens > kMaxFusedTokens) {
    all.push_back(probe(9));
    all.back().avoided = {FastPath::multiply_few, FastPath::multiply_many};
    // For the widest multiply_many, which tuning may leave to longer steps alone.
    all.push_back(probe(kMaxFusedTokens + 1));
    all.back().avoided = {FastPath::tuned_variants};
  }
  return all;
}

Probe embedding_probe(const MatrixFacts& table, DType activations, const Operand& output) {
  constexpr int32_t kFirstId = 5;
  const auto run = [&table, output](Harness& harness) {
    std::vector<int32_t> ids = {kFirstId - 1, kFirstId + static_cast<int32_t>(table.weight().outputs())};
    for (const auto& [index, row] : table.rows) ids.push_back(kFirstId + index);
    const Tensor sums = harness.tensor_of(std::vector<float>(ids.size() * output.cols), output);
    const int32_t* uploaded = harness.upload(ids);
    harness.run([&](int) { harness->add_embeddings(table.weight(), kFirstId, uploaded, /*scale=*/2, sums); });
    harness.read(sums, /*tolerance=*/0);
  };
  const auto expected = [&table, activations, output] {
    Readings readings = {std::vector<float>(2 * output.cols), std::vector<float>(2 * output.cols)};
    for (const auto& [index, row] : table.rows) {
      for (const float value : row) {
        readings.add(2 * value, (std::abs(value) * (activations == DType::f32 ? 1e-6 : 0x1p-6)) + 1e-30);
      }
    }
    return readings;
  };
  return {fmt::format("embeddings of {} x {}", table.weight().outputs(), output.describe()), run, expected};
}

}  // namespace shoal::check
