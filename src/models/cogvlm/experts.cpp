#include "models/cogvlm/experts.h"

#include <utility>

#include "layers/row_module.h"

namespace shoal::cogvlm {
namespace {

// The rows are sorted by type, so that each expert runs once.
template <typename Layer>
class ByTokenType final : public RowModule {
 public:
  template <typename Spec>
  ByTokenType(const Spec& text, const Spec& vision, Loader& loader)
      : text_(text, loader), vision_(vision, loader) {}

  int64_t outputs() const override { return text_.outputs(); }

  void apply(Runtime& runtime, const TokenTypes& types, Tensor input, Tensor output) const override {
    if (types.vision_count == 0) {
      text_.apply(runtime, input, output);
      return;
    }
    Workspace::Frame frame(runtime.workspace);
    const Tensor sorted = frame.gather(input, types.order, input.rows);
    const Tensor results = frame.tensor(output.rows, output.cols, output.dtype);
    const Range vision = {input.rows - types.vision_count, input.rows};
    RowAdapters adapters = runtime.adapters;
    adapters.order = types.order;
    const WithAdapters of_sorted(runtime, adapters);
    text_.apply(runtime, sorted.row_range({0, vision.begin}), results.row_range({0, vision.begin}));
    runtime.adapters = adapters.from(vision.begin);
    vision_.apply(runtime, sorted.row_range(vision), results.row_range(vision));
    runtime.device.zero(output);
    runtime.device.add_rows(results, types.places, 1, output);
  }

 private:
  Layer text_;
  Layer vision_;
};

class Experts final : public RowModules {
 public:
  explicit Experts(ExpertSpec vision) : vision_(std::move(vision)) {}

  std::unique_ptr<RowModule> query_key_value(const LinearSpec& text, Loader& loader) const override {
    return std::make_unique<ByTokenType<Linear>>(text, vision_.query_key_value, loader);
  }
  std::unique_ptr<RowModule> attention_output(const LinearSpec& text, Loader& loader) const override {
    return std::make_unique<ByTokenType<Linear>>(text, vision_.output, loader);
  }
  std::unique_ptr<RowModule> mlp(const MlpSpec& text, Loader& loader) const override {
    return std::make_unique<ByTokenType<Mlp>>(text, vision_.mlp, loader);
  }

 private:
  ExpertSpec vision_;
};

}  // namespace

std::shared_ptr<const RowModules> with_vision_expert(ExpertSpec vision) {
  return std::make_shared<const Experts>(std::move(vision));
}

}  // namespace shoal::cogvlm
