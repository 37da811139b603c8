#pragma once

#include <vector>

#include "image/patches.h"
#include "layers/vision_block.h"
#include "models/cogwam/config.h"

namespace shoal::cogwam {

// DINOv3, and how CogWAM pools it: the mean of some blocks' normalized outputs, over squares of patches.
struct DinoSpec {
  int64_t width = 0;
  PatchFormat patches;  // its squares are those that are pooled
  PatchGrid grid;
  double rope_theta = 0;
  float epsilon = 0;
  LinearSpec patch_embedding;
  std::vector<TensorId> leading_tokens;  // the class token and the registers
  std::vector<VisionBlockSpec> blocks;   // up to the last one that is tapped
  std::vector<int64_t> tapped_blocks;
};

// Adds its tensors to `model`. `settings` are the policy's.
DinoSpec describe_dino(const JsonObject& settings, const Config& config, ModelDescription& model);

class Dino {
 public:
  Dino(const DinoSpec& spec, Loader& loader);

  // A row for each square.
  void encode(Runtime& runtime, const std::vector<float>& patches, Tensor features) const;

 private:
  void add_pooled(Runtime& runtime, Tensor patches, Tensor features) const;

  const DinoSpec& spec_;
  Linear patch_embedding_;
  Memory leading_tokens_;
  Rotary rotary_;
  std::vector<VisionBlock> blocks_;
  Memory ones_;
};

}  // namespace shoal::cogwam
