#include "layers/crop_passes.h"

#include <algorithm>

namespace shoal {

void CropPasses::run(Runtime& runtime, int64_t crop_count, Tensor features,
                     const std::function<void(Range, Tensor)>& encode) const {
  Communicator& group = runtime.tensor_group;
  const int64_t per_crop = features.rows / crop_count;
  const auto features_of = [&](Range crops) {
    return features.row_range({crops.begin * per_crop, crops.end * per_crop});
  };
  // The first rank's share is the largest, so a dry run as that rank suits all.
  const auto share_of = [&](int rank) {
    return nth_run(rank, ceil_div(crop_count, group.size()), crop_count);
  };

  const Range own = is_dealt ? share_of(group.rank()) : Range{0, crop_count};
  const int64_t per_pass = std::max<int64_t>(runtime.max_encoder_rows / crop_rows, 1);
  for (int64_t first = own.begin; first < own.end; first += per_pass) {
    const Range crops = {first, std::min(first + per_pass, own.end)};
    encode(crops, features_of(crops));
  }
  for (int rank = 0; is_dealt && !share_of(rank).empty(); ++rank) {
    const Tensor made = features_of(share_of(rank));
    group.broadcast(made.data, made.rows * made.cols * size_of(made.dtype), rank);
  }
}

}  // namespace shoal
