#pragma once

#include <optional>
#include <vector>

#include "layers/wide_norm.h"

namespace shoal {

// Rows that are cut into `count` equal groups, within each of which every row attends to every other.
struct EqualGroups {
  Range rows;
  int64_t count = 1;
};

class VisionBlock {
 public:
  VisionBlock(const VisionBlockSpec& spec, Loader& loader);

  // The groups cover all rows. Queries and keys turn by `angles`, if there are any.
  void apply(Runtime& runtime, Tensor hidden, const std::vector<EqualGroups>& groups,
             Tensor angles = {}) const;

 private:
  void attend(Runtime& runtime, const std::vector<EqualGroups>& groups, Tensor angles, Tensor input,
              Tensor output) const;
  void end_branch(Runtime& runtime, const Norm& norm, const Memory& scale, Tensor update) const;

  Norm attention_norm_;
  Heads heads_;
  Linear query_key_value_;
  std::optional<WideNorms> wide_norms_;
  Linear output_;
  Norm mlp_norm_;
  Mlp mlp_;
  bool norms_outputs_;
  Memory attention_scale_;
  Memory mlp_scale_;
};

}  // namespace shoal
