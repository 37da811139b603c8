#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/row_module.h"

namespace shoal {

// The same projection of all experts that a rank holds.
class ExpertLinear {
 public:
  ExpertLinear(const std::vector<LinearSpec>& experts, Loader& loader);

  int64_t outputs() const { return stack_->outputs(); }
  // As Device::expert_linear.
  void apply(Runtime& runtime, const Routes& routes, bool reads_tokens, const std::optional<Gating>& gating,
             Tensor input, Tensor output) const;

 private:
  std::vector<std::shared_ptr<const Weight>> weights_;
  std::vector<Memory> vectors_;  // biases and orders of inputs
  std::unique_ptr<const ExpertStack> stack_;
};

// Every rank routes all tokens, and computes what its own experts, or its part of each, add to them. One
// all-reduce sums that together with the shared expert, which is split by width.
class MixtureOfExperts final : public RowModule {
 public:
  MixtureOfExperts(const ExpertsSpec& spec, Loader& loader);

  int64_t outputs() const override { return outputs_; }
  void apply(Runtime& runtime, const TokenTypes& types, Tensor input, Tensor output) const override;

 private:
  struct SharedExpert {
    Linear up;
    Linear down;
    Activation activation;
  };

  void load_routed(const ExpertsSpec& spec, Loader& loader);
  void apply_routed(Runtime& runtime, const Routes& routes, Tensor input, Tensor rows) const;

  Linear logits_;
  Memory correction_bias_;
  Router router_;
  int64_t expert_count_;
  int64_t outputs_;
  Gating gating_;
  Range held_;
  std::vector<ExpertLinear> up_;  // values and then gates, apart only if they order their inputs differently
  std::optional<ExpertLinear> down_;
  std::optional<SharedExpert> shared_;
};

}  // namespace shoal
