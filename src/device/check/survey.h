#pragma once

#include <set>
#include <vector>

#include "device/check/matmul_probes.h"
#include "device/check/mixer_probes.h"
#include "device/counting_device.h"

namespace shoal::check {

// Stands in for a GPU while a loaded model goes through its motions, and makes probes of each kind of call
// that it gets. The self-check thus has just the kernels and shapes of this model and rank.
class Survey final : public CountingDevice {
 public:
  // The catalog must outlive the probes.
  Survey(const Device& gpu, const MatrixCatalog& catalog)
      : CountingDevice(gpu.activation_dtype(), gpu.is_reproducible()), catalog_(catalog) {}

  void add(Probe probe);
  std::vector<Probe> probes() const;
  const std::vector<MatmulUse>& matmuls() const { return matmuls_; }
  const std::vector<AttentionUse>& cached_attentions() const { return cached_attentions_; }

  void linear(const Weight& weight, const float* bias, Tensor input, Tensor output) override;
  void gated_linear(const Weight& weight, const float* bias, Activation activation, Tensor input,
                    Tensor output) override;
  void linear_exactly(const Weight& weight, const float* bias, int64_t segment, Tensor input,
                      Tensor sums) override;
  void lora_shrink(const LoraTable& table, const RowAdapters& adapters, int64_t segment, Tensor input,
                   Tensor inner) override;
  void lora_expand(const LoraTable& table, const RowAdapters& adapters, Tensor inner, Tensor output) override;
  void gather_columns(Tensor input, const int32_t* columns, Tensor output) override;
  void add_embeddings(const Weight& table, int64_t first_id, const int32_t* ids, float scale,
                      Tensor output) override;
  void route(const Router& router, Tensor logits, const Routes& routes, ExpertLoad* load) override;
  void expert_linear(const ExpertProjection& projection, const Routes& routes, Tensor input,
                     Tensor output) override;
  void combine_experts(const Routes& routes, Tensor rows, bool accumulates, Tensor sums) override;
  void zero(Tensor tensor) override;
  void add_rows(Tensor source, const int32_t* rows, float scale, Tensor sum) override;
  void normalize(const Normalization& norm, Tensor input, Tensor output) override;
  void add_and_normalize(Tensor addend, Tensor sum, const Normalization& norm, Tensor output) override;
  void sum_squares(Tensor values, Tensor squares) override;
  void normalize_by(const Normalization& norm, Tensor squares, Tensor values) override;
  void scale_columns(const float* factors, Tensor values) override;
  void activate(Activation activation, Tensor values) override;
  void gate(const Gating& gating, Tensor gate, Tensor values) override;
  void gate_rows(Tensor logits, Tensor values) override;
  void soft_cap(float limit, Tensor values) override;
  void rotary_angles(const RotaryTable& used, const RotaryPosition* positions, Tensor angles) override;
  void rotate(Tensor angles, Pairing pairing, Tensor heads) override;
  void cache_and_attend(const Heads& heads, int64_t window, const PagedBatch& batch, const KvCache& cache,
                        const NewTokens& tokens, Tensor output) override;
  void attend(const Heads& heads, int64_t groups, Tensor queries, Tensor keys, Tensor values,
              Tensor output) override;
  void convolve(const Convolution& convolution, const PagedBatch& batch, Tensor states, Tensor input,
                Tensor output) override;
  void delta_rule(const DeltaHeads& heads, const PagedBatch& batch, Tensor states, const DeltaInputs& inputs,
                  Tensor output) override;

 private:
  // Given a few random rows like those of each tensor, it uploads what else it needs and returns the
  // operation.
  using RowSetUp = std::function<std::function<void()>(Harness&, const std::vector<Tensor>&)>;

  // Reads the last `results` of the tensors.
  void add_row_probe(const std::string& name, const std::vector<Tensor>& tensors, RowSetUp set_up,
                     size_t results = 1);
  void add_matmul(const Weight& weight, MatmulUse use, Tensor input, Tensor output);

  const MatrixCatalog& catalog_;
  std::set<std::string> names_;
  std::vector<Probe> probes_;
  std::vector<MatmulUse> matmuls_;
  std::vector<AttentionUse> cached_attentions_;
};

}  // namespace shoal::check
