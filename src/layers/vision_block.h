#pragma once

#include <vector>

#include "layers/basic.h"

namespace shoal {

class VisionBlock {
 public:
  VisionBlock(const VisionBlockSpec& spec, Loader& loader);

  // The buffers that `apply` takes from the workspace, for a residual stream of `width`.
  static std::vector<Partition> scratch(const VisionBlockSpec& spec, int64_t width);
  // Every row of `hidden` attends to every other.
  void apply(Runtime& runtime, Tensor hidden) const;

 private:
  void attend(Runtime& runtime, Tensor input, Tensor output) const;

  Norm attention_norm_;
  Heads heads_;
  Linear query_key_value_;
  Linear output_;
  Norm mlp_norm_;
  Mlp mlp_;
};

}  // namespace shoal
