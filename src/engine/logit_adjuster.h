#pragma once

#include <span>

#include "layers/device_step.h"

namespace shoal {

// Applies requests' masks, biases and penalties to a rank's shard of the logits, on its device.
//
// The penalties read a record of the token in each slot of the cache. It is shared, copied and overwritten as
// the keys and values are, so no step has to bring a sequence's history.
class LogitAdjuster {
 public:
  static bool is_needed_by(const SampleRequest& request);

  // `widest_shard` is the stride of the logits.
  LogitAdjuster(Device& device, Range tokens, int64_t widest_shard, int64_t max_rows, int64_t pages);

  // These two for every step, since any later request may share its pages.
  void make_copies(Device& device, const Step& step) const;
  void record(Device& device, const DeviceStep& step) const;

  // A row of `logits` for each request. They stay as they are, for the log-probabilities.
  Tensor adjust(Device& device, const Step& step, const DeviceStep& uploaded,
                std::span<const SampleRequest> requests, Tensor logits) const;

 private:
  std::vector<TokenBias> own_biases(const SampleRequest& request) const;

  Range tokens_;
  Memory record_;
  Memory adjustments_;
  Memory biases_;  // as many as one row can have
  Memory masks_;
  Memory adjusted_;
};

}  // namespace shoal
