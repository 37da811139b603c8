#pragma once

#include <optional>
#include <vector>

#include "layers/crop_passes.h"
#include "layers/image_encoder.h"
#include "layers/vision_block.h"

namespace shoal {

// A vision transformer for square crops of one size, whose patches come row by row.
struct CropTowerSpec {
  PatchGrid grid;  // of a crop, in the order that its outputs are to have
  LinearSpec patch_embedding;
  std::optional<TensorId> class_token;
  std::optional<TensorId> position_table;  // the class token's row, if there is one, and then the patches'
  std::optional<NormSpec> input_norm;
  std::vector<VisionBlockSpec> blocks;
  std::vector<int64_t>
      taps;  // the blocks whose outputs are joined, in this order; the last if there are none
};

class CropTower {
 public:
  CropTower(const CropTowerSpec& spec, Loader& loader);

  const CropPasses& passes() const { return passes_; }
  int64_t outputs() const { return patch_embedding_.outputs() * std::ssize(taps_); }
  // `output` has a row for each patch of these crops.
  void apply(Runtime& runtime, const ImageInput& image, Range crops, Tensor output) const;

 private:
  void embed(Runtime& runtime, const ImageInput& image, Range crops, Tensor hidden) const;

  PatchGrid grid_;
  int64_t patch_values_;
  int64_t class_rows_;
  CropPasses passes_;
  Linear patch_embedding_;
  Memory class_token_;
  Memory position_table_;
  std::optional<Norm> input_norm_;
  std::vector<VisionBlock> blocks_;
  std::vector<int64_t> taps_;
};

}  // namespace shoal
