#pragma once

#include <vector>

#include "layers/basic.h"

namespace shoal {

class VisionBlock {
 public:
  VisionBlock(const VisionBlockSpec& spec, Loader& loader);

  // Every row of `hidden` attends to every other of its crop, which are equal runs. Queries and keys turn by
  // `angles`, if there are any.
  void apply(Runtime& runtime, Tensor hidden, Tensor angles = {}, int64_t crops = 1) const;

 private:
  void attend(Runtime& runtime, Tensor angles, int64_t crops, Tensor input, Tensor output) const;
  void end_branch(Runtime& runtime, const Norm& norm, const Memory& scale, Tensor update) const;

  Norm attention_norm_;
  Heads heads_;
  Linear query_key_value_;
  Linear output_;
  Norm mlp_norm_;
  Mlp mlp_;
  bool norms_outputs_;
  Memory attention_scale_;
  Memory mlp_scale_;
};

}  // namespace shoal
