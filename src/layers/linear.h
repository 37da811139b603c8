#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "layers/specs.h"
#include "layers/workspace.h"
#include "weights/loading/loader.h"

namespace shoal {

// The rank's part of the biases, with zeros for a matrix that has none.
std::vector<float> read_biases(const LinearSpec& spec, Loader& loader);

// Adds further terms to the rank's partial sums of these rows. They are float64 if they are to be exact.
using MoreTerms = std::function<void(Range rows, Tensor sums)>;

// Split by outputs, it gives the rank's shard of them. Split by inputs, it takes the rank's shard of those
// and gives the whole result on every rank. Rows take the runtime's adapters.
class Linear {
 public:
  Linear(const LinearSpec& spec, Loader& loader);

  int64_t outputs() const { return parts_.back().outputs.end; }
  bool is_reduced() const { return is_reduced_; }
  // With `more_terms`, which share its all-reduce, it must be split by inputs.
  void apply(Runtime& runtime, Tensor input, Tensor output, const MoreTerms& more_terms = nullptr) const;
  // As Device::gated_linear. It must be split by outputs.
  void apply_gated(Runtime& runtime, Activation activation, Tensor input, Tensor output) const;

 private:
  // Matrices that take their inputs in the same order, which is nearly always all of them.
  struct Part {
    std::shared_ptr<const Weight> weight;
    Memory input_order;  // empty unless it is reordered
    Range outputs;
  };

  void load_parts(const std::vector<TensorId>& ids, Loader& loader);
  const LoraTable* lora_for(const Runtime& runtime) const;
  const float* bias_of(const Part& part) const;
  // These two are in `frame`, unless they are `input` itself.
  Tensor all_inputs(Runtime& runtime, Workspace::Frame& frame, Tensor input) const;
  static Tensor inputs_of(const Part& part, Runtime& runtime, Workspace::Frame& frame, Tensor all);
  void apply_exactly(Runtime& runtime, Tensor input, Tensor ordered, Tensor output,
                     const MoreTerms& more_terms) const;

  std::vector<Part> parts_;
  Memory bias_;
  std::optional<LoraWeights> lora_;
  bool is_reduced_;  // over the tensor group
  int64_t segment_;  // of the inputs, if partial sums are to be exact; else 0
  // A reordered matrix is split by groups, whose inputs lie on all ranks. This is then their count, or else
  // 0.
  int64_t gathered_inputs_ = 0;
  Range own_inputs_;
};

}  // namespace shoal
