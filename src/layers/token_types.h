#pragma once

#include <optional>
#include <vector>

#include "layers/workspace.h"
#include "weights/loading/loader.h"

namespace shoal {

// Which rows take a layer's image expert. The lists are on the device, and absent if none does.
struct Routing {
  static Routing upload(const std::vector<uint8_t>& uses_image_expert, Workspace::Frame& frame);

  int64_t image_rows = 0;
  const int32_t* order = nullptr;   // the other rows, and then those
  const int32_t* places = nullptr;  // of each row in that order
};

// A Linear or an Mlp, and perhaps a second for the rows of images. Each runs once, over all of its rows.
template <typename Layer>
class Experts {
 public:
  template <typename Spec>
  Experts(const Spec& usual, const Spec* for_images, Loader& loader) : usual_(usual, loader) {
    if (for_images != nullptr) for_images_.emplace(*for_images, loader);
  }

  int64_t outputs() const { return usual_.outputs(); }

  void apply(Runtime& runtime, const Routing& routing, Tensor input, Tensor output) const {
    if (!for_images_ || routing.image_rows == 0) {
      usual_.apply(runtime, input, output);
      return;
    }
    Workspace::Frame frame(runtime.workspace);
    const Tensor sorted = frame.gather(input, routing.order, input.rows);
    const Tensor results = frame.tensor(output.rows, output.cols, output.dtype);
    const Range images = {input.rows - routing.image_rows, input.rows};
    usual_.apply(runtime, sorted.row_range({0, images.begin}), results.row_range({0, images.begin}));
    for_images_->apply(runtime, sorted.row_range(images), results.row_range(images));
    runtime.device.zero(output);
    runtime.device.add_rows(results, routing.places, 1, output);
  }

 private:
  Layer usual_;
  std::optional<Layer> for_images_;
};

}  // namespace shoal
