#pragma once

#include <optional>

#include "layers/basic.h"
#include "layers/mixer.h"
#include "layers/row_module.h"
#include "layers/wide_norm.h"

namespace shoal {

// Causal self-attention over pages of keys and values.
class CachedAttention final : public Mixer {
 public:
  CachedAttention(const AttentionSpec& spec, const RowModules& modules, Loader& loader, int64_t pages);

  int64_t outputs() const override { return heads_.query_count * heads_.size; }
  void apply(Runtime& runtime, const DeviceStep& step, Tensor angles, Tensor input,
             Tensor output) const override;
  void make_copies(Device& device, const Step& step) const override {
    copy_slots(device, step.copies, pages_, page_bytes_);
  }

 private:
  void attend(Runtime& runtime, const DeviceStep& step, Tensor angles, const QueryKeyValue& projected,
              Tensor output) const;

  Heads heads_;
  std::unique_ptr<const RowModule> query_key_value_;
  std::optional<Linear> gated_query_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<WideNorms> wide_norms_;
  Memory sinks_;
  int64_t window_;
  int64_t page_bytes_;
  Memory pages_;
};

}  // namespace shoal
