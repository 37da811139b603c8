#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "device/check/harness.h"

namespace shoal::check {

inline constexpr int kBaseInputs = 3;

// What the CPU has computed from a matrix as it was stored. No code of the GPU has a part in it, not even the
// tiling.
struct MatrixFacts {
  MatrixFacts(const Matrix& matrix, int threads);

  const Weight& weight() const { return *weights.front(); }

  std::string form;
  bool can_be_fused = true;                              // as in TiledMatrix, all of it
  int64_t bits = 0;                                      // of its last piece
  std::array<std::vector<float>, kBaseInputs> products;  // with vectors of random signs
  std::vector<float> lengths;                  // of the rows, which bound what rounding does to a product
  std::map<int32_t, std::vector<float>> rows;  // a few
  std::vector<const Weight*> weights;          // this one's, and then the others of its form
};

// The facts of one matrix of each form, taken while a model loads.
class MatrixCatalog {
 public:
  explicit MatrixCatalog(int threads) : threads_(threads) {}

  void note(const Matrix& matrix, const Weight& weight);
  const MatrixFacts& facts_of(const Weight& weight) const { return *by_weight_.at(&weight); }

 private:
  int threads_;
  std::map<std::string, std::unique_ptr<MatrixFacts>> by_form_;
  std::map<const Weight*, const MatrixFacts*> by_weight_;
};

// One of a model's calls of linear, gated_linear or linear_exactly.
struct MatmulUse {
  std::string describe() const;
  bool can_be_fused() const { return facts->can_be_fused && activations == DType::bf16; }
  Probe probe(int64_t tokens) const;
  // Between them, they take every kernel that up to `max_tokens` may.
  std::vector<Probe> probes() const;

  // The parts of a probe. Without a bias, `biases` are zeros.
  Tensor make_input(Harness& harness, int64_t tokens) const;
  std::vector<float> biases() const;
  Readings expected(int64_t tokens) const;

  const MatrixFacts* facts = nullptr;
  DType activations = DType::f32;  // of the device
  Operand input;
  Operand output;
  bool has_bias = false;
  std::optional<Gating> gate;
  int64_t segment = 0;  // positive for exact sums
  int64_t max_tokens = 0;
};

Probe embedding_probe(const MatrixFacts& table, DType activations, const Operand& output);

}  // namespace shoal::check
