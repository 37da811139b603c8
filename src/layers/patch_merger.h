#pragma once

#include <optional>
#include <vector>

#include "layers/basic.h"

namespace shoal {

// The way from a square of patches to one feature for the decoder. Its parts apply in this order.
struct MergerSpec {
  // Patch after patch; the same with the patches' values interleaved; or their mean.
  enum class Join : uint8_t { by_patch, by_channel, mean };

  std::vector<NormSpec> patch_norms;
  Join join = Join::by_patch;
  std::optional<NormSpec> joined_norm;
  std::optional<LinearSpec> linear;  // there is at least one of these two
  std::optional<MlpSpec> mlp;
};

class PatchMerger {
 public:
  PatchMerger(const MergerSpec& spec, Loader& loader);

  // `patches` has an equal run of rows for each of the features, and is left as it is.
  void apply(Runtime& runtime, Tensor patches, Tensor features) const;

 private:
  Tensor join(Runtime& runtime, Workspace::Frame& frame, Tensor patches, int64_t count) const;

  std::vector<Norm> patch_norms_;
  MergerSpec::Join join_;
  std::optional<Norm> joined_norm_;
  std::optional<Linear> linear_;
  std::optional<Mlp> mlp_;
};

// A row, in `frame`, for each run of `count` rows.
Tensor mean_of_runs(Runtime& runtime, Workspace::Frame& frame, Tensor rows, int64_t count);

}  // namespace shoal
